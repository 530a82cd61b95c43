//! How threads and processes end.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::ipc::futex::{ANY_BIT, Futex};
use sedge_pal::signal::SigInfo;

use crate::futex::robust;
use crate::prelude::*;
use crate::signal::abi::{plain_info, sender_field};
use crate::signal::{SigSet, Signal, route};
use crate::trace::{self, Ending};

syscalls! { Process:
    exit(status: i32), blocking;
    exit_group(status: i32), blocking;
}

fn exit(task: &Task, status: i32) -> Result<()> {
    exit_thread(task, status as u8);
    Ok(())
}

fn exit_group(task: &Task, status: i32) -> Result<()> {
    end_process(task, Ending::Exited(status as u8));
    pal::process::exit(status as u8)
}

/// Ends the process by a signal's default action.
pub(crate) fn die_of(task: &Task, info: &SigInfo) -> ! {
    trace::signal(task, info, "ends the process");
    crate::crash::report(task, info);
    end_process(task, Ending::Killed(Signal(info.signal)));
    pal::signal::die_of(info.signal)
}

/// Does what the host will not do for a process that ends.
fn end_process(task: &Task, ending: Ending) {
    task.process.threads.lock().values().for_each(|thread| robust::release(thread));
    crate::encrypted::before_exit(task);
    if task.process.borrows_memory {
        leave_memory(task);
    }
    log_syscall_counts(task);
    trace::exit(task, ending);
}

pub(super) fn log_syscall_counts(task: &Task) {
    let trapped = task.process.trapped_syscalls.load(Relaxed);
    let patched = task.process.syscalls.load(Relaxed).saturating_sub(trapped);
    tracing::debug!(patched, trapped, "syscalls: {patched} patched, {trapped} trapped");
}

/// Tells those who share the thread's memory that it has let go.
pub(super) fn leave_memory(task: &Task) {
    robust::release(&task.thread);
    let address = GuestAddr(task.thread.clear_on_exit.swap(0, Relaxed));
    if !address.is_null() && Out::new(address).write(&0u32).is_ok() {
        let _ = Futex { address, private: false }.wake(1, ANY_BIT);
    }
}

/// Ends the calling thread once its handler has returned. The last one ends the process.
pub(crate) fn exit_thread(task: &Task, status: u8) {
    let process = &task.process;
    pal::signal::stop_receiving();
    route::collect(task);
    let is_last = {
        let mut threads = process.threads.lock();
        threads.remove(&task.tid());
        threads.is_empty()
    };
    route::pass_on(task, SigSet(!0));
    crate::signal::file::update(task, SigSet(0));
    if task.tid() != task.pid() {
        task.registry().remove_thread(task.tid());
    }
    leave_memory(task);
    if is_last {
        // A thread that left before this one may not be gone on the host, and must not have the say.
        let _ = exit_group(task, status.into());
    }
    process.thread_count.fetch_sub(1, SeqCst);
    if process.executing_thread.load(SeqCst) != 0 {
        let _ = Futex::own(&process.thread_count, true).wake(1, ANY_BIT);
    }
    task.exit_on_return(status);
}

/// Finds out who the parent is now. An orphan's is 1, or 0 if 1 is the parent that it lost.
pub(crate) fn refresh_parent(task: &Task) {
    let (registry, parent) = (task.registry(), &task.process.member.record.parent);
    let ((old, old_host), host) = (parent.get(), pal::process::host_parent());
    if host == old_host {
        return;
    }
    let adopter = registry.by_host(host).map(|member| member.pid);
    if adopter.is_none() && host != registry.reaper() {
        // The reaper has been killed, and the instance ends with it.
        pal::signal::die_of(libc::SIGKILL);
    }
    parent.set((adopter.unwrap_or(Pid::from(old != 1)), host));
}

/// The thread that forked this process has ended.
pub(crate) fn parent_ended(task: &Task) {
    let (parent, _) = task.process.member.record.parent.get();
    refresh_parent(task);
    let attributes = task.process.attributes.lock();
    let (signal, uid) = (attributes.parent_death_signal, attributes.credentials.uid.real);
    drop(attributes);
    if signal != 0 {
        let info = SigInfo {
            fields: [sender_field(parent, uid), 0, 0, 0],
            ..plain_info(signal, libc::SI_USER)
        };
        let _ = crate::signal::kill::send_to_process(task, &task.process.member, &info);
    }
}
