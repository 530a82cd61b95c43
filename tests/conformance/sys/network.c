// The interfaces in /sys/class/net, and their settings in /proc/sys/net.
#include "harness.h"

#include <dirent.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

static char *attribute(const char *interface, const char *name) {
    char *path;
    MUST(asprintf(&path, "/sys/class/net/%s/%s", interface, name));
    return read_file(path);
}

CASE(loopback_is_described) {
    const char *names[] = {"addr_len", "address", "broadcast", "carrier",   "dormant", "flags", "ifalias",
                           "ifindex",  "iflink",  "mtu",       "operstate", "tx_queue_len", "type"};
    for (size_t i = 0; i < COUNT(names); i++) note("%s: %s", names[i], attribute("lo", names[i]));
    EXPECT_STR(attribute("lo", "type"), "772\n");
    EXPECT_STR(realpath("/sys/class/net/lo", NULL), "/sys/devices/virtual/net/lo");
    EXPECT_ERR(read(MUST(open("/sys/class/net/lo/speed", O_RDONLY)), &(char){0}, 1), EINVAL);
    EXPECT_ERR(access("/sys/class/net/no-such", F_OK), ENOENT);
    RECORD_STR(read_file("/proc/sys/net/ipv4/conf/lo/forwarding"));
    RECORD_STR(read_file("/proc/sys/net/ipv4/conf/default/rp_filter"));
    RECORD_STR(read_file("/proc/sys/net/ipv4/tcp_sack"));
}

CASE(every_interface_is_listed) {
    for (struct if_nameindex *it = if_nameindex(); it->if_index; it++)
        ASSERT(atoi(attribute(it->if_name, "ifindex")) == (int)it->if_index);
    DIR *directory = opendir("/sys/class/net");
    int links = 0;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_type == DT_LNK) links++, ASSERT(if_nametoindex(entry->d_name));
    EXPECT_TRUE(links > 0);
}

CASE(the_counters_count) {
    long before = atol(attribute("lo", "statistics/tx_bytes"));
    int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    struct { sa_family_t family; char port[2], host[4], rest[8]; } own = {AF_INET, {}, {127, 0, 0, 1}};
    MUST(bind(fd, (void *)&own, sizeof own));
    MUST(getsockname(fd, (void *)&own, &(socklen_t){sizeof own}));
    MUST(sendto(fd, map_private(PAGE), 1000, 0, (void *)&own, sizeof own));
    EXPECT_TRUE(atol(attribute("lo", "statistics/tx_bytes")) >= before + 1000);
}

CASE(ethtool_tells_of_the_link_and_of_time_stamps) {
    int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    struct ethtool_value link = {ETHTOOL_GLINK};
    struct ethtool_ts_info stamps = {ETHTOOL_GET_TS_INFO};
    EXPECT(ioctl(fd, SIOCETHTOOL, &(struct ifreq){.ifr_name = "lo", .ifr_data = (void *)&link}), 0);
    EXPECT(link.data, 1);
    EXPECT(ioctl(fd, SIOCETHTOOL, &(struct ifreq){.ifr_name = "lo", .ifr_data = (void *)&stamps}), 0);
    RECORD(stamps.so_timestamping);
    EXPECT(stamps.phc_index, -1);
    EXPECT_ERR(ioctl(fd, SIOCETHTOOL, &(struct ifreq){.ifr_name = "no-such", .ifr_data = (void *)&link}), ENODEV);
}
