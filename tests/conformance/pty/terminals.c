// Pseudo-terminals: their names, and the sessions that they control.
#include "../proc/proc.h"

#include <sys/ioctl.h>
#include <termios.h>

static int new_master(void) {
    int master = MUST(posix_openpt(O_RDWR | O_NOCTTY));
    MUST(grantpt(master));
    MUST(unlockpt(master));
    return master;
}

static char *line_from(int fd) {
    char *line = calloc(1, 64);
    for (int len = 0; !strchr(line, '\n');) len += MUST(read(fd, line + len, 63 - len));
    return line;
}

CASE(a_pair_carries_lines) {
    int master = new_master(), slave = EXPECT_OK(open(ptsname(master), O_RDWR | O_NOCTTY));
    MUST(write(master, "in\r", 3));
    EXPECT_STR(line_from(slave), "in\n");
    EXPECT_STR(line_from(master), "in\r\n");
    MUST(close(slave));
    char byte;
    EXPECT_ERR(read(master, &byte, 1), EIO);
}

CASE(names) {
    int master = MUST(open("/dev/ptmx", O_RDWR | O_NOCTTY));
    char *name = strdup(ptsname(master));
    EXPECT_ERR(open(name, O_RDWR | O_NOCTTY), EIO);
    MUST(unlockpt(master));
    EXPECT_TRUE(lists("/dev/pts", basename(name)));
    int slave = MUST(open(name, O_RDWR | O_NOCTTY)), peer = MUST(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
    EXPECT_STR(ttyname(slave), name);
    EXPECT_STR(ttyname(peer), name);
    struct stat status;
    EXPECT(chmod(name, 0600), 0);
    MUST(stat(name, &status));
    EXPECT(status.st_mode, S_IFCHR | 0600);
    EXPECT(status.st_uid, getuid());
    EXPECT(IN_CHILD(closefrom(3), EXPECT_OK(open(name, O_RDWR | O_NOCTTY))), 0);
    EXPECT_ERR(open("/dev/pts/1048575", O_RDWR), ENOENT);
}

CASE(controlling_terminal) {
    int master = new_master();
    EXPECT(IN_CHILD({
        struct stat status;
        MUST(setsid());
        EXPECT_ERR(open("/dev/tty", O_RDWR), ENXIO);
        MUST(fstat(MUST(open(ptsname(master), O_RDWR)), &status));
        int tty = EXPECT_OK(open("/dev/tty", O_RDWR));
        EXPECT(tcgetpgrp(tty), getpid());
        EXPECT(tcgetsid(tty), getpid());
        EXPECT(stat_field("/proc/self/stat", 7), status.st_rdev);
        EXPECT(stat_field("/proc/self/stat", 8), getpid());
        MUST(write(tty, "out\n", 4));
        EXPECT_STR(line_from(master), "out\r\n");
    }), 0);
}

CASE(keys_stop_and_interrupt_the_foreground_job) {
    int master = new_master();
    EXPECT(IN_CHILD({
        int status;
        MUST(setsid());
        int tty = MUST(open(ptsname(master), O_RDWR));
        pid_t job = SPAWN(for (;;) pause());
        MUST(setpgid(job, job));
        MUST(tcsetpgrp(tty, job));
        EXPECT(stat_field("/proc/self/stat", 8), job);
        MUST(write(master, "\032", 1));
        MUST(waitpid(job, &status, WUNTRACED));
        EXPECT(WSTOPSIG(status), SIGTSTP);
        MUST(kill(-job, SIGCONT));
        MUST(write(master, "\003", 1));
        EXPECT(wait_status(job), KILLED(SIGINT));
    }), 0);
}

CASE(a_background_reader_stops) {
    int master = new_master();
    EXPECT(IN_CHILD({
        int status;
        MUST(setsid());
        int tty = MUST(open(ptsname(master), O_RDWR));
        pid_t job = SPAWN(MUST(setpgid(0, 0)), line_from(tty));
        MUST(waitpid(job, &status, WUNTRACED));
        EXPECT(WSTOPSIG(status), SIGTTIN);
        MUST(tcsetpgrp(tty, job));
        MUST(kill(job, SIGCONT));
        MUST(write(master, "go\r", 3));
        EXPECT(wait_status(job), 0);
    }), 0);
}

CASE(resize_and_hang_up) {
    int master = new_master(), ready[2];
    MUST(pipe(ready));
    pid_t leader = SPAWN({
        struct winsize size;
        on_signal(SIGWINCH, count_signal, 0);
        MUST(setsid());
        int tty = MUST(open(ptsname(master), O_RDWR));
        MUST(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 11, .ws_col = 77}));
        WAIT_UNTIL(signal_count[SIGWINCH]);
        MUST(ioctl(tty, TIOCGWINSZ, &size));
        EXPECT(size.ws_col, 77);
        MUST(close(master));
        MUST(write(ready[1], "\n", 1));
        for (;;) pause();
    });
    line_from(ready[0]);
    MUST(close(master));
    EXPECT(wait_status(leader), KILLED(SIGHUP));
}
