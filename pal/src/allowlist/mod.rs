//! All that this crate asks of the host kernel. The seccomp filter is made from these declarations.
//!
//! A host call takes a `Call` and an `ioctl` takes a `Request`, which only this module can make. A
//! declaration that nothing uses is dead code, so the list holds no more than is needed.

pub(crate) mod ioctl;

pub use ioctl::requests;

/// A host call that has been declared.
#[derive(Clone, Copy)]
pub(crate) struct Call(i64);

impl Call {
    /// For assembly, as in `const SYS_exit.number()`.
    #[inline(always)]
    pub(crate) const fn number(self) -> i64 {
        self.0
    }
}

macro_rules! calls {
    (@number $name:ident) => { libc::$name };
    (@number $name:ident = $number:literal) => { $number };
    ($($name:ident $(= $number:literal)?)*) => {
        $(
            #[allow(non_upper_case_globals)]
            pub(crate) const $name: Call = Call(calls!(@number $name $(= $number)?));
        )*

        /// The numbers of the host calls.
        pub const CALLS: &[i64] = &[libc::SYS_ioctl, $(calls!(@number $name $(= $number)?)),*];
    };
}

// A call that `libc` lacks comes with its number. `ioctl` is reached through `Request::call` alone.
calls! {
    SYS_accept4 SYS_arch_prctl SYS_bind SYS_brk SYS_cachestat = 451 SYS_clock_adjtime
    SYS_clock_getres SYS_clock_gettime SYS_clock_nanosleep SYS_clone SYS_close SYS_close_range
    SYS_connect SYS_copy_file_range SYS_dup3 SYS_epoll_create1 SYS_epoll_ctl SYS_epoll_pwait
    SYS_epoll_pwait2 SYS_eventfd2 SYS_execveat SYS_exit SYS_exit_group SYS_faccessat2
    SYS_fadvise64 SYS_fallocate SYS_fchdir SYS_fchmodat SYS_fchownat SYS_fcntl SYS_fdatasync
    SYS_flock SYS_fstat SYS_fstatfs SYS_fsync SYS_ftruncate SYS_futex SYS_futex_waitv
    SYS_get_mempolicy SYS_getcpu SYS_getdents64 SYS_getitimer SYS_getpeername SYS_getpgid
    SYS_getpid SYS_getppid SYS_getpriority SYS_getrandom SYS_getrusage SYS_getsid
    SYS_getsockname SYS_getsockopt SYS_gettid SYS_gettimeofday SYS_getxattr
    SYS_inotify_add_watch SYS_inotify_init1 SYS_inotify_rm_watch SYS_io_cancel SYS_io_destroy
    SYS_io_getevents SYS_io_setup SYS_io_submit SYS_ioprio_get SYS_ioprio_set SYS_kcmp SYS_kill
    SYS_linkat SYS_listen SYS_listxattr SYS_lseek SYS_madvise SYS_mbind SYS_membarrier
    SYS_memfd_create SYS_migrate_pages SYS_mincore SYS_mkdirat SYS_mknodat SYS_mlock2 SYS_mmap
    SYS_move_pages SYS_mprotect SYS_mremap SYS_msync SYS_munlock SYS_munmap SYS_newfstatat
    SYS_openat2 SYS_perf_event_open SYS_pidfd_getfd SYS_pidfd_open SYS_pipe2 SYS_pkey_alloc
    SYS_pkey_free SYS_pkey_mprotect SYS_ppoll SYS_prctl SYS_pread64 SYS_preadv2 SYS_prlimit64
    SYS_process_vm_readv SYS_process_vm_writev SYS_pwrite64 SYS_pwritev2 SYS_read SYS_readahead
    SYS_readlinkat SYS_recvfrom SYS_recvmsg SYS_remap_file_pages SYS_removexattr SYS_renameat2
    SYS_rseq SYS_rt_sigaction SYS_rt_sigprocmask SYS_rt_sigqueueinfo SYS_rt_sigreturn
    SYS_rt_tgsigqueueinfo SYS_sched_getaffinity SYS_sched_getattr SYS_sched_rr_get_interval
    SYS_sched_setaffinity SYS_sched_setattr SYS_sched_setscheduler SYS_sched_yield SYS_sendfile
    SYS_sendmsg SYS_set_mempolicy SYS_set_mempolicy_home_node SYS_setitimer SYS_setpgid
    SYS_setpriority SYS_setsid SYS_setsockopt SYS_setxattr SYS_shutdown SYS_sigaltstack
    SYS_socket SYS_socketpair SYS_splice SYS_statx SYS_symlinkat SYS_sync SYS_sync_file_range
    SYS_syncfs SYS_sysinfo SYS_tee SYS_tgkill SYS_time SYS_timer_create SYS_timer_delete
    SYS_timer_settime SYS_timerfd_create SYS_timerfd_gettime SYS_timerfd_settime SYS_truncate
    SYS_umask SYS_uname SYS_unlinkat SYS_unshare SYS_utimensat SYS_vmsplice SYS_waitid
    SYS_write
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_number_is_declared_twice() {
        assert_eq!(BTreeSet::from_iter(CALLS).len(), CALLS.len());
        assert_eq!(BTreeSet::from_iter(requests()).len(), requests().count());
    }
}
