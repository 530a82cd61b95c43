// What the cases of this area have in common.
#pragma once
#include "harness.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define INSTALL(flags, ...)                                 \
    ({ struct sock_filter program_[] = {__VA_ARGS__};       \
       SYS(seccomp, SECCOMP_SET_MODE_FILTER, flags, &((struct sock_fprog){COUNT(program_), program_})); })

// Gives one call this action, and allows all others.
static inline long treat(int call, unsigned action, int flags) {
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    return INSTALL(flags, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), RETURN(action), RETURN(SECCOMP_RET_ALLOW));
}
