//! How a process ends.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use once_cell::race::OnceRef;
use sedge_pal::ipc::futex::{ANY_BIT, Futex};
use sedge_pal::signal::SigInfo;

use super::log::Ending;
use super::ptrace_hooks::Event;
use super::subsystem::Leaving;
use super::task::Task;
use super::{log, robust_list};
use crate::base::abi::signal::Signal;
use crate::base::prelude::*;

/// It is told of each signal that ends a process, before anything is torn down, and says whether it
/// has written a core file.
type CoreDumper = fn(&Task, &SigInfo) -> bool;

static CORE_DUMPER: OnceRef<'static, CoreDumper> = OnceRef::new();

pub(crate) fn register_core_dumper(dump: &'static CoreDumper) {
    CORE_DUMPER.get_or_init(|| dump);
}

pub(crate) fn exit_group(task: &Task, status: u8) -> ! {
    task.tell_ptrace(Event::ProcessExiting(i32::from(status) << 8));
    end_process(task, Ending::Exited(status));
    pal::process::exit(status)
}

/// Ends the process by a signal's default action.
pub(crate) fn die_of(task: &Task, info: &SigInfo) -> ! {
    log::signal(task, info, "ends the process");
    let has_dumped = CORE_DUMPER.get().is_some_and(|dump| dump(task, info));
    let status = info.signal | if has_dumped { 0x80 } else { 0 };
    task.member().record.fatal_status.store(status as u32, SeqCst);
    task.tell_ptrace(Event::ProcessExiting(status));
    end_process(task, Ending::Killed(Signal(info.signal)));
    pal::signal::die_of(info.signal)
}

/// Does what the host will not do for a process that ends.
fn end_process(task: &Task, ending: Ending) {
    let _ = task.process.ending_thread.compare_exchange(0, task.tid() as u32, SeqCst, SeqCst);
    task.threads().values().for_each(|thread| robust_list::release(thread));
    // Whoever sees its fds close may write to its program.
    task.member().record.set_program(None);
    task.subsystems().for_each(|subsystem| subsystem.leaving(task, Leaving::Exit));
    if task.borrows_memory() {
        leave_memory(task);
    }
    task.log_state().log_counts();
    log::exit(task, ending);
}

/// Tells those who share the thread's memory that it has let go.
pub(super) fn leave_memory(task: &Task) {
    pal::thread::rseq::unregister();
    robust_list::release(&task.thread);
    let address = GuestAddr(task.thread.clear_on_exit.swap(0, Relaxed));
    if !address.is_null() && Out::new(address).write(&0u32).is_ok() {
        let _ = Futex { address, private: false }.wake(1, ANY_BIT);
    }
}
