// The files of /proc that are about no one process.
#include "proc.h"

#include <mntent.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/utsname.h>

CASE(machine) {
    RECORD_STR(value("/proc/cpuinfo", "model name\t"));
    RECORD_STR(value("/proc/meminfo", "MemTotal"));
    EXPECT_TRUE(strstr(read_file("/proc/stat"), "\nbtime "));
    EXPECT_TRUE(strstr(read_file("/proc/vmstat"), "\npgfault "));
    EXPECT_TRUE(strstr(read_file("/proc/filesystems"), "nodev\tproc\n"));
    EXPECT_MEM(read_file("/proc/swaps"), "Filename", 8);
    EXPECT_TRUE(labs(atol(read_file("/proc/uptime")) - now_ns(CLOCK_BOOTTIME) / (1000 * MS)) < 600);
    int last;
    EXPECT(sscanf(read_file("/proc/loadavg"), "%*f %*f %*f %*d/%*d %d", &last), 1);
    EXPECT_TRUE(last > 0 && last < atoi(read_file("/proc/sys/kernel/pid_max")));
}

CASE(settings) {
    struct utsname names;
    MUST(uname(&names));
    EXPECT_STR(read_file("/proc/sys/kernel/hostname"), text_of("%s\n", names.nodename));
    EXPECT_STR(read_file("/proc/sys/kernel/osrelease"), text_of("%s\n", names.release));
    EXPECT_TRUE(strstr(read_file("/proc/version"), names.release));
    RECORD(atol(read_file("/proc/sys/vm/max_map_count")));
    RECORD(atol(read_file("/proc/sys/vm/overcommit_memory")));
    RECORD(atol(read_file("/proc/sys/fs/pipe-max-size")));
    RECORD(access("/proc/sys/fs/dir-notify-enable", R_OK));
    EXPECT_TRUE(atol(read_file("/proc/sys/net/core/somaxconn")) > 0);
    EXPECT_TRUE(lists("/proc/sys/kernel", "pid_max") && lists("/proc/sys/kernel", "ostype"));
    EXPECT_ERR(open("/proc/sys/kernel/missing", O_RDONLY), ENOENT);
}

CASE(boot_id_stays_and_uuid_changes) {
    char *boot = read_file("/proc/sys/kernel/random/boot_id"), *uuid = read_file("/proc/sys/kernel/random/uuid");
    EXPECT(strspn(boot, "0123456789abcdef-"), 36);
    EXPECT(IN_CHILD(EXPECT_STR(read_file("/proc/sys/kernel/random/boot_id"), boot)), 0);
    EXPECT_TRUE(strcmp(uuid, read_file("/proc/sys/kernel/random/uuid")));
}

CASE(mounts) {
    bool has_root = false, has_proc = false;
    FILE *table = setmntent("/proc/mounts", "r");
    for (struct mntent *entry; (entry = getmntent(table));) {
        has_root |= !strcmp(entry->mnt_dir, "/");
        has_proc |= !strcmp(entry->mnt_dir, "/proc") && !strcmp(entry->mnt_type, "proc");
    }
    EXPECT_TRUE(has_root && has_proc);
    struct stat status;
    MUST(stat("/proc", &status));
    char *row = text_of(" %u:%u / /proc ", major(status.st_dev), minor(status.st_dev));
    EXPECT_TRUE(strstr(read_file("/proc/self/mountinfo"), row));
}

CASE(sockets) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int server = MUST(socket(AF_INET, SOCK_STREAM, 0)), local = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    MUST(bind(server, &address, sizeof address));
    MUST(listen(server, 1));
    MUST(getsockname(server, &address, &(socklen_t){sizeof address}));
    char *row = text_of(": 0100007F:%04X 00000000:0000 0A ", ntohs(address.sin_port));
    EXPECT(IN_CHILD(close(server), EXPECT_TRUE(strstr(read_file("/proc/net/tcp"), row))), 0);
    struct stat status;
    MUST(fstat(local, &status));
    EXPECT_TRUE(strstr(read_file("/proc/net/unix"), text_of(" %lu\n", status.st_ino)));
    MUST(bind(local, &(struct sockaddr_un){AF_UNIX, "socket"}, sizeof(struct sockaddr_un)));
    EXPECT_TRUE(strstr(read_file("/proc/net/unix"), text_of(" %lu socket\n", status.st_ino)));
    struct sockaddr_un abstract = {AF_UNIX, ""};
    int other = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    MUST(bind(other, &abstract, sizeof abstract.sun_family));
    MUST(getsockname(other, &abstract, &(socklen_t){sizeof abstract}));
    EXPECT_TRUE(strstr(read_file("/proc/net/unix"), text_of(" @%s\n", abstract.sun_path + 1)));
    EXPECT_TRUE(strstr(read_file("/proc/net/dev"), "lo:"));
}
