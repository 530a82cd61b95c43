// The commands of membarrier for restartable sequences.
#include "harness.h"
#include <linux/membarrier.h>

#define RESTART MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ

CASE(they_need_a_registration_and_take_a_cpu) {
    long offered = SYS(membarrier, MEMBARRIER_CMD_QUERY);
    NEEDS(offered > 0 && offered & RESTART);
    EXPECT_ERR(SYS(membarrier, RESTART), EPERM);
    EXPECT(SYS(membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ), 0);
    EXPECT(SYS(membarrier, RESTART), 0);
    EXPECT(SYS(membarrier, RESTART, MEMBARRIER_CMD_FLAG_CPU, 0), 0);
    EXPECT_ERR(SYS(membarrier, RESTART, 2), EINVAL);
    EXPECT_ERR(SYS(membarrier, MEMBARRIER_CMD_GLOBAL, MEMBARRIER_CMD_FLAG_CPU), EINVAL);
}
