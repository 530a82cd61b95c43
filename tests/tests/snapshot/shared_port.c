// Two sockets share a port, and the earlier one listens.
#include "check.h"
#include <netinet/in.h>

int main(void) {
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&name;
    socklen_t size = sizeof name;
    int on = 1, fds[2];
    for (int i = 0; i < 2; i++) {
        fds[i] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(setsockopt(fds[i], SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
        CHECK(bind(fds[i], address, size) == 0 && getsockname(fds[i], address, &size) == 0);
    }
    CHECK(listen(fds[0], 1) == 0);

    snapshot();

    socklen_t int_size = sizeof on;
    CHECK(getsockopt(fds[0], SOL_SOCKET, SO_ACCEPTCONN, &on, &int_size) == 0 && on);
    CHECK(listen(fds[1], 1) == -1);
}
