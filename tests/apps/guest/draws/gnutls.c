// Takes a snapshot and prints a key. With an argument, it has drawn one before.
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **words) {
    unsigned long key[2];
    if (count > 1 && gnutls_rnd(GNUTLS_RND_KEY, key, sizeof key) != 0) return 1;
    if (read(open("/dev/sedge/snapshot", O_RDONLY), key, sizeof key) <= 0) return 1;
    if (gnutls_rnd(GNUTLS_RND_KEY, key, sizeof key) != 0) return 1;
    printf("%lx%lx\n", key[0], key[1]);
}
