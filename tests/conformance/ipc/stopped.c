// A process that is stopped at any moment holds up no other user of an IPC object.
#include "ipc.h"

#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

static int id;
static key_t key;
static char name[32];

// Two children repeat `step`. This process does it too, while they are stopped.
static void work_past_stopped_peers(void (*step)(void)) {
    atomic_int *done = map_shared(PAGE);
    pid_t children[2];
    for (int i = 0; i < 2; i++) children[i] = SPAWN(for (; !done[2]; done[i]++) step());
    for (int round = 0; round < 20; round++) {
        for (int i = 0, status; i < 2; i++) {
            int before = done[i];
            WAIT_UNTIL(done[i] != before);
            MUST(kill(children[i], SIGSTOP));
            ASSERT(MUST(waitpid(children[i], &status, WUNTRACED)) && WIFSTOPPED(status));
        }
        step();
        for (int i = 0; i < 2; i++) MUST(kill(children[i], SIGCONT));
    }
    done[2] = 1;
    for (int i = 0; i < 2; i++) EXPECT(wait_status(children[i]), 0);
}

static void pass_message(void) {
    long message[2] = {getpid(), 42};
    MUST(msgsnd(id, message, 8, IPC_NOWAIT));
    ASSERT(MUST(msgrcv(id, message, 8, getpid(), IPC_NOWAIT)) == 8 && message[1] == 42);
}

CASE(messages) {
    struct msqid_ds status;
    id = MUST(msgget(IPC_PRIVATE, 0600));
    work_past_stopped_peers(pass_message);
    MUST(msgctl(id, IPC_STAT, &status));
    EXPECT(status.msg_qnum, 0);
    MUST(msgctl(id, IPC_RMID, NULL));
}

static void raise_and_lower(void) {
    MUST(semop(id, &(struct sembuf){0, 1, 0}, 1));
    MUST(semop(id, &(struct sembuf){0, -1, IPC_NOWAIT}, 1));
}

CASE(semaphores) {
    id = MUST(semget(IPC_PRIVATE, 1, 0600));
    work_past_stopped_peers(raise_and_lower);
    EXPECT(semctl(id, 0, GETVAL), 0);
    MUST(semctl(id, 0, IPC_RMID));
}

static void make_and_remove_segment(void) {
    ASSERT(shmget(key, PAGE, 0) == id);
    int own = MUST(shmget(IPC_PRIVATE, PAGE, 0600));
    char *first = MUST(shmat(own, NULL, 0));
    MUST(shmctl(own, IPC_RMID, NULL));
    char *second = MUST(shmat(own, NULL, 0));
    *first = 7;
    ASSERT(*second == 7 && shmdt(first) == 0 && shmdt(second) == 0);
}

CASE(segments_and_their_keys) {
    id = MUST(shmget(key = fresh_key(), PAGE, IPC_CREAT | 0600));
    work_past_stopped_peers(make_and_remove_segment);
    EXPECT(shmctl(id, IPC_RMID, NULL), 0);
}

static void use_queues(void) {
    struct mq_attr small = {.mq_maxmsg = 3, .mq_msgsize = 8};
    char text[8], own[48];
    int queue = MUST(mq_open(name, O_RDWR | O_NONBLOCK));
    MUST(mq_send(queue, "x", 1, 0));
    ASSERT(MUST(mq_receive(queue, text, sizeof text, NULL)) == 1);
    MUST(mq_close(queue));
    sprintf(own, "%s.%d", name, getpid());
    MUST(mq_close(MUST(mq_open(own, O_RDWR | O_CREAT | O_EXCL, 0600, &small))));
    MUST(mq_unlink(own));
}

CASE(posix_queues) {
    sprintf(name, "/stopped-%x", fresh_key());
    int queue = MUST(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){.mq_maxmsg = 3, .mq_msgsize = 8}));
    work_past_stopped_peers(use_queues);
    EXPECT(ready(queue), POLLOUT);
    MUST(mq_unlink(name));
}

CASE(many_keys_are_made_at_once_and_each_only_once) {
    enum { KEYS = 150 };
    int(*ids)[KEYS] = map_shared(PAGE);
    key = fresh_key() & ~0xff;
    pid_t child = SPAWN(for (int i = 0; i < KEYS; i++) ids[0][i] = MUST(msgget(key + i, IPC_CREAT | 0600)));
    for (int i = 0; i < KEYS; i++) ids[1][i] = MUST(msgget(key + i, IPC_CREAT | 0600));
    EXPECT(wait_status(child), 0);
    for (int i = 0; i < KEYS; i++) {
        ASSERT(ids[0][i] == ids[1][i] && msgget(key + i, 0) == ids[0][i]);
        MUST(msgctl(ids[0][i], IPC_RMID, NULL));
        ASSERT(msgget(key + i, 0) == -1 && errno == ENOENT);
    }
}
