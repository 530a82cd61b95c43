// link: pie static-pie flags: -Wl,-z,execstack -Wl,-z,max-page-size=0x200000
// Program headers that ask for an executable stack and for alignment past a page.
#include "harness.h"

CASE(the_stack_is_executable) {
    volatile char code[] = "\xb8\x07\0\0\0\xc3";
    EXPECT(((int (*)(void))code)(), 7);
}

CASE(segments_are_aligned) {
    extern char __ehdr_start[];
    char *volatile base = __ehdr_start;
    EXPECT((uintptr_t)base % 0x200000, 0);
}
