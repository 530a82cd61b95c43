// A program to debug. Its argument says what it is to do wrong, if anything.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int total;

static int twice(int number) {
    int doubled = 2 * number;
    total += doubled;
    return doubled;
}

static void *sleep_in_thread(void *unused) {
    for (;;) sleep(100);
    return unused;
}

static void lose_memory(void) {
    for (int round = 0; round < 10; round++) strcpy(malloc(77), "lost");
}

static void give_up(const char *why) {
    if (!strcmp(why, "abort")) abort();
    if (!strcmp(why, "leak")) lose_memory();
    if (!strcmp(why, "wait")) pause();
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, sleep_in_thread, NULL);
    for (int round = 0; round < 200; round++) getppid();
    printf("answer %d\n", twice(21));
    fflush(stdout);
    give_up(argc > 1 ? argv[1] : "");
}
