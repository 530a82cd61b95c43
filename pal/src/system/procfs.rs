//! The host's own `/proc`, `/sys` and `/dev`. [`Source`] is the closed list of what Sedge uses there.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use zerocopy::FromZeros;

use crate::broker::{self, Duties, Request, TaskSetting};
use crate::errno::{EACCES, ENOENT, EROFS, Result};
use crate::fd::{HostFd, Stat};
use crate::file::path::{self, OpenHow};
use crate::guest::Sink;
use crate::host::with_c_string;
use crate::pid::HostPid;

/// Names with spaces between them.
#[derive(Clone, Copy)]
pub struct Names(pub &'static str);

impl Names {
    pub fn iter(self) -> impl Iterator<Item = &'static str> {
        self.0.split_ascii_whitespace()
    }

    pub fn contains(self, name: &str) -> bool {
        self.iter().any(|known| known == name)
    }
}

/// The files in `/proc`.
pub const SYSTEM_FILES: Names = Names(
    "buddyinfo config.gz cpuinfo devices diskstats filesystems interrupts loadavg locks meminfo \
     partitions softirqs stat swaps uptime version vmstat zoneinfo",
);

/// The files in `/proc/PID` and `/proc/PID/task/TID`.
pub const TASK_FILES: Names = Names(
    "children comm coredump_filter io limits maps mem mountinfo oom_adj oom_score oom_score_adj \
     pagemap sched schedstat smaps stat statm status syscall timerslack_ns wchan",
);

/// The files in `/proc/net`.
pub const NETWORK_FILES: Names = Names(
    "dev if_inet6 ipv6_route netstat protocols route snmp snmp6 sockstat sockstat6 tcp tcp6 udp \
     udp6 unix",
);

/// The files and whole directories in `/proc/sys`.
pub const SETTINGS: Names = Names(
    "fs/aio-max-nr fs/aio-nr fs/dir-notify-enable fs/epoll fs/file-max fs/file-nr fs/inotify \
     fs/lease-break-time fs/leases-enable fs/nr_open fs/overflowgid fs/overflowuid fs/pipe-max-size \
     fs/pipe-user-pages-hard fs/pipe-user-pages-soft fs/protected_fifos fs/protected_hardlinks \
     fs/protected_regular fs/protected_symlinks fs/suid_dumpable \
     kernel/arch kernel/cap_last_cap kernel/dmesg_restrict \
     kernel/keys kernel/kptr_restrict kernel/ngroups_max \
     kernel/numa_balancing kernel/osrelease kernel/ostype kernel/overflowgid kernel/overflowuid \
     kernel/perf_event_max_sample_rate kernel/perf_event_mlock_kb kernel/perf_event_paranoid \
     kernel/printk kernel/pty/max kernel/random/entropy_avail kernel/random/poolsize \
     kernel/random/uuid kernel/randomize_va_space kernel/sched_rr_timeslice_ms \
     kernel/sched_rt_period_us kernel/sched_rt_runtime_us \
     kernel/tainted kernel/threads-max kernel/version kernel/yama net \
     vm/admin_reserve_kbytes vm/dirty_background_ratio vm/dirty_ratio vm/max_map_count \
     vm/memfd_noexec vm/min_free_kbytes vm/mmap_min_addr vm/nr_hugepages \
     vm/nr_overcommit_hugepages vm/overcommit_kbytes vm/overcommit_memory vm/overcommit_ratio \
     vm/swappiness vm/user_reserve_kbytes vm/vfs_cache_pressure vm/zone_reclaim_mode",
);

/// The whole directories in `/sys`.
pub const HARDWARE: Names = Names(
    "devices/system/clocksource devices/system/cpu devices/system/node kernel/mm/hugepages \
     kernel/mm/transparent_hugepage",
);

/// The devices in `/dev`, besides those in `/dev/pts`.
pub const DEVICES: Names = Names("full null ptmx random tty urandom zero");

/// A process, or one of its threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HostTask {
    pub process: HostPid,
    pub thread: Option<HostPid>,
}

impl HostTask {
    pub fn process(process: HostPid) -> Self {
        Self { process, thread: None }
    }

    pub fn current_thread() -> Self {
        Self { process: HostPid::CURRENT, thread: Some(crate::pid::host_tid()) }
    }

    fn path(self) -> String {
        match (self.process, self.thread) {
            (HostPid::CURRENT, None) => "/proc/self".into(),
            (HostPid::CURRENT, Some(thread)) => format!("/proc/self/task/{thread}"),
            (process, None) => format!("/proc/{process}"),
            (process, Some(thread)) => format!("/proc/{process}/task/{thread}"),
        }
    }
}

/// Something in the host's `/proc`, `/sys` or `/dev`. A name that is not on its list gives `ENOENT`.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// One of [`SYSTEM_FILES`].
    System(&'a str),
    /// One of [`TASK_FILES`].
    Task(HostTask, &'a str),
    /// The directory of a task's host fds.
    Fds(HostTask),
    /// What a host fd of a task refers to.
    Fd(HostTask, i32),
    FdInfo(HostTask, i32),
    /// Which pages the calling process has.
    PageMap,
    /// One of [`NETWORK_FILES`].
    Network(&'a str),
    /// The Unix sockets in the network namespace of a process.
    UnixSockets(HostPid),
    /// At or under one of [`SETTINGS`].
    Setting(&'a str),
    /// At or under one of [`HARDWARE`].
    Hardware(&'a str),
    /// One of [`DEVICES`].
    Device(&'a str),
    /// The absolute path of something that a class of device has brought.
    OfClass(&'a str),
    /// `/dev/pts`.
    Terminals,
    Terminal(u32),
}

impl Source<'_> {
    fn path(self) -> Result<String> {
        let is_under = |roots: Names, path: &str| {
            let holds = |root| {
                path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            roots.iter().any(holds) && path.split('/').all(|name| name != "..")
        };
        Ok(match self {
            Self::System(name) if SYSTEM_FILES.contains(name) => format!("/proc/{name}"),
            Self::Task(task, name) if TASK_FILES.contains(name) => {
                format!("{}/{name}", task.path())
            }
            Self::Fds(task) => format!("{}/fd", task.path()),
            Self::Fd(task, fd) => format!("{}/fd/{fd}", task.path()),
            Self::FdInfo(task, fd) => format!("{}/fdinfo/{fd}", task.path()),
            Self::PageMap => "/proc/thread-self/pagemap".into(),
            Self::Network(name) if NETWORK_FILES.contains(name) => {
                format!("/proc/thread-self/net/{name}")
            }
            Self::UnixSockets(process) => format!("/proc/{process}/net/unix"),
            Self::Setting(path) if is_under(SETTINGS, path) => format!("/proc/sys/{path}"),
            Self::Hardware(path) if is_under(HARDWARE, path) => format!("/sys/{path}"),
            Self::Device(name) if DEVICES.contains(name) => format!("/dev/{name}"),
            Self::OfClass(path) if is_under(Names("/dev /proc/driver /sys"), path) => path.into(),
            Self::Terminals => "/dev/pts".into(),
            Self::Terminal(index) => format!("/dev/pts/{index}"),
            _ => return Err(ENOENT),
        })
    }

    /// The links in `/sys` lead out of the listed directories, so they are not followed.
    fn follows_links(self) -> bool {
        !matches!(self, Self::Hardware(_) | Self::OfClass(_))
    }

    /// It is not interrupted.
    pub fn open(self, flags: i32) -> Result<HostFd> {
        let resolve = if self.follows_links() { 0 } else { libc::RESOLVE_NO_SYMLINKS };
        let how = OpenHow { resolve, ..OpenHow::new(flags) };
        path::open_from(libc::AT_FDCWD, self.path()?.as_bytes(), how, false)
    }

    pub fn stat(self) -> Result<Stat> {
        let mut stat = Stat::new_zeroed();
        let flags = if self.follows_links() { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
        with_c_string(self.path()?.as_bytes(), |path| {
            // SAFETY: reads the path and writes a struct stat.
            unsafe { host!(SYS_newfstatat, libc::AT_FDCWD, path, &raw mut stat, flags) }
        })?;
        Ok(stat)
    }

    pub fn read(self) -> Result<Vec<u8>> {
        self.open(libc::O_RDONLY)?.read_all()
    }

    pub fn read_link(self) -> Result<Vec<u8>> {
        path::read_link_from(libc::AT_FDCWD, self.path()?.as_bytes())
    }

    /// The names in a directory, without `.` and `..`.
    pub fn list(self) -> Result<Vec<String>> {
        let names = self.open(libc::O_RDONLY | libc::O_DIRECTORY)?.entry_names()?;
        Ok(names.into_iter().filter_map(|name| String::from_utf8(name).ok()).collect())
    }
}

/// The present text of an open `stat`, `statm` or `status`. The host makes such a file up in one
/// piece at each read from its start, so a read that leaves room has got all of it.
pub fn read_record(file: &HostFd) -> Result<Vec<u8>> {
    let mut text = vec![0; 2048];
    loop {
        let len = file.read_at(Sink::own(&mut text), 0)?;
        if len < text.len() {
            text.truncate(len);
            return Ok(text);
        }
        text.resize(4 * len, 0);
    }
}

/// Changes one of a task's [`TASK_FILES`], and returns how many bytes the host took.
pub fn write_task_file(task: HostTask, name: &str, bytes: &[u8]) -> Result<usize> {
    let file = Source::Task(task, name).open(libc::O_WRONLY)?;
    // SAFETY: reads the slice.
    unsafe { host!(SYS_write, &file, bytes.as_ptr(), bytes.len()) }.map(|len| len as usize)
}

/// Changes a setting of `task`, which belongs to `process`. The wall lets only the first process write
/// such a file, and only its own.
pub fn change_setting(
    task: HostTask,
    process: HostPid,
    setting: TaskSetting,
    value: i64,
) -> Result<()> {
    match write_task_file(task, setting.name(), format!("{value}").as_bytes()) {
        Err(EACCES | EROFS) if broker::has(Duties::SETTINGS) => {
            broker::ask(Request::Setting(process, setting, value), &[])
        }
        written => written.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_listed_has_a_path() {
        assert_eq!(Source::Setting("kernel/yama/x").path().unwrap(), "/proc/sys/kernel/yama/x");
        let task = HostTask { process: HostPid::CURRENT, thread: Some(HostPid::from_raw(7)) };
        assert_eq!(Source::Task(task, "stat").path().unwrap(), "/proc/self/task/7/stat");
        let unlisted = [
            Source::Setting("kernel/yamaha"),
            Source::Setting("kernel/yama/../hostname"),
            Source::Hardware("devices/system"),
            Source::Task(task, "environ"),
            Source::OfClass("/proc/driver/../1/environ"),
            Source::System(""),
            Source::Device("null random"),
        ];
        assert!(unlisted.into_iter().all(|source| source.path() == Err(ENOENT)));
    }
}
