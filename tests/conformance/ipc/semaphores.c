// System V semaphores.
#include "ipc.h"

#include <sys/sem.h>

static int new_set(int count) { return MUST(semget(IPC_PRIVATE, count, 0600)); }
static void remove_set(int id) { MUST(semctl(id, 0, IPC_RMID)); }
static int value(int id, int number) { return semctl(id, number, GETVAL); }
static int add(int id, int number, int amount, int flags) { return semop(id, &(struct sembuf){number, amount, flags}, 1); }

CASE(creation_and_status) {
    key_t key = fresh_key();
    struct semid_ds status;
    EXPECT_ERR(semget(key, 0, IPC_CREAT), EINVAL);
    EXPECT_ERR(semget(key, 32001, IPC_CREAT), EINVAL);
    int id = EXPECT_OK(semget(key, 3, IPC_CREAT | 0600));
    EXPECT(semget(key, 0, 0), id);
    EXPECT_ERR(semget(key, 4, 0), EINVAL);
    EXPECT_ERR(semget(key, 1, 0111), EACCES);
    EXPECT(semctl(INDEX_OF(id), 0, SEM_STAT, &status), id);
    expect_own(&status.sem_perm, key, 0600);
    EXPECT_TRUE(status.sem_nsems == 3 && status.sem_otime == 0);
    MUST(add(id, 0, 1, 0));
    status.sem_perm.mode = 0400;
    EXPECT(semctl(id, 0, IPC_SET, &status), 0);
    EXPECT(semctl(id, 0, IPC_STAT, &status), 0);
    EXPECT_TRUE(is_recent(status.sem_otime));
    EXPECT_ERR(add(id, 0, 1, 0), EACCES);
    EXPECT(add(id, 1, 0, 0), 0);
    struct seminfo info;
    EXPECT_OK(semctl(0, 0, SEM_INFO, &info));
    EXPECT_TRUE(info.semvmx == 32767 && info.semusz >= 1 && info.semaem >= 3);
    remove_set(id);
    EXPECT_ERR(value(id, 0), EINVAL);
}

CASE(thousands_of_sets_keep_their_keys) {
    static int ids[2500];
    key_t first = fresh_key() & ~0xfff;
    for (size_t i = 0; i < COUNT(ids); i++) ids[i] = MUST(semget(first + i, 1, IPC_CREAT | IPC_EXCL | 0600));
    for (size_t i = 0; i < COUNT(ids); i += 2) remove_set(ids[i]);
    EXPECT_ERR(semget(first + 2400, 1, 0), ENOENT);
    int again = EXPECT_OK(semget(first, 1, IPC_CREAT | IPC_EXCL | 0600));
    EXPECT_ERR(value(ids[0], 0), EINVAL);
    remove_set(again);
    for (size_t i = 1; i < COUNT(ids); i += 2) {
        ASSERT(semget(first + i, 1, 0) == ids[i]);
        remove_set(ids[i]);
    }
}

CASE(proc_tells_the_limits) {
    struct seminfo info;
    char text[64];
    MUST(semctl(0, 0, IPC_INFO, &info));
    snprintf(text, sizeof text, "%d\t%d\t%d\t%d\n", info.semmsl, info.semmns, info.semopm, info.semmni);
    EXPECT_STR(read_file("/proc/sys/kernel/sem"), text);
}

CASE(values_are_set_and_read) {
    int id = new_set(2);
    unsigned short values[] = {7, 32767}, seen[2];
    EXPECT(semctl(id, 0, SETALL, values), 0);
    EXPECT_ERR(semctl(id, 0, SETALL, ((unsigned short[]){1, 32768})), ERANGE);
    EXPECT_ERR(semctl(id, 0, SETVAL, -1), ERANGE);
    EXPECT_ERR(semctl(id, 2, SETVAL, 1), EINVAL);
    EXPECT_ERR(value(id, -1), EINVAL);
    EXPECT_ERR(semctl(id, 0, GETALL, bad_pointer()), EFAULT);
    EXPECT(semctl(id, 0, GETALL, seen), 0);
    EXPECT_MEM(seen, values, sizeof values);
    EXPECT(semctl(id, 1, GETPID), getpid());
    remove_set(id);
}

CASE(operations_happen_together_or_not_at_all) {
    int id = new_set(2);
    struct sembuf short_of[] = {{0, 5, 0}, {1, -1, IPC_NOWAIT}}, too_high[] = {{0, 32767, 0}, {0, 1, 0}};
    struct sembuf in_order[] = {{0, 5, 0}, {0, -3, 0}, {1, 0, 0}};
    EXPECT_ERR(semop(id, short_of, 2), EAGAIN);
    EXPECT_ERR(semop(id, too_high, 2), ERANGE);
    EXPECT_ERR(add(id, 2, 1, 0), EFBIG);
    EXPECT_ERR(semop(id, in_order, 0), EINVAL);
    EXPECT_ERR(SYS(semop, id, in_order, 501), E2BIG);
    EXPECT_ERR(SYS(semop, id, bad_pointer(), 1), EFAULT);
    EXPECT(SYS(semop, id, in_order, 3), 0);
    EXPECT(value(id, 0), 2);
    remove_set(id);
}

CASE(a_waiter_sees_a_value_that_lasts_a_moment) {
    int id = new_set(2);
    MUST(add(id, 0, 1, 0));
    pid_t for_zero = SPAWN(MUST(add(id, 0, 0, 0))), for_more = SPAWN(MUST(add(id, 1, -2, 0)));
    WAIT_UNTIL(semctl(id, 0, GETZCNT) == 1 && semctl(id, 1, GETNCNT) == 1);
    MUST(add(id, 0, -1, 0));
    MUST(add(id, 0, 1, 0));
    EXPECT(semctl(id, 1, SETVAL, 3), 0);
    EXPECT(value(id, 1), 1);
    EXPECT(semctl(id, 1, GETPID), for_more);
    EXPECT(wait_status(for_zero) | wait_status(for_more), 0);
    remove_set(id);
}

CASE(waits_end_with_time_a_handler_or_removal) {
    int id = new_set(1);
    struct sembuf take_one = {0, -1, 0};
    EXPECT_ERR(semtimedop(id, &take_one, 1, &(struct timespec){0, -1}), EINVAL);
    EXPECT_ERR(semtimedop(id, &take_one, 1, &(struct timespec){0, 0}), EAGAIN);
    EXPECT_ERR(semtimedop(id, &take_one, 1, &(struct timespec){0, 10 * MS}), EAGAIN);
    struct pest *pest = start_interrupts(SA_RESTART);
    EXPECT_ERR(semop(id, &take_one, 1), EINTR);
    stop_pest(pest);
    EXPECT(semctl(id, 0, GETNCNT), 0);
    SPAWN(WAIT_UNTIL(semctl(id, 0, GETNCNT) == 1); remove_set(id));
    EXPECT_ERR(semop(id, &take_one, 1), EIDRM);
}

CASE(a_killed_waiter_takes_nothing) {
    int id = new_set(1);
    pid_t child = SPAWN(add(id, 0, -1, 0));
    WAIT_UNTIL(semctl(id, 0, GETNCNT) == 1);
    kill_and_reap(child);
    MUST(add(id, 0, 1, 0));
    EXPECT(value(id, 0), 1);
    remove_set(id);
}

HELPER(expect_five) { return value(atoi(argv[0]), 0) == 5 ? 0 : 1; }

CASE(undo_survives_exec_and_is_not_inherited) {
    int id = new_set(1);
    char text[16];
    snprintf(text, sizeof text, "%d", id);
    MUST(add(id, 0, 2, SEM_UNDO));
    EXPECT(IN_CHILD(MUST(add(id, 0, 3, SEM_UNDO)); exec_helper("expect_five", text)), 0);
    EXPECT(value(id, 0), 2);
    EXPECT(IN_CHILD(MUST(add(id, 0, 3, SEM_UNDO)); MUST(semctl(id, 0, SETVAL, 9))), 0);
    EXPECT(value(id, 0), 9);
    EXPECT(IN_CHILD(MUST(add(id, 0, 3, SEM_UNDO)); MUST(add(id, 0, -11, 0))), 0);
    EXPECT(value(id, 0), 0);
    remove_set(id);
}

CASE(a_lock_with_undo_passes_on_when_its_holder_is_killed) {
    int id = new_set(1);
    MUST(add(id, 0, 1, 0));
    for (int round = 0; round < 20; round++) {
        pid_t child = SPAWN(for (;;) { MUST(add(id, 0, -1, SEM_UNDO)); MUST(add(id, 0, 1, SEM_UNDO)); });
        sleep_ms(round % 5 + 2);
        kill_and_reap(child);
        ASSERT(value(id, 0) == 1);
    }
    // The holder stays a zombie while its parent waits for the lock.
    pid_t holder = SPAWN(MUST(add(id, 0, -1, SEM_UNDO)); WAIT_UNTIL(semctl(id, 0, GETNCNT) == 1); raise(SIGKILL));
    WAIT_UNTIL(value(id, 0) == 0);
    EXPECT(add(id, 0, -1, 0), 0);
    EXPECT(wait_status(holder), KILLED(SIGKILL));
    remove_set(id);
}

CASE(a_large_set_keeps_its_sum_while_its_users_are_killed) {
    enum { COUNT = 2000, EACH = 100, AT_ONCE = 400 };
    static unsigned short values[COUNT];
    int id = new_set(COUNT);
    for (int i = 0; i < COUNT; i++) values[i] = EACH;
    MUST(semctl(id, 0, SETALL, values));
    for (int round = 0; round < 10; round++) {
        pid_t children[2];
        for (int i = 0; i < 2; i++) children[i] = SPAWN(for (unsigned step = round;; step++) {
            struct sembuf moves[AT_ONCE];
            int count = i ? AT_ONCE : 2;
            for (int at = 0; at < count; at++) moves[at] = (struct sembuf){(step + at * 7) % COUNT, at % 2 ? 1 : -1, IPC_NOWAIT};
            ASSERT(semop(id, moves, count) == 0 || errno == EAGAIN);
        });
        sleep_ms(round % 3 + 2);
        for (int i = 0; i < 2; i++) {
            kill_and_reap(children[(round + i) % 2]);
            int sum = 0;
            MUST(semctl(id, 0, GETALL, values));
            for (int at = 0; at < COUNT; at++) sum += values[at];
            ASSERT(sum == COUNT * EACH);
        }
    }
    remove_set(id);
}
