// Two threads that sleep in the LibOS until the input ends, and a library that is loaded late.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int twice(int number) {
    int doubled = 2 * number;
    doubled += getppid() - 1;
    return doubled;
}

static void *wait_for_input(void *unused) {
    char byte;
    puts("ready");
    fflush(stdout);
    while (read(0, &byte, 1) > 0) {}
    return unused;
}

int main(int argc, char **argv) {
    int answer = twice(21);
    // The LibOS faults on this pointer, which must not stop the debugger.
    if (access((char *)8, F_OK) == 0)
        return 1;
    if (argc > 1)
        *(volatile char *)NULL = *argv[1];
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_input, NULL);
    pthread_join(thread, NULL);
    double (*root)(double) = (double (*)(double))dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt");
    printf("answers %d %.0f\n", answer, root(27));
}
