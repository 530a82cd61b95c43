//! The calls that stay out, each with the error on which programs fall back.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::thread::Reply;
use syscalls::Sysno;

use crate::base::abi::syscall_name;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::syscall::{Class, Syscall};

macro_rules! refused {
    ($($class:ident, $error:ident, $reason:literal: $($name:ident)*;)*) => {
        pub(crate) const SYSCALLS: &[Syscall] = &[$($(
            Syscall::new(Sysno::$name, Class::$class, |task, _| refuse(task, Sysno::$name as u64, $error), |_| ())
                .refused($error, $reason),
        )*)*];
    };
}

refused! {
    Desc, ENOSYS, "its requests would reach the host without passing the LibOS":
        io_uring_setup io_uring_enter io_uring_register;
    File, EPERM, "the manifest alone decides the mounts":
        mount umount2 pivot_root move_mount fsopen fsconfig fsmount fspick
        mount_setattr swapon swapoff quotactl quotactl_fd open_tree_attr;
    File, EPERM, "it would reach a file without regard to the mounts": open_by_handle_at;
    File, ENOSYS, "its events carry the host's fds and pids; inotify works": fanotify_init fanotify_mark;
    System, EPERM, "it needs a privilege on the host":
        init_module finit_module delete_module kexec_load kexec_file_load reboot acct iopl ioperm
        vhangup bpf;
    System, EPERM, "the kernel's log is the host's": syslog;
    System, ENOSYS, "a guest's ruleset would apply to the LibOS's own calls":
        landlock_create_ruleset landlock_add_rule landlock_restrict_self;
    Memory, ENOSYS, "the LibOS must be able to read, patch and replace the guest's pages":
        userfaultfd memfd_secret map_shadow_stack;
    Memory, ENOSYS, "it serves a host's memory manager; madvise and kill do the same for oneself":
        process_madvise process_mrelease;
    Process, ENOSYS, "only 64-bit code runs, without segments of its own": modify_ldt;
    Process, ENOSYS, "only the host kernel's own probes call them": uprobe uretprobe;
    System, ENOSYS, "Linux has removed it or never had it":
        uselib _sysctl create_module get_kernel_syms query_module nfsservctl getpmsg putpmsg
        afs_syscall tuxcall security lookup_dcookie epoll_ctl_old epoll_wait_old vserver
        set_thread_area get_thread_area;
}

#[cold]
#[inline(never)]
pub(crate) fn refuse(task: &Task, number: u64, error: Errno) -> Reply {
    let count = task.registry().board.refused_calls.get(number as usize);
    count.inspect(|count| _ = count.fetch_add(1, Relaxed));
    Err(unsupported(format_args!("system call {}", syscall_name(number)), error)).into()
}
