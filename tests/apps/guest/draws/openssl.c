// Draws and reseeds, takes a snapshot, and prints a key.
#include <fcntl.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    unsigned long key[2];
    if (RAND_priv_bytes((void *)key, sizeof key) != 1 || RAND_poll() != 1) return 1;
    if (RAND_priv_bytes((void *)key, sizeof key) != 1) return 1;
    if (read(open("/dev/sedge/snapshot", O_RDONLY), key, sizeof key) <= 0) return 1;
    if (RAND_priv_bytes((void *)key, sizeof key) != 1) return 1;
    printf("%lx%lx\n", key[0], key[1]);
}
