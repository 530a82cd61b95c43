// Two sockets share a port, and the earlier one listens.
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

int main(void) {
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&name;
    socklen_t size = sizeof name;
    int on = 1, fds[2];
    for (int i = 0; i < 2; i++) {
        fds[i] = socket(AF_INET, SOCK_STREAM, 0);
        if (setsockopt(fds[i], SOL_SOCKET, SO_REUSEADDR, &on, sizeof on)) return 1;
        if (bind(fds[i], address, size) || getsockname(fds[i], address, &size)) return 2;
    }
    if (listen(fds[0], 1)) return 3;

    char line[16];
    FILE *snapshot = fopen("/dev/sedge/snapshot", "r");
    if (!snapshot || !fgets(line, sizeof line, snapshot)) return 4;

    socklen_t int_size = sizeof on;
    if (getsockopt(fds[0], SOL_SOCKET, SO_ACCEPTCONN, &on, &int_size) || !on) return 5;
    if (listen(fds[1], 1) == 0) return 6;
    fputs(line, stdout);
}
