//! The short cut for a fork in a process with one thread, which can trust the heap that it inherits.
//!
//! The child keeps its parent's state and changes in place what [`crate::checkpoint`] would build
//! differently. That touches a third as many pages, and each one costs a fault.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::process::{AfterFork, ForkOptions};

use super::clone::{Birth, CloneArgs, CloneFlags};
use super::{Process, Thread, exit};
use crate::config::ForkMemory;
use crate::prelude::*;
use crate::registry::Member;
use crate::signal::{self, ThreadSignals};

/// An observed fork takes the long way, since the log tells of its checkpoint.
pub(super) fn applies(task: &Task, args: &CloneArgs) -> bool {
    use CloneFlags as F;
    !args.flags.intersects(F::CLONE_VM | F::CLONE_VFORK | F::CLONE_PIDFD | F::CLONE_CLEAR_SIGHAND)
        && task.config().fork_memory == ForkMemory::CopyOnWrite
        && !task.is_observed
        && task.process.borrowers.load(SeqCst) == 0
        && pal::process::is_single_threaded()
        && Arc::strong_count(&task.process) == 1
        && Arc::strong_count(&task.thread) == 2
}

pub(super) fn fork(
    task: &Task,
    args: &CloneArgs,
    member: &Member,
    fork_options: ForkOptions,
) -> Result<HostPid> {
    let child = Child {
        member: *member,
        birth: args.birth(),
        clear_on_exit: args.clear_on_exit(),
        reaper: task.registry().reaper(),
    };
    pal::process::fork_single_threaded(fork_options, &child)
}

struct Child {
    member: Member,
    birth: Birth,
    clear_on_exit: GuestAddr,
    reaper: HostPid,
}

impl AfterFork for Child {
    type Guest = Task;

    fn renew(&self, task: &mut Task) {
        const ALONE: &str = "the one thread holds the only reference";
        // Every field is named, so that a new one must say what a fork does to it.
        let Process {
            world: _,
            registry,
            member,
            files,
            aio,
            // The one thread is not inside.
            encrypted: _,
            freezer,
            statuses: _,
            directory: _,
            directory_changes: _,
            executable: _,
            memory,
            borrows_memory: _,
            borrowers: _,
            signals,
            timers,
            attributes,
            exhibit: _,
            threads,
            thread_count: _,
            executing_thread: _,
            warnings,
            syscalls: _,
            trapped_syscalls: _,
        } = Arc::get_mut(&mut task.process).expect(ALONE);
        *member = registry.started(&self.member, pal::process::host_pid());
        files.limit = &member.record.open_files[0];
        (*aio, *freezer, *timers, *warnings) = Default::default();
        memory.lock().forked();
        signals.forked();
        attributes.get_mut().forked();
        task.signals.forked();

        threads.get_mut().pop_first();
        let thread = Arc::get_mut(&mut task.thread).expect(ALONE);
        let mask = ThreadSignals::new(thread.signals.mask(), Vec::new());
        let inherited = thread.attributes.get_mut().inherited();
        *thread = Thread::new(member.pid, mask, inherited, self.clear_on_exit);
        thread.host_tid.store(member.host, Relaxed);
        threads.get_mut().insert(member.pid, task.thread.clone());
    }

    fn begin(&self, task: &Task) {
        pal::process::remote::allow_peeking(self.reaper);
        pal::signal::watch_parent();
        exit::refresh_parent(task);
        signal::file::forked(task);
        self.birth.run(task);
    }
}
