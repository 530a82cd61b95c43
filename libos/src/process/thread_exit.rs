//! How a thread ends.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex};

use super::exit::{exit_group, leave_memory};
use super::signal::route;
use super::task::Task;
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;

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
    task.signals_changed(SigSet(0));
    if task.tid() != task.pid() {
        task.registry().remove_thread(&task.member(), task.tid());
    } else {
        // The process's record goes on pointing at them.
        core::mem::forget(task.credentials().groups.clone());
    }
    leave_memory(task);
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
