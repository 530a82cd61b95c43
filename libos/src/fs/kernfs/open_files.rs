//! The host objects that the instance holds open, which tells them from those of other programs.

use sedge_pal::fd::Stat;
use sedge_pal::system::procfs::{HostTask, Source};

use crate::base::prelude::*;
use crate::process::Task;

pub(crate) struct OpenHostFd {
    pub owner: HostTask,
    /// The host's number.
    pub fd: i32,
    pub stat: Stat,
}

/// The instance's processes, the caller's first.
pub(crate) fn processes(task: &Task) -> impl Iterator<Item = HostTask> {
    let others = task.registry().members().filter(|member| member.pid != task.pid());
    [HostPid::CURRENT].into_iter().chain(others.map(|member| member.host)).map(HostTask::process)
}

pub(crate) fn of_instance(task: &Task) -> impl Iterator<Item = OpenHostFd> {
    processes(task).flat_map(|owner| {
        let names = Source::Fds(owner).list().unwrap_or_default();
        names.into_iter().rev().filter_map(move |name| {
            let fd = name.parse().ok()?;
            Some(OpenHostFd { owner, fd, stat: Source::Fd(owner, fd).stat().ok()? })
        })
    })
}
