// prctl and unshare.
#include "streams.h"

#include <sys/prctl.h>

CASE(errors) {
    EXPECT_ERR(SYS(prctl, 0), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_SET_DUMPABLE, 2), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_SET_NO_NEW_PRIVS, 0), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_SET_NO_NEW_PRIVS, 1, 1), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_GET_NO_NEW_PRIVS, 1), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_SET_TIMING, 1), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_GET_THP_DISABLE, 1), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_GET_NAME, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(prctl, PR_GET_IO_FLUSHER), EPERM);
}

CASE(settings_read_back_here_and_in_a_child) {
    int settings[][3] = {
        {PR_SET_DUMPABLE, PR_GET_DUMPABLE, 0}, {PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS, 1},
        {PR_SET_TIMERSLACK, PR_GET_TIMERSLACK, 123456}, {PR_SET_THP_DISABLE, PR_GET_THP_DISABLE, 1},
        {PR_SET_TIMING, PR_GET_TIMING, PR_TIMING_STATISTICAL}};
    for (size_t i = 0; i < COUNT(settings); i++) {
        EXPECT(SYS(prctl, settings[i][0], settings[i][2]), 0);
        EXPECT(SYS(prctl, settings[i][1]), settings[i][2]);
        EXPECT(IN_CHILD(ASSERT(SYS(prctl, settings[i][1]) == settings[i][2])), 0);
    }
    EXPECT(SYS(prctl, PR_MCE_KILL, PR_MCE_KILL_SET, PR_MCE_KILL_LATE), 0);
    EXPECT(SYS(prctl, PR_MCE_KILL_GET), PR_MCE_KILL_LATE);
    int state;
    EXPECT(SYS(prctl, PR_SET_TSC, PR_TSC_ENABLE), 0);
    EXPECT(SYS(prctl, PR_GET_TSC, &state), 0);
    EXPECT(state, PR_TSC_ENABLE);
}

CASE(the_auxiliary_vector_can_be_read) {
    NEEDS(linux_is_at_least(6, 4));
    enum { GET_AUXV = 0x41555856, PAGE_SIZE_KEY = 6 };
    unsigned long vector[64][2] = {0}, page = 0;
    EXPECT_TRUE(SYS(prctl, GET_AUXV, vector, sizeof vector) > 16);
    for (int i = 0; vector[i][0]; i++) page = vector[i][0] == PAGE_SIZE_KEY ? vector[i][1] : page;
    EXPECT(page, PAGE);
    EXPECT_ERR(SYS(prctl, GET_AUXV, vector, sizeof vector, 1), EINVAL);
}

static void *unshare_memory(void *unused) {
    EXPECT_ERR(unshare(CLONE_VM), EINVAL);
    return NULL;
}

CASE(unshare) {
    NEEDS(HAS_CALL(unshare));
    EXPECT(unshare(0), 0);
    EXPECT(unshare(CLONE_FILES | CLONE_FS | CLONE_VM | CLONE_SIGHAND | CLONE_THREAD), 0);
    EXPECT_ERR(unshare(1), EINVAL);
    EXPECT_ERR(unshare(CLONE_NEWUTS), EPERM);
    join_thread(start_thread(unshare_memory, NULL));
}
