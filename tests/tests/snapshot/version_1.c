// The program in version-1.snap. It runs from a tmpfs, so that the snapshot needs no host file.
#include "check.h"

#include <sys/msg.h>
#include <sys/shm.h>

static void note(int signal) { CHECK(signal == SIGUSR1 && write(1, "all is well\n", 12) == 12); }

int main(int count, char **words) {
    char text[4096];
    if (count == 1) {
        int copy = open("/old", O_WRONLY | O_CREAT, 0700);
        for (ssize_t len; (len = read(3, text, sizeof text)) > 0;) CHECK(write(copy, text, len) == len);
        CHECK(close(copy) == 0 && close(3) == 0 && execl("/old", *words, "again", NULL) == 0);
    }
    // Its patched call sites and its vDSO lead into whichever Sedge restores it.
    for (int i = 0; i < 200; i++) CHECK(getppid() == 0);
    int ends[2], status, queue = msgget(1, IPC_CREAT | 0600);
    char *shared = shmat(shmget(2, 4096, IPC_CREAT | 0600), NULL, 0);
    CHECK(pipe(ends) == 0 && msgsnd(queue, (long[]){1, 42}, 8, 0) == 0 && signal(SIGUSR1, note) != SIG_ERR);
    pid_t child = fork();
    if (child == 0) _exit(read(ends[0], shared, 1));
    int64_t before = now();
    snapshot();
    long message[2];
    CHECK(now() >= before && getppid() == 0 && write(ends[1], "x", 1) == 1);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 1 && *shared == 'x');
    CHECK(msgrcv(msgget(1, 0), message, 8, 0, 0) == 8 && message[1] == 42 && shmget(2, 0, 0) >= 0);
    return raise(SIGUSR1);
}
