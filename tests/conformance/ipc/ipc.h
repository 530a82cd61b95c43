// Helpers for the IPC cases. Natively their objects are the host's, so each case removes its own.
#pragma once

#include "streams.h"

#include <sys/ipc.h>
#include <sys/random.h>

// A key that nothing else uses.
static inline key_t fresh_key(void) {
    key_t key;
    MUST(getrandom(&key, sizeof key, 0));
    return key | 1 << 30;
}

static inline bool is_recent(time_t when) { return labs(time(NULL) - when) < 600; }

static inline void expect_own(struct ipc_perm *permissions, key_t key, int mode) {
    EXPECT(permissions->__key, key);
    EXPECT(permissions->mode, mode);
    EXPECT_TRUE(permissions->uid == geteuid() && permissions->cuid == geteuid());
    EXPECT_TRUE(permissions->gid == getegid() && permissions->cgid == getegid());
}

// The index that the *_STAT commands take.
#define INDEX_OF(id) ((id) % 32768)
