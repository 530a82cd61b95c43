// What a pool of worker processes shares: semaphores, mutexes and temporary files.
#include "streams.h"

#include <semaphore.h>

static sem_t *nameless_semaphore(unsigned value) {
    char name[64];
    snprintf(name, sizeof name, "/conformance-%d-%ld", getpid(), now_ns(CLOCK_MONOTONIC));
    sem_t *semaphore = sem_open(name, O_CREAT | O_EXCL, 0600, value);
    ASSERT(semaphore != SEM_FAILED);
    MUST(sem_unlink(name));
    return semaphore;
}

CASE(workers_take_jobs_under_named_semaphores) {
    sem_t *guard = nameless_semaphore(1), *done = nameless_semaphore(0);
    struct pipe jobs = new_pipe(0);
    int *results = map_shared(PAGE);
    for (int i = 0; i < 2; i++) {
        SPAWN({
            MUST(close(jobs.w));
            for (int job;;) {
                MUST(sem_wait(guard));
                ssize_t len = read(jobs.r, &job, sizeof job);
                MUST(sem_post(guard));
                if (len != sizeof job) break;
                results[job + 3] = abs(job);
                MUST(sem_post(done));
            }
        });
    }
    for (int job = -3; job < 0; job++) MUST(write(jobs.w, &job, sizeof job));
    for (int i = 0; i < 3; i++) MUST(sem_wait(done));
    for (int i = 0; i < 3; i++) EXPECT(results[i], 3 - i);
    MUST(close(jobs.w));
    for (int i = 0; i < 2; i++) EXPECT(wait_status(-1), 0);
}

CASE(a_shared_mutex_guards_a_counter) {
    struct {
        pthread_mutex_t mutex;
        volatile int counter;
    } *shared = map_shared(PAGE);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&shared->mutex, &attributes);
    for (int i = 0; i < 4; i++) {
        SPAWN(for (int j = 0; j < 500; j++) {
            pthread_mutex_lock(&shared->mutex);
            int seen = shared->counter;
            if (j % 100 == 0) usleep(100);
            shared->counter = seen + 1;
            pthread_mutex_unlock(&shared->mutex);
        });
    }
    for (int i = 0; i < 4; i++) EXPECT(wait_status(-1), 0);
    EXPECT(shared->counter, 2000);
}

HELPER(build) {
    write_file("out", "built");
    return 0;
}

CASE(a_childs_output_shows_in_temporary_directories) {
    char directories[][32] = {"/tmp/output-XXXXXX", "/dev/shm/output-XXXXXX"};
    for (size_t i = 0; i < COUNT(directories); i++) {
        ASSERT(mkdtemp(directories[i]));
        MUST(chdir(directories[i]));
        EXPECT(run_helper("build"), 0);
        EXPECT_STR(read_file("out"), "built");
        MUST(unlink("out"));
        EXPECT(rmdir(directories[i]), 0);
    }
}
