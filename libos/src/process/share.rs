//! How much of the machine the instance's limits leave it, which programs size themselves by.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::guest::Sink;
use sedge_pal::thread::schedule::Scheduled;

use super::task::Task;
use crate::base::prelude::*;

/// All of its memory, and how much of that is free, if it has less than the host's `total`.
pub(crate) fn memory(task: &Task, total: u64) -> Option<(u64, u64)> {
    let limit = task.config().max_memory.filter(|&limit| limit < total)?;
    Some((limit, limit.saturating_sub(task.registry().board.memory_used.load(Relaxed))))
}

/// The processors that the guest is shown. Its threads run on all of the host's, for a share of the time.
pub(crate) struct Processors {
    /// The first of `hosts`.
    pub shown: Vec<usize>,
    /// The mask that the instance was started with.
    pub hosts: Vec<u8>,
}

pub(crate) fn members(mask: &[u8]) -> impl Iterator<Item = usize> {
    (0..mask.len() * 8).filter(|cpu| mask[cpu / 8] >> (cpu % 8) & 1 != 0)
}

impl Processors {
    /// The kernel has at most 8,192.
    pub const LONGEST_MASK: usize = 1024;

    /// `None` if it is shown all of them.
    pub fn of(task: &Task) -> Option<Self> {
        let (count, mut hosts) =
            (task.config().max_millicpus?.div_ceil(1000), vec![0; Self::LONGEST_MASK]);
        let len = Scheduled(task.registry().reaper()).affinity(Sink::own(&mut hosts)).ok()?;
        hosts.truncate(len as usize);
        let shown: Vec<_> = members(&hosts).take(count as usize).collect();
        (shown.len() < members(&hosts).count()).then_some(Self { shown, hosts })
    }

    /// As the files in `/sys` list them.
    pub fn list(&self) -> String {
        let runs = self.shown.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => format!("{}", run[0]),
        });
        runs.collect::<Vec<_>>().join(",") + "\n"
    }
}
