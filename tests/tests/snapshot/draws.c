// Draws entropy in the ways that its arguments name, and takes a snapshot.
#include "check.h"

#include <sys/random.h>
#include <sys/syscall.h>

static char seed[32];

static void *nothing(void *unused) { return pause(), unused; }

static char *wiped_page(void) {
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(madvise(page, 4096, MADV_WIPEONFORK) == 0);
    return page;
}

int main(int count, char **words) {
#define STEP(name) if (!strcmp(words[at], name))
    for (int at = 1; at < count; at++) {
        STEP("seed") CHECK(getrandom(seed, 32, 0) == 32);
        STEP("other-seed") CHECK(getentropy(seed, 32) == 0);
        STEP("device") CHECK(read(open("/dev/urandom", O_RDONLY), seed, 32) == 32);
        STEP("buffered") CHECK(fgetc(fopen("/dev/random", "r")) != EOF);
        STEP("short") CHECK(getrandom(seed, 16, 0) == 16 && read(open("/dev/urandom", O_RDONLY), seed, 8) == 8);
        STEP("hash") CHECK(getrandom(seed, 32, GRND_NONBLOCK) == 32);
        STEP("watch") wiped_page();
        STEP("wiped") {
            char *page = wiped_page();
            for (int turn = 0; turn < 2; turn++) CHECK(syscall(SYS_getrandom, page, 32, 0) == 32 && getentropy(page, 32) == 0);
        }
        STEP("reseeds") CHECK(write(open("/dev/sedge/reseeds", O_WRONLY), "1", 1) == 1);
        STEP("thread") CHECK(pthread_create(&(pthread_t){0}, NULL, nothing, NULL) == 0);
        STEP("fork") {
            int status;
            if (fork() == 0) continue;
            // The parent forgets, so that only the child can be in the way.
            CHECK(write(open("/dev/sedge/reseeds", O_WRONLY), "1", 1) == 1 && wait(&status) > 0);
            return WEXITSTATUS(status);
        }
        STEP("exec") CHECK(execv(words[0], (words[at] = words[0], words + at)) == 0);
        STEP("wait") return puts("started") < 0 || fflush(stdout) || getchar() != 'x' || puts("went on") < 0;
    }
    snapshot();
}
