//! New threads.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::Registers;

use super::child::Child;
use crate::base::prelude::*;
use crate::base::span::address_of;
use crate::process::clone_args::CloneArgs;
use crate::process::limits;
use crate::process::task::Task;
use crate::process::thread::ThreadImage;

// This and the ways of starting a process stay apart, since a forked child pays a fault for each
// page that their frames would add to the stack.
#[inline(never)]
pub(crate) fn create_thread(task: &Task, args: &CloneArgs) -> Result<Pid> {
    let (registry, process) = (task.registry(), task.member());
    let (tid, mut child) = (registry.add_thread(&process)?, Child::of(task, args));
    let spawned = limits::check_new_thread(task).and_then(|()| {
        let (image, tls) = (task.thread_image().cloned(args), child.tls.take());
        args.tell_parent(tid);
        let begin = move |task: &Task| child.return_from_clone(task);
        spawn_thread(task, tid, image, (&child.registers, tls), begin)
    });
    spawned.map(|()| tid).inspect_err(|_| registry.remove_thread(&process, tid))
}

/// Starts the thread `tid`, which the registry has. It runs `begin` first.
pub(crate) fn spawn_thread(
    task: &Task,
    tid: Pid,
    image: ThreadImage,
    (registers, tls): (&Registers, Option<GuestAddr>),
    begin: impl FnOnce(&Task) + Send + 'static,
) -> Result<()> {
    let (process, member) = (&task.process, task.member());
    let new = Task::new(process.clone(), member, tid, image);
    task.registry().set_credentials_address(tid, address_of(&new.thread.shown));
    new.add_work(move |task| {
        let host_tid = pal::thread::host_tid();
        task.thread.host_tid.store(host_tid, SeqCst);
        task.registry().thread_started(&task.member(), tid, host_tid);
        begin(task);
    });
    // The new thread sees an `execve` that has begun meanwhile, and is counted before that can end.
    task.threads().insert(tid, new.thread.clone());
    process.thread_count.fetch_add(1, SeqCst);
    let host_tid = pal::thread::spawn(Box::new(new), registers, tls).inspect_err(|_| {
        task.threads().remove(&tid);
        process.thread_count.fetch_sub(1, SeqCst);
    })?;
    task.registry().thread_started(&member, tid, host_tid);
    Ok(())
}
