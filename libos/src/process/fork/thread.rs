//! New threads.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::Registers;
use sedge_pal::time::clock::Timespec;

use super::child::Child;
use crate::base::deadline::timeout_after;
use crate::base::prelude::*;
use crate::process::clone_args::{CloneArgs, CloneFlags};
use crate::process::limits;
use crate::process::ptrace_hooks::Event;
use crate::process::signal::deliver::die_if_doomed;
use crate::process::signal::interrupt::sleep;
use crate::process::task::Task;
use crate::process::thread::{Observers, Thread, ThreadImage};
use crate::vfs::{File, Origin};

// This and the ways of starting a process stay apart, since a forked child pays a fault for each
// page that their frames would add to the stack.
#[inline(never)]
pub(crate) fn create_thread(task: &Task, args: &CloneArgs) -> Result<Pid> {
    let (registry, process, pidfd) =
        (task.registry(), task.member(), args.reserve_pidfd(task.files())?);
    let (tid, mut child) = (registry.add_thread(&process)?, Child::of(task, args));
    task.tell_ptrace(Event::Cloning(args, tid, process.pid));
    let spawned = limits::check_new_thread(task).and_then(|()| {
        let (image, tls) = (task.thread_image().cloned(args), child.tls.take());
        args.tell_parent(tid);
        // Another thread may have given this one a filter since.
        let inherit = |new: &Thread| {
            new.set_observer(Observers::PEERS, task.is_observed_by(Observers::PEERS));
            new.set_observer(Observers::PAGER, task.is_observed_by(Observers::PAGER));
            new.set_seccomp(task.thread().seccomp());
        };
        let begin = move |task: &Task| child.return_from_clone(task);
        spawn_thread(task, (tid, args.flags), image, (&child.registers, tls), inherit, begin)
    });
    let host = spawned.inspect_err(|_| {
        task.tell_ptrace(Event::CloneFailed(tid));
        registry.remove_thread(&process, tid);
    })?;
    if let Some(reserved) = pidfd
        && let Ok(host) = pal::process::open_pidfd(host, libc::PIDFD_THREAD)
    {
        reserved.install(File::recognize(host, Origin::default()), true);
    }
    task.tell_ptrace(Event::Cloned(args, tid));
    if args.flags.contains(CloneFlags::CLONE_VFORK) {
        wait_for_exit(task, tid);
        task.tell_ptrace(Event::VforkDone(tid));
    }
    Ok(tid)
}

/// Waits as a vfork parent does: no handler runs meanwhile.
#[cold]
fn wait_for_exit(task: &Task, tid: Pid) {
    while task.threads().contains_key(&tid) && !task.must_exit() {
        die_if_doomed(task);
        let _ = sleep(timeout_after(Timespec::from_nanoseconds(1_000_000)).ok().as_ref());
    }
    pal::thread::want_attention();
}

/// Starts the thread `tid`, which the registry has. `inherit` runs as it joins the list of threads,
/// and it runs `begin` first.
pub(crate) fn spawn_thread(
    task: &Task,
    (tid, flags): (Pid, CloneFlags),
    image: ThreadImage,
    (registers, tls): (&Registers, Option<GuestAddr>),
    inherit: impl FnOnce(&Thread),
    begin: impl FnOnce(&Task) + Send + 'static,
) -> Result<HostPid> {
    let (process, member, tables) = (&task.process, task.member(), task.tables_for(flags));
    let new = Task::new(process.clone(), member, tid, image, tables);
    task.registry().set_thread_info_address(tid, new.thread.info.data_ptr() as u64);
    new.add_work(move |task| {
        let host_tid = pal::thread::host_tid();
        task.thread.info.lock().registers = pal::cpu::registers_address();
        task.thread.host_tid.store(host_tid, SeqCst);
        task.registry().thread_started(&task.member(), tid, host_tid);
        begin(task);
    });
    // The new thread sees an `execve` that has begun meanwhile, and is counted before that can end.
    inherit(task.threads().entry(tid).or_insert(new.thread.clone()));
    process.thread_count.fetch_add(1, SeqCst);
    let shares_fs = flags.contains(CloneFlags::CLONE_FS);
    let host_tid =
        pal::thread::spawn(Box::new(new), registers, tls, shares_fs).inspect_err(|_| {
            task.threads().remove(&tid);
            task.release_tables(tables);
            process.thread_count.fetch_sub(1, SeqCst);
        })?;
    task.registry().thread_started(&member, tid, host_tid);
    Ok(host_tid)
}
