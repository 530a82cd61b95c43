//! What Docker allows a container that is started without options.

use std::ffi::CStr;

use libc::*;
use rustix::thread::CapabilitySet;

use crate::namespaces::without_namespaces;
use crate::seccomp::Filter;

pub const CAPABILITIES: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// These seem empty.
pub const MASKED: &[&CStr] = &[
    c"/proc/acpi",
    c"/proc/asound",
    c"/proc/interrupts",
    c"/proc/kcore",
    c"/proc/keys",
    c"/proc/latency_stats",
    c"/proc/sched_debug",
    c"/proc/scsi",
    c"/proc/timer_list",
    c"/sys/devices/virtual/powercap",
    c"/sys/firmware",
];

pub const READ_ONLY: &[&CStr] =
    &[c"/proc/bus", c"/proc/fs", c"/proc/irq", c"/proc/sys", c"/proc/sysrq-trigger", c"/sys"];

/// Docker lists the calls that it allows. These are the rest of those that x86-64 Linux has.
#[rustfmt::skip]
const REFUSED: &[&[c_long]] = &[
    // Namespaces and mounts.
    &[SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_mount_setattr, SYS_move_mount],
    &[SYS_open_tree, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_open_by_handle_at],
    // Other processes. `ptrace`, `process_vm_readv` and `process_vm_writev` are allowed.
    &[SYS_kcmp, SYS_pidfd_getfd, SYS_process_madvise],
    // NUMA.
    &[SYS_get_mempolicy, SYS_set_mempolicy, SYS_set_mempolicy_home_node, SYS_mbind],
    &[SYS_migrate_pages, SYS_move_pages],
    // Large parts of the kernel.
    &[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_userfaultfd, SYS_bpf],
    &[SYS_perf_event_open, SYS_fanotify_init, SYS_add_key, SYS_request_key, SYS_keyctl],
    // The machine.
    &[SYS_reboot, SYS_kexec_load, SYS_kexec_file_load, SYS_swapon, SYS_swapoff, SYS_acct],
    &[SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_iopl, SYS_ioperm, SYS_syslog],
    &[SYS_settimeofday, SYS_clock_settime, SYS_sethostname, SYS_setdomainname, SYS_vhangup],
    &[SYS_quotactl, SYS_quotactl_fd],
    // `lsm_get_self_attr`, `lsm_set_self_attr` and `lsm_list_modules`.
    &[459, 460, 461],
    // Obsolete.
    &[SYS_uselib, SYS_ustat, SYS_sysfs, SYS__sysctl, SYS_nfsservctl, SYS_lookup_dcookie],
];

pub fn filter() -> Filter {
    const LINUX32: u32 = 8;
    const QUERY: u32 = u32::MAX;
    let personas = [0, LINUX32, UNAME26 as u32, UNAME26 as u32 | LINUX32, QUERY];
    let families = (0..=45).filter(|&family| ![AF_ALG, AF_VSOCK].contains(&(family as c_int)));
    without_namespaces()
        .refuse(&REFUSED.concat(), EPERM)
        // A filter cannot read its flags, so libc must fall back to `clone`.
        .refuse(&[SYS_clone3], ENOSYS)
        .allow_only(SYS_personality, personas)
        .allow_only(SYS_socket, families)
}
