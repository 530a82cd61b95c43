//! What the host's `/proc` says about the processes of a job.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result};

/// The fields of `/proc/PID/stat` that follow the name, so the state comes first.
fn stat(pid: i32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}

/// `root` and all its descendants, parents first.
pub(super) fn tree(root: i32) -> Vec<i32> {
    let mut children = HashMap::<i32, Vec<i32>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
        if let Some(parent) = stat(pid).and_then(|fields| fields.get(1)?.parse().ok()) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = vec![root];
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// The CPU time of a process and of the children that it has waited for.
pub(super) fn cpu_seconds(pid: i32) -> f64 {
    let fields = stat(pid).unwrap_or_default();
    let ticks: f64 = fields.iter().skip(11).take(4).filter_map(|n| n.parse::<f64>().ok()).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

/// What one host process holds.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub fds: u64,
    /// Resident anonymous memory.
    pub private_kib: u64,
    /// Resident shared memory, other than files on disk.
    pub shared_kib: u64,
    /// All resident memory, with each page divided among the processes that map it.
    pub proportional_kib: u64,
}

impl Usage {
    /// Gives `None` for a process that has exited.
    pub(super) fn of(pid: i32) -> Result<Option<Self>> {
        let alive = || stat(pid).is_some_and(|fields| fields[0] != "Z");
        match Self::read(pid) {
            Err(_) if !alive() => Ok(None),
            usage => usage.map(Some).with_context(|| format!("cannot inspect process {pid}")),
        }
    }

    fn read(pid: i32) -> Result<Self> {
        let text = fs::read_to_string(format!("/proc/{pid}/status"))?
            + &fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
        let kib = |key: &str| -> Result<u64> {
            let line = text.lines().find_map(|line| line.strip_prefix(key));
            Ok(line.with_context(|| format!("no {key}"))?.trim_end_matches("kB").trim().parse()?)
        };
        Ok(Self {
            fds: fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64,
            private_kib: kib("Anonymous:")?,
            shared_kib: kib("RssShmem:")?,
            proportional_kib: kib("Pss:")?,
        })
    }
}
