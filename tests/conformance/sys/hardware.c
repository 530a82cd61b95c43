// What runtimes read in /sys.
#include "../proc/proc.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#define CPUS "/sys/devices/system/cpu"

static void record(const char *path) { note("%s: %s", path, access(path, F_OK) ? "missing" : read_file(path)); }

CASE(processors) {
    RECORD(sysconf(_SC_NPROCESSORS_ONLN));
    RECORD(sysconf(_SC_NPROCESSORS_CONF));
    EXPECT_TRUE(lists(CPUS, "cpu0"));
    record(CPUS "/online");
    record(CPUS "/possible");
    record(CPUS "/cpu0/topology/thread_siblings_list");
    record(CPUS "/cpu0/cache/index0/size");
    record(CPUS "/cpu0/../kernel_max");
}

CASE(memory) {
    record("/sys/devices/system/node/online");
    record("/sys/devices/system/node/node0/cpumap");
    record("/sys/devices/system/node/node0/cpu0/topology/core_id");
    RECORD_STR(target(CPUS "/cpu0/node0"));
    record("/sys/kernel/mm/transparent_hugepage/enabled");
    record("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
}

CASE(tree) {
    struct statfs filesystem;
    struct stat status;
    MUST(statfs(CPUS, &filesystem));
    EXPECT(filesystem.f_type, SYSFS_MAGIC);
    MUST(stat(CPUS "/online", &status));
    EXPECT(status.st_mode, S_IFREG | 0444);
    EXPECT(status.st_size, PAGE);
    EXPECT_TRUE(lists("/sys", "devices") && lists("/sys/devices", "system"));
    EXPECT_TRUE(same_file(CPUS "/../../..", "/sys"));
    EXPECT_ERR(open(CPUS "/missing", O_RDONLY), ENOENT);
    EXPECT_ERR(open(CPUS "/online/below", O_RDONLY), ENOTDIR);
    EXPECT_TRUE(open(CPUS "/online", O_WRONLY) < 0);
}
