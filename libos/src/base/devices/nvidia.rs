//! NVIDIA's GPUs, for CUDA and NVML.
//!
//! The numbers are those of the headers of NVIDIA's open kernel modules, up to release 595. The fd in
//! `NV_ESC_ALLOC_OS_EVENT` is not among them: the driver uses it only as a name.

use sedge_pal::system::procfs::Names;

use super::class::Flow::{In, InOrOut};
use super::class::Step::{Follow, Is32, Skip, Version};
use super::class::{Class, FdField, Node, Requests, Userspace};

pub(super) const CLASS: Class = Class {
    name: "nvidia",
    nodes: &[
        Node {
            paths: Names("/dev/nvidiactl /dev/nvidia#"),
            requests: &[Requests { value: FRONTEND, mask: 0xff00 }],
            fds: FRONTEND_FDS,
        },
        Node {
            paths: Names("/dev/nvidia-uvm /dev/nvidia-uvm-tools"),
            // UVM numbers its requests from 1, but for those that start and end it, and 2047.
            requests: &[
                Requests { value: 0, mask: !0xff },
                Requests { value: 0x3000_0000, mask: !3 },
                Requests::one(2047),
            ],
            fds: UVM_FDS,
        },
        // An fd on one of these is a right to a MIG instance or an IMEX channel.
        Node {
            paths: Names("/dev/nvidia-caps/nvidia-cap# /dev/nvidia-caps-imex-channels/channel#"),
            requests: &[],
            fds: &[],
        },
    ],
    needed: Names("/dev/nvidiactl /dev/nvidia# /dev/nvidia-uvm"),
    remedy: "install NVIDIA's driver, and make its nodes with `nvidia-smi` and `nvidia-modprobe -u -c 0`",
    withheld: Names("/dev/nvidia-caps/nvidia-cap0 /dev/nvidia-caps/nvidia-cap1"),
    kernel: Names(
        "/proc/driver/nvidia /proc/driver/nvidia-caps /sys/bus/pci/drivers/nvidia/# \
         /sys/devices/system/memory/block_size_bytes /sys/module/nvidia /sys/module/nvidia_uvm",
    ),
    version_file: Some("/sys/module/nvidia/version"),
    netlink: &[],
    locks_memory: false,
    userspace: Userspace {
        libraries: Names(
            "libcuda.so.1 libcuda.so* libcudadebugger.so* libnvcuvid.so* libnvidia-allocator.so* \
             libnvidia-cfg.so* libnvidia-encode.so* libnvidia-gpucomp.so* libnvidia-ml.so* \
             libnvidia-nvvm* libnvidia-opencl.so* libnvidia-opticalflow.so* libnvidia-pkcs11* \
             libnvidia-ptxjitcompiler.so*",
        ),
        plugins: Names(""),
        files: Names("/usr/bin/nvidia-smi"),
        match_the_kernel: true,
    },
};

const FRONTEND: u32 = (b'F' as u32) << 8;

/// A request by its number, whatever size this release gives its argument.
macro_rules! escape {
    ($flow:ident: $number:literal, $($step:expr),+) => {
        FdField {
            requests: Some(Requests { value: FRONTEND | $number, mask: 0xffff }),
            flow: $flow,
            steps: &[$($step),+],
        }
    };
}

/// A command of `NV_ESC_RM_CONTROL`.
macro_rules! control {
    ($command:literal, $offset:literal) => {
        escape!(In: 0x2a, Is32(8, $command), Follow(16), Skip($offset))
    };
}

/// A class of `NV_ESC_RM_ALLOC` whose parameters begin with a capability.
macro_rules! capability {
    ($class:literal) => {
        escape!(In: 0x2b, Is32(12, $class), Follow(16))
    };
}

macro_rules! uvm {
    ($number:literal, $($step:expr),+) => {
        FdField { requests: Some(Requests::one($number)), flow: In, steps: &[$($step),+] }
    };
}

#[rustfmt::skip]
const FRONTEND_FDS: &[FdField] = &[
    escape!(In: 0x27, Skip(48)),     // RM_ALLOC_MEMORY
    escape!(In: 0x4e, Skip(48)),     // RM_MAP_MEMORY
    escape!(In: 0xc9, Skip(0)),      // REGISTER_FD
    escape!(InOrOut: 0xd9, Skip(0)), // EXPORT_TO_DMABUF_FD
    control!(0xd08, 0),              // CLIENT_SUBSCRIBE_TO_IMEX_CHANNEL
    control!(0x3d05, 16),            // OS_UNIX_EXPORT_OBJECT_TO_FD
    control!(0x3d06, 0),             // OS_UNIX_IMPORT_OBJECT_FROM_FD
    control!(0x3d08, 0),             // OS_UNIX_GET_EXPORT_OBJECT_INFO
    control!(0x3d0a, 72),            // OS_UNIX_CREATE_EXPORT_OBJECT_FD
    control!(0x3d0b, 0),             // OS_UNIX_EXPORT_OBJECTS_TO_FD
    control!(0x3d0c, 0),             // OS_UNIX_IMPORT_OBJECTS_FROM_FD
    control!(0xe0_0101, 1040),       // NV00E0_CTRL_CMD_EXPORT_MEM
    control!(0xfd_0104, 8),          // NV00FD_CTRL_CMD_ATTACH_GPU
    capability!(0xc637),             // AMPERE_SMC_PARTITION_REF
    capability!(0xc638),             // AMPERE_SMC_EXEC_PARTITION_REF
    capability!(0xc640),             // AMPERE_SMC_MONITOR_SESSION
];

#[rustfmt::skip]
const UVM_FDS: &[FdField] = &[
    uvm!(25, Skip(16)), // REGISTER_GPU_VASPACE
    uvm!(27, Skip(16)), // REGISTER_CHANNEL
    uvm!(37, Skip(24)), // REGISTER_GPU
    uvm!(56, Skip(44)), // TOOLS_INIT_EVENT_TRACKER
    uvm!(75, Skip(0)),  // MM_INITIALIZE
    uvm!(76, Skip(44)), // TOOLS_INIT_EVENT_TRACKER_V2
    uvm!(78, Skip(40)), // ALLOC_DEVICE_P2P
    // MAP_EXTERNAL_ALLOCATION, with room for 32 GPUs and then for 256.
    uvm!(33, Version((0, 0), (550, 54)), Skip(1184)),
    uvm!(33, Version((550, 54), (u16::MAX, 0)), Skip(9248)),
];
