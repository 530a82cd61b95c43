// A heap profiler in the usual style: preloaded, it wraps malloc, samples on a signal, and matches
// the addresses that it has seen against /proc/self/maps.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>

enum { KEPT = 4096 };

struct addresses {
    atomic_int count;
    uintptr_t at[KEPT];
};

static struct addresses blocks, callers, samples;

static void keep(struct addresses *list, uintptr_t address) {
    int index = atomic_fetch_add(&list->count, 1);
    if (index < KEPT) list->at[index] = address;
}

void *malloc(size_t size) {
    static void *(*real)(size_t);
    if (!real) real = dlsym(RTLD_NEXT, "malloc");
    void *block = real(size);
    keep(&blocks, (uintptr_t)block);
    keep(&callers, (uintptr_t)__builtin_return_address(0));
    return block;
}

int samples_taken(void) { return samples.count; }

static void sample(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    keep(&samples, ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = sample, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
}

// How many of the first `count` addresses lie in a mapping that has `right` and whose name ends in `name`.
static int matching(const struct addresses *list, int count, char right, const char *name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4200], rights[5];
    uintptr_t start, end;
    int found = 0;
    while (fgets(line, sizeof line, maps) && sscanf(line, "%lx-%lx %4s", &start, &end, rights) == 3) {
        size_t len = strcspn(line, "\n"), wanted = strlen(name);
        if (!strchr(rights, right) || strncmp(line + len - wanted, name, wanted)) continue;
        for (int i = 0; i < count; i++) found += list->at[i] >= start && list->at[i] < end;
    }
    fclose(maps);
    return found;
}

static void report(const char *what, const struct addresses *list, char right, const char *name) {
    int count = list->count < KEPT ? list->count : KEPT;
    printf("%s: %s mapped, %s in %s\n", what, matching(list, count, right, "") == count ? "all" : "not all",
           matching(list, count, right, name) ? "some" : "none", name);
}

__attribute__((destructor)) static void stop(void) {
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    report("samples", &samples, 'x', "/workload");
    report("callers", &callers, 'x', "/workload");
    report("blocks", &blocks, 'w', "[heap]");
}
