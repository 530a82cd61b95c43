#include <stdio.h>

__attribute__((constructor)) static void report(void) {
    long sum = 0;
    for (long n = DIVISOR; n <= 1000; n += DIVISOR) sum += n;
    printf("multiples of %d add up to %ld\n", DIVISOR, sum);
}
