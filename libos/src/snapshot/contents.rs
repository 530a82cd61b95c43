//! What `sedge snapshot --inspect` shows of an instance.

use alloc::collections::BTreeMap;

use super::State;
use super::descriptions::Slot;
use super::objects::Object;
use super::process::Life;
use crate::base::prelude::*;
use crate::base::state::quoted;
use crate::process::Task;

/// `fds` has each process's guest fds.
pub(crate) fn list(task: &Task, state: &State, mut fds: BTreeMap<Pid, Vec<(i32, Slot)>>) -> String {
    let mut lines = Vec::new();
    for process in &state.processes {
        let what = match &process.life {
            Life::Zombie(_) => "a zombie".into(),
            Life::Running(running, _) => {
                let stored: u64 = running.regions.iter().map(|region| region.stored()).sum();
                format!(
                    "{}, threads: {}, private memory: {} KiB",
                    running.name,
                    running.threads.len(),
                    stored >> 10
                )
            }
        };
        lines.push(format!("process {} (parent {}): {what}", process.pid, process.shown_parent));
        let mut open = fds.remove(&process.pid).unwrap_or_default();
        open.sort_by_key(|&(fd, _)| fd);
        for (fd, slot) in open {
            let object = |index: u32| state.objects[index as usize].name(task);
            lines.push(format!("  fd {fd}: {}", state.descriptions.summary(slot, object)));
        }
    }
    for tree in &state.trees {
        let mount = tree.root.map(|index| quoted(&task.config().mounts[index as usize].path));
        lines.extend(mount.map(|path| format!("tmpfs {path}, entries: {}", tree.count())));
    }
    let mapped = state
        .objects
        .iter()
        .filter(|object| matches!(object, Object::OnHost { stamp: Some(_), .. }));
    lines.extend(mapped.map(|object| format!("maps {}", object.name(task))));
    lines.join("\n")
}
