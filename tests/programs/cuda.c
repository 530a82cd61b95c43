// Uses the first GPU through CUDA's driver API. It needs libcuda when it runs, and no toolkit.
// Usage: cuda           prints what a kernel computes in each kind of memory, here and in a child
//        cuda launch    prints the nanoseconds that a launch takes
#define _GNU_SOURCE
#include <dlfcn.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 256, COUNT = THREADS * 4096, LAUNCHES = 100000, ATTACH_GLOBAL = 1 };
static const size_t BYTES = COUNT * sizeof(uint32_t);

// values[i] = values[i] * 3 + i
static const char PTX[] = ".version 6.0\n.target sm_50\n.address_size 64\n"
                          ".visible .entry step(.param .u64 values) {\n"
                          "  .reg .u32 block, width, lane, index, value;\n"
                          "  .reg .u64 place;\n"
                          "  mov.u32 block, %ctaid.x;\n"
                          "  mov.u32 width, %ntid.x;\n"
                          "  mov.u32 lane, %tid.x;\n"
                          "  mad.lo.u32 index, block, width, lane;\n"
                          "  ld.param.u64 place, [values];\n"
                          "  mad.wide.u32 place, index, 4, place;\n"
                          "  ld.u32 value, [place];\n"
                          "  mad.lo.u32 value, value, 3, index;\n"
                          "  st.u32 [place], value;\n"
                          "  ret;\n"
                          "}\n";

static void *library, *kernel;

static void *symbol(const char *name) {
    void *found = library ? dlsym(library, name) : NULL;
    if (!found) exit((fprintf(stderr, "libcuda.so.1 has no %s, or is missing\n", name), 1));
    return found;
}

static void check(const char *name, int error) {
    if (error) exit((fprintf(stderr, "%s: CUDA error %d\n", name, error), 1));
}

// Every argument is an integer or a pointer, so one prototype serves all. Sizes must be size_t.
typedef int Function(uintptr_t, ...);
#define CU(name, first, ...) ({                                  \
    static Function *function;                                   \
    if (!function) function = (Function *)symbol(#name);         \
    check(#name, function((uintptr_t)(first), ##__VA_ARGS__)); })

static void launch(void *values, unsigned blocks) {
    CU(cuLaunchKernel, kernel, blocks, 1, 1, THREADS, 1, 1, 0, NULL, (void *[]){&values}, NULL);
}

// The kernel works on `device`, which is `host` itself or gets a copy of it.
static void compute(const char *kind, uint32_t *host, void *device) {
    for (uint32_t index = 0; index < COUNT; index++) host[index] = index ^ 0x5edce;
    if (device != host) CU(cuMemcpyHtoD_v2, device, host, BYTES);
    launch(device, COUNT / THREADS);
    CU(cuCtxSynchronize, 0);
    if (device != host) CU(cuMemcpyDtoH_v2, host, device, BYTES);
    int wrong = 0;
    for (uint32_t index = 0; index < COUNT; index++) wrong += host[index] != (index ^ 0x5edce) * 3 + index;
    printf("%s: %d wrong\n", kind, wrong);
}

static double launches(void *device) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int turn = 0; turn < LAUNCHES; turn++) launch(device, 1);
    CU(cuCtxSynchronize, 0);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / LAUNCHES;
}

int main(int argc, char **argv) {
    int gpu, status;
    void *context, *module, *device, *pinned, *managed;
    setlinebuf(stdout);
    library = dlopen("libcuda.so.1", RTLD_NOW);
    CU(cuInit, 0);
    CU(cuDeviceGet, &gpu, 0);
    CU(cuDevicePrimaryCtxRetain, &context, gpu);
    CU(cuCtxSetCurrent, context);
    CU(cuModuleLoadData, &module, PTX);
    CU(cuModuleGetFunction, &kernel, module, "step");
    CU(cuMemAlloc_v2, &device, BYTES);
    if (argc > 1 && !strcmp(argv[1], "launch")) {
        launches(device);
        return printf("%f\n", launches(device)) < 0;
    }
    CU(cuMemAllocHost_v2, &pinned, BYTES);
    CU(cuMemAllocManaged, &managed, BYTES, ATTACH_GLOBAL);
    compute("device", malloc(BYTES), device);
    compute("pinned", pinned, pinned);
    compute("managed", managed, managed);
    if (argc > 1) return 0;

    pid_t child;
    if (posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){argv[0], "child", NULL}, environ)) return 1;
    if (waitpid(child, &status, 0) != child || status) return 1;
    compute("pinned, after the child", pinned, pinned);
    compute("managed, after the child", managed, managed);
}
