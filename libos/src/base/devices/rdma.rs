//! InfiniBand, RoCE, iWARP and EFA through libibverbs and librdmacm.
//!
//! The numbers are those of Linux's `include/uapi/rdma`.

use sedge_pal::system::procfs::Names;

use super::class::Flow::{In, Out};
use super::class::Step::{self, Back, Each, Follow, Is16, Is32, Skip};
use super::class::{Class, FdField, Node, Requests, Userspace};

pub(super) const CLASS: Class = Class {
    name: "rdma",
    nodes: &[
        Node { paths: Names("/dev/infiniband/uverbs#"), requests: &[VERBS], fds: VERBS_FDS },
        Node { paths: Names("/dev/infiniband/rdma_cm"), requests: &[], fds: &[MIGRATE_ID] },
    ],
    needed: Names("/dev/infiniband/uverbs#"),
    remedy: "load the adapter's driver, and the modules ib_uverbs and rdma_ucm",
    withheld: Names(""),
    kernel: Names(
        "/sys/class/infiniband/* /sys/class/infiniband_verbs/* /sys/class/misc/rdma_cm \
         /sys/kernel/mm/memory_peers /sys/module/nvidia_peermem",
    ),
    version_file: None,
    netlink: &[(libc::NETLINK_RDMA, "NETLINK_RDMA")],
    locks_memory: true,
    userspace: Userspace {
        libraries: Names(
            "libibverbs.so.1 librdmacm.so.1 libefa.so.1 libhns.so.1 libmana.so.1 libmlx4.so.1 \
             libmlx5.so.1 libnl-3.so.200 libnl-route-3.so.200",
        ),
        plugins: Names("libibverbs/*"),
        files: Names("/etc/libibverbs.d"),
        match_the_kernel: false,
    },
};

/// `RDMA_VERBS_IOCTL`, whose argument is a `struct ib_uverbs_ioctl_hdr`.
const VERBS: Requests = Requests::one(0xc018_1b01);
const ATTRIBUTES: Step = Each { first: 24, count: 6, size: 16 };
/// An attribute's value, or a pointer to one of over 8 bytes.
const DATA: u16 = 8;
const OF_MLX5: Step = Is32(16, 1);
/// In a `struct ib_uverbs_buffer_desc`.
const IS_DMABUF: Step = Is32(0, 0);
const EXTENDED: u32 = 1 << 31;

/// An attribute by the ids of its object, its method and itself. It is the fd, or leads to it.
macro_rules! attribute {
    ($flow:ident $(if $driver:ident)?: $object:literal $method:literal $id:literal) => {
        attribute!($flow $(if $driver)?: $object $method $id, Skip(DATA))
    };
    ($flow:ident $(if $driver:ident)?: $object:literal $method:literal $id:literal, $($step:expr),+) => {
        FdField {
            requests: Some(VERBS),
            flow: $flow,
            steps: &[Is16(2, $object), Is16(4, $method), $($driver,)? ATTRIBUTES, Is16(0, $id), $($step),+],
        }
    };
}

/// A command that is written to the node.
macro_rules! written {
    ($flow:ident: $command:expr, $($step:expr),+) => {
        FdField { requests: None, flow: $flow, steps: &[Is32(0, $command), $($step),+] }
    };
}

/// The same command within `UVERBS_METHOD_INVOKE_WRITE`, whose attribute 0 is the request, 1 the
/// response and 2 the command.
macro_rules! invoked {
    ($flow:ident: $command:expr, $part:literal, $offset:literal) => {
        attribute!($flow: 0 0 2, Is32(DATA, $command), Back, ATTRIBUTES, Is16(0, $part), Follow(DATA), Skip($offset))
    };
}

const MIGRATE_ID: FdField = written!(In: 18, Skip(8 + 12));

#[rustfmt::skip]
const VERBS_FDS: &[FdField] = &[
    written!(Out: 0, Follow(8)),                // GET_CONTEXT
    invoked!(Out: 0, 1, 0),
    written!(Out: 17, Follow(8)),               // CREATE_COMP_CHANNEL
    invoked!(Out: 17, 1, 0),
    written!(In: 18, Skip(8 + 24)),             // CREATE_CQ
    invoked!(In: 18, 0, 24),
    written!(In: EXTENDED | 18, Skip(24 + 16)),
    invoked!(In: EXTENDED | 18, 0, 16),
    written!(In: 37, Skip(8 + 8)),              // OPEN_XRCD
    invoked!(In: 37, 0, 8),

    attribute!(Out: 16 0 0),                    // ASYNC_EVENT_ALLOC_FD_HANDLE
    attribute!(Out: 18 0 0),                    // ALLOC_DMABUF_HANDLE
    attribute!(In: 3 0 3),                      // CREATE_CQ_COMP_CHANNEL
    attribute!(In: 3 0 7),                      // CREATE_CQ_EVENT_FD
    attribute!(In: 3 0 10),                     // CREATE_CQ_BUFFER_FD
    attribute!(In: 4 0 12),                     // CREATE_QP_EVENT_FD
    attribute!(In: 5 0 10),                     // CREATE_SRQ_EVENT_FD
    attribute!(In: 12 0 5),                     // CREATE_WQ_EVENT_FD
    attribute!(In: 7 4 5),                      // REG_DMABUF_MR_FD
    attribute!(In: 7 5 7),                      // REG_MR_FD
    attribute!(In: 3 0 12, Follow(DATA), IS_DMABUF, Skip(4)), // CREATE_CQ_BUF_UMEM
    attribute!(In: 4 0 15, Follow(DATA), IS_DMABUF, Skip(4)), // CREATE_QP_BUF_UMEM
    attribute!(In: 4 0 16, Follow(DATA), IS_DMABUF, Skip(4)), // CREATE_QP_RQ_BUF_UMEM
    attribute!(In: 4 0 17, Follow(DATA), IS_DMABUF, Skip(4)), // CREATE_QP_SQ_BUF_UMEM

    attribute!(Out if OF_MLX5: 0x1004 0x1000 0x1000), // DEVX_ASYNC_CMD_FD_ALLOC_HANDLE
    attribute!(Out if OF_MLX5: 0x1005 0x1000 0x1000), // DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE
    attribute!(In if OF_MLX5: 0x1000 0x1003 0x1000),  // DEVX_SUBSCRIBE_EVENT_FD_HANDLE
    attribute!(In if OF_MLX5: 0x1000 0x1003 0x1003),  // DEVX_SUBSCRIBE_EVENT_FD_NUM
    attribute!(In if OF_MLX5: 0x1001 0x1004 0x1002),  // DEVX_OBJ_QUERY_ASYNC_FD
    attribute!(In if OF_MLX5: 0x1002 0x1000 0x1006),  // DEVX_UMEM_REG_DMABUF_FD
    attribute!(In if OF_MLX5: 3 0 0x1003, Follow(DATA), IS_DMABUF, Skip(4)), // CREATE_CQ_DBR_BUF_UMEM
    attribute!(In if OF_MLX5: 4 0 0x1002, Follow(DATA), IS_DMABUF, Skip(4)), // CREATE_QP_DBR_BUF_UMEM
];
