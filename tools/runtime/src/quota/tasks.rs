//! What the host's `/proc` says of an instance's processes.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;

use crate::host;

const TICK: Duration = Duration::from_millis(10);

/// The sum of these lines of a file such as `status`, in bytes.
pub fn bytes(text: &str, keys: &[&str]) -> u64 {
    let value = |line: &str| {
        let (_, rest) = line.split_once(':').filter(|(key, _)| keys.contains(key))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    text.lines().filter_map(value).sum::<u64>() << 10
}

/// A name need not be UTF-8.
pub fn read(path: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// How many threads the host has, and the id of the newest.
pub fn on_host() -> (u64, u64) {
    let text = read("/proc/loadavg").unwrap_or_default();
    let mut numbers = text.trim().rsplit([' ', '/']).map(|word| word.parse().unwrap_or(0));
    let newest = numbers.next().unwrap_or(0);
    (numbers.next().unwrap_or(0), newest)
}

pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    let (mut all, mut done) = (host::children_of(ancestor), 0);
    while let Some(&parent) = all.get(done) {
        all.extend(host::children_of(parent));
        done += 1;
    }
    all
}

/// The processor time of a process, to the nanosecond and without a file to open.
pub fn run_time(process: Pid) -> Option<(i64, i64)> {
    const CPUCLOCK_SCHED: i32 = 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: writes the struct.
    let result =
        unsafe { libc::clock_gettime(!process.as_raw_pid() << 3 | CPUCLOCK_SCHED, &raw mut time) };
    (result == 0).then_some((time.tv_sec, time.tv_nsec))
}

#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub private: u64,
    pub shared: u64,
}

pub struct Process {
    pub pid: Pid,
    parent: i32,
    /// One that has not ended, as the first may have.
    thread: Pid,
    pub threads: u32,
    pub cpu: Duration,
    /// Of the children that it has waited for.
    pub childrens_cpu: Duration,
    /// All that it maps, whoever else does.
    pub mapped: Memory,
    page_tables: u64,
    /// The pages of files that it maps.
    pub cached: u64,
}

fn threads_of(process: Pid) -> impl Iterator<Item = (Pid, TaskStat)> {
    let thread = move |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((
            id,
            TaskStat::read(HostTask {
                process: host::pal_pid(process),
                thread: Some(host::pal_pid(id)),
            })
            .ok()?,
        ))
    };
    fs::read_dir(format!("/proc/{}/task", process.as_raw_pid()))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(thread)
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = TaskStat::read(HostTask::process(host::pal_pid(pid))).ok()?;
        let time = |wanted: [usize; 2]| {
            let fields = stat.fields().filter(|(number, _)| wanted.contains(number));
            fields
                .filter_map(|(_, ticks)| str::from_utf8(ticks).ok()?.parse::<u32>().ok())
                .map(|ticks| TICK * ticks)
                .sum()
        };
        let other = || threads_of(pid).find(|(_, stat)| !stat.state.is_zombie()).map(|(id, _)| id);
        let thread =
            (stat.state.is_zombie() && stat.threads > 1).then(other).flatten().unwrap_or(pid);
        let status = read(&format!("/proc/{}/status", thread.as_raw_pid()))?;
        let page_tables = bytes(&status, &["VmPTE"]);
        let private = bytes(&status, &["RssAnon", "VmSwap", "HugetlbPages"]) + page_tables;
        Some(Self {
            pid,
            parent: stat.parent.raw(),
            thread,
            threads: stat.threads,
            cpu: time([14, 15]),
            childrens_cpu: time([16, 17]),
            mapped: Memory { private, shared: bytes(&status, &["RssShmem"]) },
            page_tables,
            cached: bytes(&status, &["RssFile"]),
        })
    }

    /// A child of `vfork` has its parent's.
    pub fn has_own_memory(&self) -> bool {
        const KCMP_VM: i32 = 1;
        // SAFETY: takes no pointer.
        unsafe {
            libc::syscall(libc::SYS_kcmp, self.pid.as_raw_pid(), self.parent, KCMP_VM, 0, 0) != 0
        }
    }

    /// Its share of what it maps. The host takes milliseconds for each 100 MiB.
    pub fn share(&self) -> Memory {
        match self
            .has_own_memory()
            .then(|| read(&format!("/proc/{}/smaps_rollup", self.thread.as_raw_pid())))
        {
            None => Memory::default(),
            Some(Some(text)) => Memory {
                private: bytes(&text, &["Pss_Anon", "SwapPss", "Private_Hugetlb"])
                    + self.page_tables,
                shared: bytes(&text, &["Pss_Shmem"]),
            },
            // It has ended, or it forbids the look.
            Some(None) => Self::read(self.pid).map(|now| now.mapped).unwrap_or_default(),
        }
    }

    pub fn fds(&self) -> impl Iterator<Item = std::path::PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.thread.as_raw_pid()));
        entries.into_iter().flatten().flatten().map(|entry| entry.path())
    }

    pub fn running_threads(&self) -> impl Iterator<Item = Pid> {
        threads_of(self.pid).filter(|(_, stat)| stat.state.0 == 'R').map(|(id, _)| id)
    }
}
