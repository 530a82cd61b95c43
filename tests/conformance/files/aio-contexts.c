// An AIO context belongs to an address space, and its id is the address of a mapping.
#include "harness.h"
#include <linux/aio_abi.h>

static aio_context_t context;
static struct iocb request;

static void set_up(void) {
    NEEDS(SYS(io_setup, 1, &context) == 0);
    request = (struct iocb){.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = open_with("f", ""),
                            .aio_buf = (uintptr_t) "text", .aio_nbytes = 4};
}

static long submit(aio_context_t id) { return SYS(io_submit, id, 1, &(struct iocb *){&request}); }

static void expect_event(void) {
    struct io_event event;
    EXPECT(SYS(io_getevents, context, 1, 1, &event, &(struct timespec){5}), 1);
    EXPECT(event.obj, &request);
    EXPECT(event.res, 4);
}

static int submit_in_child(void *unused) { return submit(context) != 1 || unused; }

CASE(a_child_has_it_only_if_it_shares_the_memory) {
    set_up();
    EXPECT(IN_CHILD(EXPECT_ERR(submit(context), EINVAL)), EXITED(0));
    char *stack = (char *)map_private(16 * PAGE) + 16 * PAGE;
    EXPECT(wait_status(MUST(clone(submit_in_child, stack, CLONE_VM | SIGCHLD, NULL))), EXITED(0));
    expect_event();
}

static size_t size_of_mapping(uintptr_t address) {
    char start[32];
    sprintf(start, "\n%lx-", address);
    char *line = strstr(read_file("/proc/self/maps"), start);
    ASSERT(line);
    return strtoul(line + strlen(start), NULL, 16) - address;
}

CASE(its_id_follows_its_mapping) {
    set_up();
    aio_context_t old = context;
    size_t len = size_of_mapping(old);
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    EXPECT_ERR(SYS(mremap, old, len, len + PAGE, MREMAP_MAYMOVE), EFAULT);
    context = EXPECT_OK(SYS(mremap, old, len, len, flags, map_private(len)));
    EXPECT_ERR(submit(old), EINVAL);
    EXPECT(submit(context), 1);
    expect_event();
    MUST(SYS(mprotect, context, len, PROT_NONE));
    EXPECT_ERR(submit(context), EINVAL);
    MUST(SYS(mprotect, context, len, PROT_READ));
    EXPECT(SYS(io_destroy, context), 0);
    EXPECT_ERR(SYS(msync, context, PAGE, MS_ASYNC), ENOMEM);
}
