// System V message queues.
#include "ipc.h"

#include <sys/msg.h>

static struct {
    long kind;
    char text[8193];
} message;

static int new_queue(void) { return MUST(msgget(IPC_PRIVATE, 0600)); }
static void remove_queue(int id) { MUST(msgctl(id, IPC_RMID, NULL)); }

static int send_text(int id, long kind, const char *text, int flags) {
    message.kind = kind;
    return msgsnd(id, &message, strlen(strcpy(message.text, text)), flags);
}

// The text that is received, or the name of the error.
static const char *receive(int id, long kind, int flags) {
    ssize_t len = msgrcv(id, &message, 100, kind, flags);
    if (len < 0) return strerrorname_np(errno);
    message.text[len] = 0;
    return message.text;
}

static struct msqid_ds status_of(int id) {
    struct msqid_ds status;
    MUST(msgctl(id, IPC_STAT, &status));
    return status;
}

static void set_capacity(int id, int bytes) {
    struct msqid_ds status = status_of(id);
    status.msg_qbytes = bytes;
    MUST(msgctl(id, IPC_SET, &status));
}

CASE(keys_name_queues_until_they_are_removed) {
    key_t key = fresh_key();
    EXPECT_ERR(msgget(key, 0600), ENOENT);
    int id = EXPECT_OK(msgget(key, IPC_CREAT | IPC_EXCL | 0640));
    EXPECT_ERR(msgget(key, IPC_CREAT | IPC_EXCL), EEXIST);
    EXPECT(IN_CHILD(EXPECT(msgget(key, 0), id)), 0);
    struct msqid_ds status = status_of(id);
    expect_own(&status.msg_perm, key, 0640);
    EXPECT_TRUE(is_recent(status.msg_ctime) && status.msg_stime == 0 && status.msg_qbytes == 16384);
    remove_queue(id);
    EXPECT_ERR(msgget(key, 0), ENOENT);
    int next = new_queue();
    EXPECT_ERR(send_text(id, 1, "stale", 0), EINVAL);
    remove_queue(next);
}

CASE(messages_are_chosen_by_type) {
    int id = new_queue();
    const char *words[] = {"three", "two", "one", "one again", "five"};
    long kinds[] = {3, 2, 1, 1, 5};
    for (size_t i = 0; i < COUNT(words); i++) MUST(send_text(id, kinds[i], words[i], 0));
    EXPECT(status_of(id).msg_qnum, 5);
    EXPECT(status_of(id).msg_cbytes, 24);
    EXPECT_STR(receive(id, 4, IPC_NOWAIT), "ENOMSG");
    EXPECT_STR(receive(id, -2, 0), "one");
    EXPECT_STR(receive(id, 3, MSG_EXCEPT), "two");
    EXPECT_STR(receive(id, 5, 0), "five");
    EXPECT_STR(receive(id, 0, 0), "three");
    EXPECT(message.kind, 3);
    EXPECT_STR(receive(id, LONG_MIN, 0), "one again");
    EXPECT_TRUE(status_of(id).msg_lspid == getpid() && status_of(id).msg_lrpid == getpid());
    remove_queue(id);
}

CASE(errors_lose_no_message) {
    int id = new_queue();
    EXPECT_ERR(send_text(id, 0, "x", 0), EINVAL);
    EXPECT_ERR(SYS(msgsnd, id, bad_pointer(), 1), EFAULT);
    MUST(send_text(id, 1, "abcdef", 0));
    EXPECT_ERR(msgsnd(id, &message, 8193, 0), EINVAL);
    EXPECT_ERR(SYS(msgrcv, id, &message, -1), EINVAL);
    EXPECT_ERR(msgrcv(id, &message, 2, 0, 0), E2BIG);
    EXPECT_STR(receive(id, 0, MSG_COPY), "EINVAL");
    EXPECT(msgrcv(id, &message, 2, 0, MSG_NOERROR), 2);
    EXPECT_ERR(SYS(msgctl, id, 99), EINVAL);
    EXPECT_ERR(SYS(msgctl, id, IPC_STAT, bad_pointer()), EFAULT);
    remove_queue(id);
}

CASE(the_mode_binds_the_owner) {
    int id = MUST(msgget(IPC_PRIVATE, 0400));
    EXPECT_ERR(send_text(id, 1, "x", 0), EACCES);
    struct msqid_ds status = status_of(id);
    status.msg_perm.mode = 0200;
    EXPECT(msgctl(id, IPC_SET, &status), 0);
    EXPECT(send_text(id, 1, "x", 0), 0);
    EXPECT_STR(receive(id, 0, 0), "EACCES");
    EXPECT_ERR(msgctl(INDEX_OF(id), MSG_STAT, &status), EACCES);
    EXPECT(msgctl(INDEX_OF(id), MSG_STAT_ANY, &status), id);
    status.msg_qbytes++;
    EXPECT_ERR(msgctl(id, IPC_SET, &status), EPERM);
    remove_queue(id);
}

CASE(limits_and_use_are_reported) {
    int id = new_queue();
    struct msginfo info;
    MUST(send_text(id, 1, "abc", 0));
    EXPECT_TRUE(msgctl(0, IPC_INFO, (void *)&info) >= INDEX_OF(id));
    EXPECT_TRUE(info.msgmax == 8192 && info.msgmnb == 16384 && info.msgmni == 32000);
    EXPECT(atoi(read_file("/proc/sys/kernel/msgmax")), info.msgmax);
    EXPECT(atoi(read_file("/proc/sys/kernel/msgmnb")), info.msgmnb);
    EXPECT(atoi(read_file("/proc/sys/kernel/msgmni")), info.msgmni);
    EXPECT_OK(msgctl(0, MSG_INFO, (void *)&info));
    EXPECT_TRUE(info.msgpool >= 1 && info.msgmap >= 1 && info.msgtql >= 3);
    remove_queue(id);
}

CASE(a_small_queue_keeps_order_between_processes) {
    int id = new_queue();
    set_capacity(id, 4);
    MUST(send_text(id, 1, "full", 0));
    EXPECT_ERR(send_text(id, 1, "x", IPC_NOWAIT), EAGAIN);
    pid_t child = SPAWN(for (int i = 2; i < 200; i++) MUST(send_text(id, i, "ab", 0)));
    for (int i = 1; i < 200; i++) ASSERT(msgrcv(id, &message, 4, 0, 0) > 0 && message.kind == i);
    EXPECT(wait_status(child), 0);
    remove_queue(id);
}

CASE(a_queue_grows_and_shrinks_between_the_looks_of_another_process) {
    int id = new_queue();
    for (int len = 1; len <= 8192; len *= 2) {
        message.kind = len;
        memset(message.text, len % 251, len);
        EXPECT(IN_CHILD(_exit(msgsnd(id, &message, len, 0))), 0);
        EXPECT(status_of(id).msg_cbytes, 2 * len - 1);
    }
    for (int len = 8192; len; len /= 2) {
        EXPECT(msgrcv(id, &message, 8192, len, 0), len);
        EXPECT_TRUE(message.text[0] == (char)(len % 251) && message.text[len - 1] == message.text[0]);
    }
    EXPECT(IN_CHILD(remove_queue(id)), 0);
    EXPECT_ERR(send_text(id, 1, "late", 0), EINVAL);
}

CASE(waits_end_with_a_handler_or_with_removal) {
    int id = new_queue();
    set_capacity(id, 0);
    struct pest *pest = start_interrupts(SA_RESTART);
    EXPECT_STR(receive(id, 0, 0), "EINTR");
    EXPECT_ERR(send_text(id, 1, "x", 0), EINTR);
    stop_pest(pest);
    SPAWN(sleep_ms(50); remove_queue(id));
    const char *error = receive(id, 0, 0);
    EXPECT_TRUE(strcmp(error, "EIDRM") == 0 || strcmp(error, "EINVAL") == 0);
}

CASE(a_queue_stays_whole_when_its_users_are_killed) {
    int id = new_queue();
    for (int round = 0; round < 20; round++) {
        pid_t child = SPAWN(for (;;) { MUST(send_text(id, 1, "whole", 0)); receive(id, 0, 0); });
        sleep_ms(round % 5 + 2);
        kill_and_reap(child);
        struct msqid_ds status = status_of(id);
        ASSERT(status.msg_qnum <= 1 && status.msg_cbytes == 5 * status.msg_qnum);
        ASSERT(strcmp(receive(id, 0, IPC_NOWAIT), status.msg_qnum ? "whole" : "ENOMSG") == 0);
    }
    EXPECT(msgctl(id, IPC_RMID, NULL), 0);
}

CASE(a_long_queue_keeps_its_order_while_others_use_it_and_are_killed) {
    enum { COUNT = 900, OTHERS = 9 };
    int id = new_queue();
    char text[8];
    for (int i = 0; i < COUNT; i++) sprintf(text, "%d", i), MUST(send_text(id, 1 + i % 3, text, 0));
    for (int round = 0; round < 10; round++) {
        pid_t children[2];
        for (int i = 0; i < 2; i++) children[i] = SPAWN(for (;;) {
            MUST(send_text(id, OTHERS, i ? "short" : "longer than a word or two", 0));
            receive(id, OTHERS, 0);
        });
        sleep_ms(round % 3 + 2);
        for (int i = 0; i < 2; i++) kill_and_reap(children[i]);
        while (strcmp(receive(id, OTHERS, IPC_NOWAIT), "ENOMSG") != 0)
            ASSERT(strcmp(message.text, "short") == 0 || strcmp(message.text, "longer than a word or two") == 0);
    }
    EXPECT(status_of(id).msg_qnum, COUNT);
    // The last type, the lowest that is left, and then all the rest.
    int kinds[] = {3, -2, 0}, firsts[] = {2, 0, 1};
    for (int pass = 0; pass < 3; pass++)
        for (int i = firsts[pass]; i < COUNT; i += 3) ASSERT(atoi(receive(id, kinds[pass], IPC_NOWAIT)) == i);
    EXPECT(status_of(id).msg_cbytes, 0);
    remove_queue(id);
}

CASE(a_new_queue_has_nothing_of_a_removed_one) {
    for (int round = 0, old = -1; round < 4; round++) {
        int id = new_queue();
        EXPECT_STR(receive(id, 0, IPC_NOWAIT), "ENOMSG");
        EXPECT_ERR(send_text(old, 1, "late", 0), EINVAL);
        if (round % 2) MUST(send_text(id, 1, "left", 0));
        remove_queue(old = id);
    }
}
