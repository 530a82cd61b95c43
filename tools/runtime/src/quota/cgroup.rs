//! A cgroup for the instance, where its user may make one. That takes version 2.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sedge_manifest::Limits;

use super::OWN_TASKS;
use crate::ending::Reason;
use crate::instance::InstanceDirectory;

const ROOT: &str = "/sys/fs/cgroup";
const PERIOD_MICROSECONDS: u32 = 100_000;

pub struct Cgroup {
    path: PathBuf,
    /// The limits that it holds.
    held: Vec<Reason>,
    members: File,
}

fn read(cgroup: &Path, name: &str) -> String {
    fs::read_to_string(cgroup.join(name)).unwrap_or_default()
}

impl Cgroup {
    /// A cgroup with processes can give its children no controller, so the new one lies beside the
    /// caller's. It is not made if that would lead out of a limit on memory or processors.
    pub fn make(limits: &Limits, directory: &InstanceDirectory) -> Option<Self> {
        limits.memory.or(limits.millicpus.or(limits.processes).map(u64::from))?;
        let list = fs::read_to_string("/proc/self/cgroup").ok()?;
        let name = list
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .filter(|it| !it.contains(".."))?;
        let own = Path::new(ROOT).join(name);
        let limit = |file| read(&own, file).split_whitespace().next()?.parse::<u64>().ok();
        let parent = match name {
            "" => &own,
            _ if ["memory.max", "memory.high", "cpu.max"]
                .into_iter()
                .any(|file| limit(file).is_some()) =>
            {
                return None;
            }
            _ => own.parent()?,
        };
        let controllers = read(parent, "cgroup.subtree_control");
        let has = |controller| controllers.split_whitespace().any(|it| it == controller);
        let tasks = limits
            .processes
            .map(|count| u64::from(count) + OWN_TASKS)
            .into_iter()
            .chain(limit("pids.max"));
        let quota =
            |share| format!("{} {PERIOD_MICROSECONDS}", share * (PERIOD_MICROSECONDS / 1000));
        let settings = [
            (Reason::Memory, "memory", limits.memory.map(|bytes| bytes.to_string())),
            (Reason::Cpus, "cpu", limits.millicpus.map(quota)),
            (Reason::Processes, "pids", tasks.min().map(|count| count.to_string())),
        ];
        let settings: Vec<_> = settings
            .into_iter()
            .filter_map(|(it, name, value)| Some((it, name, value.filter(|_| has(name))?)))
            .collect();
        settings.first()?;

        let path = directory.make_cgroup(parent).ok()?;
        let mut held = Vec::new();
        for (limit, controller, value) in settings {
            fs::write(path.join(format!("{controller}.max")), value).ok()?;
            held.push(limit);
        }
        if held.contains(&Reason::Memory) {
            fs::write(path.join("memory.oom.group"), "1").ok()?;
            // A kernel without swap has no such file.
            let _ = fs::write(path.join("memory.swap.max"), "0");
        }
        // To move a process takes the right to write this too.
        rustix::fs::access(parent.join("cgroup.procs"), rustix::fs::Access::WRITE_OK).ok()?;
        let members = File::options().write(true).open(path.join("cgroup.procs")).ok()?;
        Some(Self { path, held, members })
    }

    pub fn holds(&self, limit: Reason) -> bool {
        self.held.contains(&limit)
    }

    /// Moves the caller into it.
    pub fn join(&self) -> io::Result<()> {
        (&self.members).write_all(b"0")
    }

    pub(super) fn has_met(&self, limit: Reason) -> bool {
        let (file, key) = match limit {
            Reason::Memory => ("memory.events", "oom "),
            Reason::Cpus => ("cpu.stat", "nr_throttled "),
            _ => ("pids.events", "max "),
        };
        let text = read(&self.path, file);
        self.holds(limit)
            && text.lines().any(|line| line.strip_prefix(key).is_some_and(|count| count != "0"))
    }
}
