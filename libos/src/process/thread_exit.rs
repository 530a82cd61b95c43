//! How a thread ends.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex};

use super::exec;
use super::exit::{exit_group, leave_memory};
use super::ptrace_hooks::Event;
use super::signal::route;
use super::task::Task;
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;

/// Ends the calling thread once its handler has returned. The last one ends the process.
pub(crate) fn exit_thread(task: &Task, status: u8) {
    let (process, waited) = (&task.process, i32::from(status) << 8);
    task.tell_ptrace(Event::ThreadExiting(waited));
    pal::signal::stop_receiving();
    route::collect(task);
    let is_last = {
        let mut threads = process.threads.lock();
        threads.remove(&task.tid());
        threads.is_empty()
    };
    route::pass_on(task, SigSet(!0));
    task.signals_changed(SigSet(0));
    if task.tid() != task.pid() {
        task.registry().remove_thread(&task.member(), task.tid());
    } else {
        // The process's record goes on pointing at them.
        core::mem::forget((task.credentials().groups.clone(), task.thread.clone()));
    }
    if !is_last {
        task.release_tables(task.tables.get());
    }
    leave_memory(task);
    task.tell_ptrace(Event::ThreadExited(waited));
    if is_last {
        // A thread that left before this one may not be gone on the host, and must not have the say.
        exit_group(task, status);
    }
    process.thread_count.fetch_sub(1, SeqCst);
    if process.executing_thread.load(SeqCst) != 0 {
        let _ = Futex::own(&process.thread_count, true).wake(1, ANY_BIT);
    }
    task.exit_on_return(status);
}

/// Has the other threads end one by one, for a process that is ending. If another thread has begun
/// that already, or is executing a program, this one ends instead.
pub(crate) fn kill_other_threads(task: &Task) {
    task.thread_signals().mask.store(!0, SeqCst);
    if exec::kill_other_threads(task).is_err() {
        exit_thread(task, 0);
        pal::thread::exit_now();
    }
}
