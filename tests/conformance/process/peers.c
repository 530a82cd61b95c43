// Looking into a child.
#include "streams.h"

#include <linux/kcmp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

static char text[8] = "parent";
static const struct iovec TEXT = {text, sizeof text};

CASE(memory_is_read_and_written) {
    struct pipe changed = new_pipe(0), gate = new_pipe(0);
    pid_t child = SPAWN(strcpy(text, "child"); post(changed); await(gate); EXPECT_STR(text, "written"));
    await(changed);
    EXPECT(process_vm_readv(child, &TEXT, 1, &TEXT, 1, 0), 8);
    EXPECT_STR(text, "child");
    EXPECT(process_vm_writev(child, (&(struct iovec){"written", 8}), 1, &TEXT, 1, 0), 8);
    post(gate);
    EXPECT(wait_status(child), 0);
}

CASE(memory_errors) {
    struct iovec bad = {bad_pointer(), 8};
    EXPECT_ERR(process_vm_readv(getpid(), &TEXT, 1, &TEXT, 1, 1), EINVAL);
    EXPECT_ERR(process_vm_readv(getpid(), &TEXT, 1, &bad, 1, 0), EFAULT);
    EXPECT_ERR(process_vm_writev(INT_MAX, bad_pointer(), 1, &TEXT, 1, 0), EFAULT);
    EXPECT_ERR(process_vm_readv(INT_MAX, &TEXT, 1, &TEXT, 1, 0), ESRCH);
    EXPECT(process_vm_readv(INT_MAX, &TEXT, 0, &TEXT, 1, 0), 0);
    MUST(prctl(PR_SET_DUMPABLE, 0));
    pid_t child = SPAWN(idle());
    EXPECT_ERR(process_vm_readv(child, &TEXT, 1, &TEXT, 1, 0), EPERM);
    kill_and_reap(child);
}

CASE(kcmp_with_an_epoll_entry) {
    NEEDS(HAS_CALL(kcmp));
    int other = MUST(eventfd(0, 0)), list = MUST(epoll_create1(0));
    int watched = MUST(fcntl(MUST(eventfd(0, 0)), F_DUPFD, 100));
    MUST(epoll_ctl(list, EPOLL_CTL_ADD, watched, &(struct epoll_event){.events = EPOLLIN}));
    pid_t self = getpid(), child = SPAWN(idle());
    struct kcmp_epoll_slot slots[] = {
        {list, watched, 0}, {list, watched, 1}, {list, other, 0}, {other, watched, 0}, {BAD_FD, watched, 0},
    };
    for (size_t i = 0; i < sizeof slots / sizeof *slots; i++)
        RECORD(SYS(kcmp, self, child, KCMP_EPOLL_TFD, watched, &slots[i]));
    RECORD(SYS(kcmp, self, child, KCMP_EPOLL_TFD, other, slots) > 0);
    RECORD(SYS(kcmp, self, child, KCMP_EPOLL_TFD, BAD_FD, slots));
    RECORD(SYS(kcmp, self, child, KCMP_EPOLL_TFD, watched, NULL));
    kill_and_reap(child);
}

CASE(kcmp) {
    NEEDS(HAS_CALL(kcmp));
    pid_t self = getpid(), child = SPAWN(idle());
    RECORD(SYS(kcmp, self, self, KCMP_FILE, 0, dup(0)));
    RECORD(SYS(kcmp, self, self, KCMP_FILE, 0, 1) > 0);
    RECORD(SYS(kcmp, self, child, KCMP_FILE, 1, 1));
    RECORD(SYS(kcmp, self, child, KCMP_FILE, 1, BAD_FD));
    RECORD(SYS(kcmp, self, self, KCMP_VM));
    RECORD(SYS(kcmp, self, child, KCMP_VM) > 0);
    RECORD(SYS(kcmp, self, self, KCMP_FILES));
    kill_and_reap(child);
}
