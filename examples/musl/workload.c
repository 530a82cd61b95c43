#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;
static volatile sig_atomic_t caught;

static void *count(void *unused) {
    for (int i = 0; i < 100000; i++) {
        pthread_mutex_lock(&lock);
        total++;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void note(int number) { caught = number; }

int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        if (pthread_create(&threads[i], NULL, count, NULL)) errx(1, "pthread_create failed");
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("threads counted to %ld\n", total);

    signal(SIGUSR1, note);
    raise(SIGUSR1);
    printf("caught signal %d\n", caught);

    FILE *file = tmpfile();
    if (!file || ftruncate(fileno(file), 4096)) err(1, "tmpfile");
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    if (page == MAP_FAILED) err(1, "mmap");
    pid_t child = fork();
    if (child == 0) {
        sprintf(page, "hello through a mapped file");
        _exit(7);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child) err(1, "fork");
    printf("the child exited with %d and said: %s\n", WEXITSTATUS(status), page);
}
