// Seeded random calls by several users on a small tree. Each result is only compared.
#include "owners.h"

static const char *const PATHS[] = {"a", "b", "c", "a/a", "a/b", "b/a", "b/b", "a/a/a", "a/a/b", "a/../c", "b/a/"};
static const uid_t IDS[] = {0, ALICE, BOB, STAFF};
static unsigned seed;
// What the owner of each file is left, for a mount on which the host's user is bound by the modes.
static mode_t least;

static unsigned below(unsigned limit) { return rand_r(&seed) % limit; }

static mode_t some_mode(void) {
    mode_t mode = below(01000);
    mode |= below(01000);
    return mode | least | (below(3) ? 0 : below(8) << 9);
}

static long closed(int fd) { return fd == -1 ? -1 : close(fd); }

static long attempt(unsigned call, bool is_root, const char *path, const char *other, mode_t mode) {
    struct stat status = {0};
    lstat(path, &status);
    int flags = (int[]){O_RDONLY, O_WRONLY, O_RDWR, O_WRONLY | O_TRUNC}[below(4)] | O_NONBLOCK;
    uid_t user = below(3) ? IDS[below(3)] : -1u, group = below(3) ? IDS[below(4)] : -1u;
    // The host's fs.protected_* settings bind a real root too.
    if (is_root && S_ISLNK(status.st_mode)) return lchown(path, user, group);
    switch (call) {
    case 0: return closed(open(path, flags | O_CREAT | (is_root ? O_EXCL : 0), mode));
    case 1: case 2: return mkdir(path, mode);
    case 3: return mkfifo(path, mode);
    case 4: return symlink(other, path);
    case 5: return link(other, path);
    case 6: return unlink(path);
    case 7: return rmdir(path);
    case 8: return rename(other, path);
    case 9: return renameat2(AT_FDCWD, other, AT_FDCWD, path, below(2) ? RENAME_EXCHANGE : RENAME_NOREPLACE);
    case 10: case 11: return chmod(path, mode);
    case 12: case 13: return lchown(path, user, group);
    case 14: return closed(open(path, flags));
    case 15: return truncate(path, 1);
    case 16: return utimensat(AT_FDCWD, path, below(2) ? NULL : (struct timespec[2]){0}, 0);
    default: return faccessat(AT_FDCWD, path, below(8), AT_EACCESS);
    }
}

static void run(void) {
    umask(0);
    MUST(setgroups(1, &(gid_t){STAFF}) + chmod(".", 0777));
    for (int round = 0; round < 20; round++) {
        char *top = format("%d", round);
        MUST(mkdir(top, 0777) + chdir(top));
        for (int step = 0; step < 100; step++) {
            uid_t user = IDS[below(3)];
            unsigned call = step < 8 ? below(3) : below(18);
            const char *path = PATHS[below(COUNT(PATHS))], *other = PATHS[below(COUNT(PATHS))];
            mode_t mode = some_mode();
            // A link that led out of the tree would find another on each side.
            if (call == 4) other = "a";
            SYS(setfsgid, user), SYS(setfsuid, user);
            int error = attempt(call, user == 0, path, other, mode) ? errno : 0;
            SYS(setfsuid, 0), SYS(setfsgid, 0);
            struct stat status = {0};
            lstat(path, &status);
            note("%d: %d %s %s %o = %s, %s", user, call, path, other, mode, error ? strerrorname_np(error) : "0", shown(status));
        }
        MUST(chdir(".."));
    }
}

CASE(in_the_working_directory) {
    seed = 1, least = 0700;
    run();
}

CASE(in_tmp) {
    seed = 2;
    in_tmp(run);
}
