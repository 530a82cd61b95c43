// eventfd counters.
#include "streams.h"

#include <sys/eventfd.h>

static long take_count(int fd) {
    eventfd_t value;
    return eventfd_read(fd, &value) ? -1 : (long)value;
}

CASE(creation) {
    EXPECT(SYS(eventfd, UINT_MAX), 3);
    EXPECT(fcntl(3, F_GETFL), O_RDWR);
    EXPECT(fcntl(3, F_GETFD), 0);
    EXPECT(take_count(3), UINT_MAX);
    EXPECT(SYS(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK), 4);
    EXPECT(fcntl(4, F_GETFL), O_RDWR | O_NONBLOCK);
    EXPECT(fcntl(4, F_GETFD), FD_CLOEXEC);
    EXPECT_ERR(SYS(eventfd2, 0, 2), EINVAL);
    char link[64] = "";
    MUST(readlink("/proc/self/fd/3", link, sizeof link - 1));
    EXPECT_STR(link, "anon_inode:[eventfd]");
}

CASE(writes_add_and_a_read_resets) {
    int fd = MUST(eventfd(0, EFD_NONBLOCK));
    EXPECT(ready(fd), POLLOUT);
    EXPECT(eventfd_write(fd, 0), 0);
    EXPECT_ERR(take_count(fd), EAGAIN);
    MUST(eventfd_write(fd, 2));
    MUST(eventfd_write(fd, 3));
    EXPECT(ready(fd), POLLIN | POLLOUT);
    EXPECT(take_count(fd), 5);
    EXPECT(ready(fd), POLLOUT);
}

CASE(a_semaphore_gives_one_at_a_time) {
    int fd = MUST(eventfd(2, EFD_SEMAPHORE | EFD_NONBLOCK));
    EXPECT(take_count(fd), 1);
    EXPECT(take_count(fd), 1);
    EXPECT_ERR(take_count(fd), EAGAIN);
}

CASE(sizes_and_bad_values) {
    int fd = MUST(eventfd(1, 0));
    uint64_t words[2] = {0};
    EXPECT_ERR(read(fd, words, 7), EINVAL);
    EXPECT_ERR(write(fd, words, 7), EINVAL);
    EXPECT_ERR(eventfd_write(fd, UINT64_MAX), EINVAL);
    EXPECT_ERR(SYS(write, fd, bad_pointer(), 8), EFAULT);
    EXPECT_ERR(pread(fd, words, 8, 0), ESPIPE);
    EXPECT(read(fd, words, sizeof words), 8);
    EXPECT(words[0], 1);
}

CASE(a_full_counter_blocks_writers) {
    int fd = MUST(eventfd(0, EFD_NONBLOCK));
    MUST(eventfd_write(fd, UINT64_MAX - 1));
    EXPECT(ready(fd), POLLIN);
    EXPECT_ERR(eventfd_write(fd, 1), EAGAIN);
    set_nonblocking(fd, false);
    pid_t child = SPAWN(sleep_ms(20); ASSERT(take_count(fd) == -2));
    EXPECT(eventfd_write(fd, 7), 0);
    EXPECT(wait_status(child), 0);
    EXPECT(take_count(fd), 7);
}

CASE(a_forked_child_shares_the_counter) {
    int fd = MUST(eventfd(2, 0));
    EXPECT(IN_CHILD(MUST(eventfd_write(fd, 40))), 0);
    EXPECT(take_count(fd), 42);
    SPAWN(sleep_ms(20); MUST(eventfd_write(fd, 1)));
    EXPECT(take_count(fd), 1);
}

CASE(a_handler_interrupts_a_read) {
    struct pest *pest = start_interrupts(0);
    EXPECT_ERR(take_count(MUST(eventfd(0, 0))), EINTR);
    stop_pest(pest);
}
