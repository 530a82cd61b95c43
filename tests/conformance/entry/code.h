// Small functions in machine code, to copy into fresh pages.
#pragma once

#include "harness.h"

#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)
#define CALL_SIZE 8

// Writes `mov eax, number; syscall; ret`.
static inline void emit_call(void *at, int number) {
    unsigned char code[CALL_SIZE] = {0xb8, number, number >> 8, 0, 0, 0x0f, 0x05, 0xc3};
    memcpy(at, code, sizeof code);
}

static inline unsigned char *map_code(size_t len, int protection) {
    return MUST(mmap(NULL, len, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

// Whether the function returns `want` every time, with 0 and 1 in turn as its argument.
static inline bool always_returns(const void *code, long want) {
    for (int round = 0; round < 200; round++)
        if (((long (*)(long))code)(round % 2) != want) return false;
    return true;
}
