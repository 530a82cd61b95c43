//! What `sedge snapshot --inspect` shows of an instance.

use alloc::collections::BTreeMap;

use super::inodes;
use crate::base::prelude::*;
use crate::base::schema::{FdTarget, HostObject, Inode, Instance, ProcessState};
use crate::base::state::quoted;
use crate::process::Task;

/// `fds` has each process's guest fds, and `summaries` what the kinds say of their descriptions.
pub(super) fn list(
    task: &Task,
    state: &Instance,
    mut fds: BTreeMap<Pid, BTreeMap<i32, FdTarget>>,
    summaries: &BTreeMap<usize, String>,
) -> String {
    let summary = |target| match target {
        FdTarget::Inherited(number) => format!("fd {number} of the launcher"),
        FdTarget::Description(index) => match state.files.descriptions[index as usize].object {
            HostObject::Inode { inode, offset } => {
                format!("{} at offset {offset}", inodes::name(task, &state.inodes[inode as usize]))
            }
            HostObject::Kind(..) => summaries[&(index as usize)].clone(),
        },
    };
    let mut lines = Vec::new();
    for process in &state.processes {
        let what = match &process.state {
            ProcessState::Zombie(_) => "a zombie".into(),
            ProcessState::Running(running, _) => {
                let runs = running.regions.iter().flat_map(|region| &region.runs);
                let (threads, stored) =
                    (running.threads.len(), runs.map(|run| run.len).sum::<u64>());
                format!(
                    "{}, threads: {threads}, private memory: {} KiB",
                    running.name,
                    stored >> 10
                )
            }
        };
        lines.push(format!("process {} (parent {}): {what}", process.pid, process.shown_parent));
        let open = fds.remove(&process.pid).unwrap_or_default();
        lines
            .extend(open.into_iter().map(|(fd, target)| format!("  fd {fd}: {}", summary(target))));
    }
    for tree in &state.trees {
        let mount = tree.root.map(|index| quoted(&task.config().mounts[index as usize].path));
        lines
            .extend(mount.map(|path| format!("tmpfs {path}, entries: {}", tree.entries.len() - 1)));
    }
    let mapped =
        state.inodes.iter().filter(|inode| matches!(inode, Inode::OnHost { mapped: Some(_), .. }));
    lines.extend(mapped.map(|inode| format!("maps {}", inodes::name(task, inode))));
    lines.join("\n")
}
