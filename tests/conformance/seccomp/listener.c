// SECCOMP_RET_USER_NOTIF.
#include "filter.h"

#include <sys/ioctl.h>

static struct seccomp_notif next_from(int listener) {
    struct seccomp_notif notification = {0};
    MUST(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notification));
    return notification;
}

static int answer(int listener, struct seccomp_notif_resp response) { return ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response); }

CASE(a_listener_answers_for_another_process) {
    int listener = MUST(treat(SYS_getsid, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER));
    EXPECT_ERR(treat(SYS_getsid, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER), EBUSY);
    pid_t child = SPAWN({
        char text[5] = "";
        close(listener);
        ASSERT(SYS(getsid, 0, 44) == 1234 && SYS(getsid) == -1 && errno == EDOM && SYS(getsid) >= 0);
        ASSERT(read(SYS(getsid), text, 4) == 4 && !strcmp(text, "text"));
        ASSERT(SYS(getsid) == -1 && errno == ENOSYS);
    });
    struct seccomp_notif first = next_from(listener);
    EXPECT_TRUE((pid_t)first.pid == child && first.data.nr == SYS_getsid && first.data.args[1] == 44);
    EXPECT(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &first.id), 0);
    EXPECT(answer(listener, (struct seccomp_notif_resp){first.id, 1234, 0, 0}), 0);
    EXPECT(answer(listener, (struct seccomp_notif_resp){next_from(listener).id, 0, -EDOM, 0}), 0);
    EXPECT_ERR(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &first.id), ENOENT);
    EXPECT(answer(listener, (struct seccomp_notif_resp){next_from(listener).id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE}), 0);
    struct seccomp_notif_addfd add = {next_from(listener).id, SECCOMP_ADDFD_FLAG_SEND, open_with("file", "text"), 0, 0};
    EXPECT(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &add), listener);
    next_from(listener);
    close(listener);
    EXPECT(wait_status(child), 0);
}
