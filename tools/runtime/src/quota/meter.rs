//! What an instance uses, as seen from outside. The host is the only source.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Pid;
use sedge_libos::config::MountSpec;

use super::files::{self, Estimate, Tally};
use super::tasks::{self, Memory, Process};
use crate::ending::Usage;
use crate::host::as_path;

pub struct Meter {
    reaper: Pid,
    /// The instance's own file systems, by ways through the supervisor's fd.
    file_systems: Vec<PathBuf>,
    /// Its `tmpfs` mounts that lie in one of the host's.
    trees: Vec<PathBuf>,
    overlays: Vec<PathBuf>,
    stored: Option<Estimate>,
    changes: Option<Estimate>,
    /// The host's newest thread when `members` were listed.
    newest: u64,
    members: Vec<Pid>,
    /// Those of the members, when [`Self::has_run`] was last called.
    run_times: Vec<Option<(i64, i64)>>,
    pub(super) processes: Vec<Process>,
    /// Processor time: what the processes showed at the last look, and all so far.
    shown: Duration,
    pub(super) cpu: Duration,
    /// The most that one process has mapped of the cache of files.
    pub(super) most_cached: u64,
}

fn host_shared_memory() -> u64 {
    tasks::bytes(&tasks::read("/proc/meminfo").unwrap_or_default(), &["Shmem"])
}

impl Meter {
    /// The LibOS's directory is at `shared` on the host. With namespaces, `inside` leads to the instance's.
    pub fn new(reaper: Pid, mounts: &[MountSpec], shared: PathBuf, inside: Option<&Path>) -> Self {
        let sources = |is_overlay: bool| {
            let mounts = mounts.iter().filter(move |it| {
                if is_overlay { it.lower.is_some() } else { it.lower.is_none() && it.is_temporary }
            });
            mounts.filter_map(MountSpec::host_path).map(|path| as_path(path).to_owned())
        };
        let (mut file_systems, mut trees) = (Vec::new(), Vec::new());
        for path in sources(false).chain([shared.clone()]) {
            match inside.zip(path.file_name()).filter(|_| path.parent() == shared.parent()) {
                Some((inside, name)) => file_systems.push(inside.join("..").join(name)),
                None => trees.push(path),
            }
        }
        let (stored, changes, newest, members, processes, shown, cpu, most_cached) =
            Default::default();
        let overlays = sources(true).collect();
        Self {
            reaper,
            file_systems,
            trees,
            overlays,
            stored,
            changes,
            newest,
            members,
            run_times: Vec::new(),
            processes,
            shown,
            cpu,
            most_cached,
        }
    }

    /// Whether a `tmpfs` lies on a disk, where no cgroup counts it.
    pub(super) fn spills(&self) -> bool {
        self.trees.iter().any(|tree| !crate::instance::is_in_memory(tree))
    }

    pub(super) fn reaper(&self) -> Pid {
        self.reaper
    }

    /// Whether any process has run since the last call. If not, nothing can have grown.
    pub(super) fn has_run(&mut self) -> bool {
        let now = Vec::from_iter(self.members.iter().copied().map(tasks::run_time));
        std::mem::replace(&mut self.run_times, now) != self.run_times || self.members.is_empty()
    }

    /// Reads the processes anew. The rest goes by this.
    pub(super) fn look(&mut self) {
        let newest = tasks::on_host().1;
        if std::mem::replace(&mut self.newest, newest) != newest {
            // A listing can miss those that change their parent meanwhile.
            let mut listed = tasks::descendants(self.reaper);
            listed.sort_unstable_by_key(|pid| pid.as_raw_pid());
            let is_missed = |pid: &Pid| {
                listed.binary_search_by_key(&pid.as_raw_pid(), |it| it.as_raw_pid()).is_err()
            };
            self.members
                .retain(|pid| is_missed(pid) && crate::host::descends_from(*pid, self.reaper));
            self.members.extend(listed);
        }
        let reaped = Process::read(self.reaper).map(|reaper| reaper.childrens_cpu);
        self.processes = self.members.iter().copied().filter_map(Process::read).collect();
        self.members = self.processes.iter().map(|process| process.pid).collect();
        self.most_cached =
            self.processes.iter().map(|it| it.cached).fold(self.most_cached, u64::max);
        let shown = self.processes.iter().map(|it| it.cpu + it.childrens_cpu).chain(reaped).sum();
        // It falls when a child that nobody waits for has ended.
        self.cpu += Duration::saturating_sub(shown, std::mem::replace(&mut self.shown, shown));
    }

    pub(super) fn threads(&self) -> u64 {
        self.processes.iter().map(|process| u64::from(process.threads)).sum()
    }

    fn total(&mut self, limit: u64, of: fn(&Process) -> Memory) -> u64 {
        let (private, shared) = self
            .processes
            .iter()
            .map(of)
            .fold((0, 0), |sum, it| (sum.0 + it.private, sum.1 + it.shared));
        let gauge = host_shared_memory();
        let take = || {
            let mut tally = Tally::default();
            tally.bytes = self.file_systems.iter().map(|path| files::used(path)).sum();
            tally.add_trees(&self.trees);
            tally.add_nameless(&self.processes, &self.trees, true);
            tally
        };
        let stored = self.stored.get_or_insert(Estimate::new(gauge)).get(
            gauge,
            limit.saturating_sub(private),
            take,
        );
        private + shared.max(stored)
    }

    /// Quick, and too high by what its processes share.
    pub(super) fn memory_at_most(&mut self, limit: u64) -> u64 {
        self.total(limit, |process| process.mapped)
    }

    pub(super) fn memory(&mut self, limit: u64) -> u64 {
        self.total(limit, Process::share)
    }

    /// Has the files counted anew.
    pub(super) fn forget(&mut self) {
        self.stored.iter_mut().chain(&mut self.changes).for_each(Estimate::forget);
    }

    pub(super) fn overlay_size(&mut self, limit: u64) -> u64 {
        let mut gauges: Vec<_> = self.overlays.iter().map(|path| files::used(path)).collect();
        gauges.dedup();
        let gauge = gauges.iter().sum();
        self.changes.get_or_insert(Estimate::new(gauge)).get(gauge, limit, || {
            let mut tally = Tally::default();
            tally.add_trees(&self.overlays);
            tally.add_nameless(&self.processes, &self.overlays, false);
            tally
        })
    }

    pub(super) fn usage(&mut self) -> Usage {
        self.look();
        self.forget();
        Usage { memory_bytes: self.memory(u64::MAX), cpu_seconds: self.cpu.as_secs_f64() }
    }

    /// By host pid.
    pub(super) fn usage_of_each(&self) -> HashMap<i32, Usage> {
        let usage = |process: &Process| {
            let Memory { private, shared } = process.share();
            (
                process.pid.as_raw_pid(),
                Usage { memory_bytes: private + shared, cpu_seconds: process.cpu.as_secs_f64() },
            )
        };
        self.processes.iter().map(usage).collect()
    }
}
