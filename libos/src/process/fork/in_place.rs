//! The short cut for a fork in a process with one thread.
//!
//! No lock can be held in its heap, so the child's copy of that is as exact a copy of the process as
//! a checkpoint would build, and [`Task::forked`] does the same to either. That touches a third as
//! many pages, and each one costs a fault.

use sedge_pal::process::{AfterFork, ForkOptions};

use super::child::Child;
use crate::base::config::ForkMemory;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::process::checkpoint::{self, Start};
use crate::process::children;
use crate::process::clone_args::{CloneArgs, CloneFlags};
use crate::process::task::Task;

/// With these flags, the parent has something under way that the child's heap must not show.
pub(super) fn applies(task: &Task, args: &CloneArgs) -> bool {
    !args.flags.intersects(CloneFlags::CLONE_VFORK | CloneFlags::CLONE_PIDFD)
        && task.config().fork_in_place
        && task.config().fork_memory == ForkMemory::CopyOnWrite
        && !task.lends_memory()
        && pal::process::is_single_threaded()
}

pub(super) fn fork(
    task: &Task,
    args: &CloneArgs,
    member: &Member,
    options: ForkOptions,
) -> Result<HostPid> {
    tracing::debug!(event = "fork", "fork of one thread, which needs no checkpoint");
    let child =
        InPlace { place: (member.pid, member.index), args: *args, child: Child::of(task, args) };
    pal::process::fork_single_threaded(options, &child)
}

struct InPlace {
    place: (Pid, usize),
    args: CloneArgs,
    child: Child,
}

impl AfterFork for InPlace {
    type Guest = Task;

    fn renew(&self, task: &mut Task) {
        let member = checkpoint::enter(task.registry(), self.place);
        task.renew(member, task.thread_image().cloned(&self.args));
        task.forked(self.child.flags);
    }

    fn begin(&self, task: &Task) {
        children::watch_parent(task);
        self.child.run(task);
    }
}
