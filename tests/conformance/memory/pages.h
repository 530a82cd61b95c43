// Probes of the address space that do not fault.
#pragma once

#include "harness.h"

#include <setjmp.h>

#define RW (PROT_READ | PROT_WRITE)
#define ANON (MAP_PRIVATE | MAP_ANONYMOUS)

static sigjmp_buf probe_return;

static inline void probe_failed(int signal, siginfo_t *info, void *context) { siglongjmp(probe_return, signal); }

// The signal that an access raises, or 0. A write puts back the byte that was there.
static inline int touch(void *address, bool write) {
    on_signal(SIGSEGV, probe_failed, 0);
    on_signal(SIGBUS, probe_failed, 0);
    int raised = sigsetjmp(probe_return, 1);
    if (!raised) {
        char byte = *(volatile char *)address;
        if (write) *(volatile char *)address = byte;
    }
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    return raised;
}

// One letter a page: `w` writable, `r` only readable, `-` no access, `b` SIGBUS, `.` not mapped.
static inline const char *layout(char *start, int pages) {
    static char letters[32];
    for (int i = 0; i < pages; i++, start += PAGE) {
        int on_read = touch(start, false);
        if (on_read == SIGBUS) letters[i] = 'b';
        else if (on_read) letters[i] = msync(start, PAGE, MS_ASYNC) ? '.' : '-';
        else letters[i] = touch(start, true) ? 'r' : 'w';
    }
    letters[pages] = 0;
    return letters;
}

// The start of `pages` unmapped pages, between two mapped ones.
static inline char *hole(int pages) {
    char *start = MUST(mmap(NULL, (pages + 2) * PAGE, PROT_NONE, ANON, -1, 0)) + PAGE;
    MUST(munmap(start, pages * PAGE));
    return start;
}

// An open file whose pages are filled with 'a', 'b' and so on.
static inline int lettered_file(const char *path, int pages) {
    int fd = open_with(path, "");
    char page[PAGE];
    for (int i = 0; i < pages; i++) MUST(pwrite(fd, memset(page, 'a' + i, PAGE), PAGE, i * PAGE));
    return fd;
}

static inline int byte_in_file(int fd, off_t offset) {
    char byte;
    ASSERT(pread(fd, &byte, 1, offset) == 1);
    return byte;
}
