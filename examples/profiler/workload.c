// An OpenMP program that allocates and computes until the preloaded profiler has enough samples.
#include <stdio.h>
#include <stdlib.h>

__attribute__((weak)) int samples_taken(void);

static long collatz_steps(long limit) {
    long steps = 0;
#pragma omp parallel for num_threads(4) reduction(+ : steps)
    for (long start = 1; start < limit; start++) {
        volatile long *value = malloc(sizeof *value);
        for (*value = start; *value != 1; steps++) *value = *value % 2 ? 3 * *value + 1 : *value / 2;
        free((void *)value);
    }
    return steps;
}

int main(void) {
    long steps;
    do steps = collatz_steps(100000);
    while (samples_taken && samples_taken() < 50);
    printf("steps: %ld\n", steps);
}
