// The owners and modes of System V objects and of POSIX message queues.
#include "users.h"

#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

static int make_as_alice(int (*make)(void)) {
    MUST(setegid(STAFF));
    MUST(seteuid(ALICE));
    int id = MUST(make());
    MUST(seteuid(0));
    MUST(setegid(0));
    return id;
}

static int make_segment(void) { return shmget(IPC_PRIVATE, PAGE, 0640); }
static int make_queue(void) { return msgget(IPC_PRIVATE, 0620); }
static int make_set(void) { return semget(IPC_PRIVATE, 1, 0604); }

CASE(a_segment_follows_its_owner_creator_and_group) {
    struct shmid_ds status;
    int id = make_as_alice(make_segment);
    MUST(shmctl(id, IPC_STAT, &status));
    struct ipc_perm *owners = &status.shm_perm;
    EXPECT_TRUE(owners->uid == ALICE && owners->cuid == ALICE && owners->gid == STAFF && owners->cgid == STAFF);
    AS(BOB, STAFF, {
        EXPECT_OK(shmat(id, NULL, SHM_RDONLY));
        EXPECT_ERR(shmat(id, NULL, 0), EACCES);
        EXPECT_ERR(shmctl(id, IPC_SET, &status), EPERM);
        EXPECT_ERR(shmctl(id, SHM_LOCK, NULL), EPERM);
        EXPECT_ERR(shmctl(id, IPC_RMID, NULL), EPERM);
    });
    AS(BOB, GUESTS, EXPECT_ERR(shmctl(id, IPC_STAT, &status), EACCES));
    EXPECT(IN_CHILD(SYS(setfsgid, STAFF); take_sets(0, 0, 0); EXPECT_OK(shmat(id, NULL, SHM_RDONLY))), 0);
    owners->uid = BOB;
    AS(ALICE, GUESTS, {
        EXPECT(shmctl(id, IPC_SET, &status), 0);
        EXPECT_OK(shmat(id, NULL, 0));
        MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
        EXPECT_ERR(shmctl(id, SHM_LOCK, NULL), EPERM);
        EXPECT(shmctl(id, SHM_UNLOCK, NULL), 0);
    });
    AS(BOB, GUESTS, EXPECT(shmctl(id, IPC_RMID, NULL), 0));
}

CASE(each_capability_gives_its_own_right) {
    NEEDS(has_capability(CAP_IPC_OWNER) && has_capability(CAP_IPC_LOCK) && has_capability(CAP_SYS_ADMIN));
    int id = make_as_alice(make_segment);
    uint64_t all = sets_of(0).permitted;
    take_sets(BIT(CAP_IPC_OWNER), all, 0);
    MUST(shmdt(EXPECT_OK(shmat(id, NULL, 0))));
    EXPECT_ERR(shmctl(id, IPC_RMID, NULL), EPERM);
    take_sets(BIT(CAP_IPC_LOCK), all, 0);
    EXPECT(shmctl(id, SHM_LOCK, NULL), 0);
    take_sets(BIT(CAP_SYS_ADMIN), all, 0);
    EXPECT_ERR(shmat(id, NULL, SHM_RDONLY), EACCES);
    EXPECT_ERR(shmctl(id, SHM_UNLOCK, NULL), EPERM);
    EXPECT(shmctl(id, IPC_RMID, NULL), 0);
}

CASE(queues_and_semaphores_tell_reading_from_writing) {
    int queue = make_as_alice(make_queue), set = make_as_alice(make_set);
    long message[2] = {1};
    EXPECT(IN_CHILD({
        MUST(setgroups(1, &(gid_t){STAFF}));
        MUST(setuid(BOB));
        EXPECT(msgsnd(queue, message, 1, 0), 0);
        EXPECT_ERR(msgrcv(queue, message, 1, 0, 0), EACCES);
        EXPECT_ERR(semctl(set, 0, GETVAL), EACCES);
    }), 0);
    AS(BOB, GUESTS, {
        EXPECT_ERR(msgsnd(queue, message, 1, 0), EACCES);
        EXPECT(semop(set, &(struct sembuf){0, 0, 0}, 1), 0);
        EXPECT_ERR(semop(set, &(struct sembuf){0, 1, 0}, 1), EACCES);
        EXPECT_ERR(semctl(set, 0, IPC_RMID), EPERM);
    });
    AS(ALICE, GUESTS, EXPECT(msgctl(queue, IPC_RMID, NULL), 0); EXPECT(semctl(set, 0, IPC_RMID), 0));
}

static char *queue_name(int number) {
    char *name;
    ASSERT(asprintf(&name, "/sedge-users-%d-%d", getpid(), number) > 0);
    return name;
}

CASE(a_posix_queue_is_a_file_in_a_sticky_directory) {
    char *name = queue_name(0);
    struct stat status;
    SYS(setfsgid, STAFF), SYS(setfsuid, ALICE);
    mqd_t queue = MUST(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0662, NULL));
    SYS(setfsuid, 0), SYS(setfsgid, 0);
    MUST(fstat(queue, &status));
    EXPECT_TRUE(status.st_uid == ALICE && status.st_gid == STAFF);
    EXPECT(status.st_mode, S_IFREG | 0640);
    EXPECT_OK(mq_open(name, O_RDWR));
    AS(BOB, STAFF, {
        EXPECT_OK(mq_open(name, O_RDONLY));
        EXPECT_ERR(mq_open(name, O_WRONLY), EACCES);
        EXPECT_ERR(SYS(mq_unlink, name + 1), EPERM);
        EXPECT_ERR(fchmod(queue, 0666), EPERM);
    });
    EXPECT(fchown(queue, BOB, GUESTS), 0);
    EXPECT(fchmod(queue, 0602), 0);
    AS(ALICE, STAFF, EXPECT_ERR(mq_open(name, O_RDONLY), EACCES); EXPECT_OK(mq_open(name, O_WRONLY)));
    AS(BOB, STAFF, EXPECT(mq_unlink(name), 0));
}

// It has no name any more, and lasts until it is closed.
static mqd_t make_posix_queue(long count, long size) {
    char *name = queue_name(1);
    mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){0, count, size});
    if (queue != -1) MUST(mq_unlink(name));
    return queue;
}

CASE(msgqueue_bounds_the_bytes_of_each_users_queues) {
    uid_t user = unused_user();
    MUST(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){25000, 25000}));
    MUST(setresuid(user + 1, user + 1, 0));
    EXPECT_OK(make_posix_queue(10, 2000));
    MUST(seteuid(0));
    become_user(user, STAFF);
    mqd_t first = EXPECT_OK(make_posix_queue(10, 1000));
    EXPECT_OK(make_posix_queue(10, 1000));
    EXPECT_ERR(make_posix_queue(10, 1000), EMFILE);
    MUST(mq_close(first));
    EXPECT_OK(make_posix_queue(10, 1000));
}

CASE(the_capable_may_make_larger_queues) {
    static char text[10000];
    AS(ALICE, STAFF, EXPECT_ERR(make_posix_queue(11, 1), EINVAL); EXPECT_ERR(make_posix_queue(1, 8193), EINVAL));
    NEEDS(has_capability(CAP_SYS_RESOURCE));
    EXPECT_ERR(make_posix_queue(65537, 1), EINVAL);
    mqd_t queue = EXPECT_OK(make_posix_queue(11, sizeof text));
    EXPECT(mq_send(queue, text, sizeof text, 0), 0);
    EXPECT(mq_receive(queue, text, sizeof text, NULL), sizeof text);
}
