// A process with a changed root, in which a socket listens that belongs to another user.
#include "check.h"

#include <sys/un.h>

int main(void) {
    struct sockaddr_un address = {AF_UNIX, "/socket"};
    struct stat status;
    int device = open("/dev/sedge/snapshot", O_RDONLY), listener = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(mkdir("/tmp/jail", 0755) + mkdir("/tmp/jail/inner", 0755) + chroot("/tmp/jail") + chdir("/inner") == 0);
    CHECK(bind(listener, (void *)&address, sizeof address) + listen(listener, 1) + chown("/socket", 7, 7) == 0);
    char answer;
    CHECK(read(device, &answer, 1) == 1);
    if (answer != 'r') return 0;
    CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
    CHECK(stat("../../socket", &status) == 0);
    printf("%s %d\n", getcwd(NULL, 0), status.st_uid);
}
