// MSG_WAITALL in a process whose other threads take the signals that woke the reader.
#include "sockets.h"

static void *take_signals(void *unused) {
    for (;;) sched_yield();
    return unused;
}

CASE(signals_that_another_thread_takes_do_not_cut_it_short) {
    enum { PIECES = 16, ROUNDS = 200 };
    struct pair pair = unix_pair(SOCK_STREAM);
    char received[PIECES];
    pid_t reader = getpid();
    pid_t writer = SPAWN(for (int i = 0; i < PIECES * ROUNDS; i++) {
        MUST(write(pair.a, "x", 1));
        usleep(1);
        MUST(kill(reader, SIGWINCH));
    });
    for (int i = 0; i < 2; i++) start_thread(take_signals, NULL);
    for (int i = 0; i < ROUNDS; i++) EXPECT(recv(pair.b, received, PIECES, MSG_WAITALL), PIECES);
    EXPECT(wait_status(writer), 0);
}

CASE(the_end_of_the_stream_cuts_it_short) {
    struct pair pair = unix_pair(SOCK_STREAM);
    char received[8];
    start_thread(take_signals, NULL);
    MUST(write(pair.a, "abc", 3));
    EXPECT(recv(pair.b, received, sizeof received, MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT), 3);
    MUST(shutdown(pair.a, SHUT_WR));
    EXPECT(recv(pair.b, received, sizeof received, MSG_WAITALL), 3);
}
