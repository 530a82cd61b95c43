//! The part of `execve` that cannot fail: a checkpoint without memory, and a new start from it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::ipc::futex::{ANY_BIT, Futex};
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;

use super::checkpoint::{Checkpoint, Start};
use super::ptrace_hooks::Event;
use super::signal::deliver::die_if_doomed;
use super::signal::route;
use super::subsystem::Leaving;
use super::task::Task;
use super::{checkpoint, exit};
use crate::base::credentials::exec::Executed;
use crate::base::prelude::*;
use crate::base::state::{State, quoted};
use crate::vfs::File;

/// A program's file, and as whom it will run.
pub(crate) struct NewProgram {
    pub file: Arc<File>,
    pub executed: Executed,
    /// Whether the caller may read the file.
    pub is_readable: bool,
}

/// Fails only if another thread has done this already, which ends this one.
pub(crate) fn kill_other_threads(task: &Task) -> Result<()> {
    let (threads, own) = (task.threads(), task.tid() as u32);
    match task.process.executing_thread.compare_exchange(0, own, SeqCst, SeqCst) {
        Err(other) if other != own => return Err(Errno::ERESTARTNOINTR),
        _ => threads.values().for_each(|thread| task.wake(thread)),
    }
    Ok(())
}

pub(crate) fn wait_for_other_threads(task: &Task) {
    let count = &task.process.thread_count;
    while let seen @ 2.. = count.load(SeqCst) {
        if Futex::own(count, true).wait(seen, ANY_BIT, None).is_err() {
            die_if_doomed(task);
        }
    }
}

/// The host forgets a SIGSTOP that a thread takes while another's `execve` is ending it. So this
/// waits until nothing is left of the others but the first one's zombie.
#[cold]
fn wait_for_host_threads() {
    let is_alone = |stat: TaskStat| stat.state.is_zombie() && stat.threads <= 2;
    while TaskStat::read(HostTask::process(HostPid::CURRENT)).is_ok_and(|stat| !is_alone(stat)) {
        pal::thread::yield_now();
    }
}

/// Keeps whoever has started a privileged program from influencing it.
fn take_credentials(task: &Task, executed: Executed, is_readable: bool) {
    const PER_CLEAR_ON_SETID: i32 = libc::READ_IMPLIES_EXEC
        | libc::ADDR_NO_RANDOMIZE
        | libc::ADDR_COMPAT_LAYOUT
        | libc::MMAP_PAGE_ZERO;
    const USUAL_STACK: u64 = 8 << 20;
    if executed.is_privileged {
        task.set_personality(task.personality() & !(PER_CLEAR_ON_SETID as u32));
    }
    if executed.is_secure {
        task.set_parent_death_signal(0);
        let _ = pal::process::limit(libc::RLIMIT_STACK).and_then(|mut stack| {
            stack.soft = stack.soft.min(USUAL_STACK);
            pal::process::prlimit(HostPid::CURRENT, libc::RLIMIT_STACK, Some(&stack))
        });
    }
    task.set_dumpable(is_readable && !task.credentials().acts_as_another());
    task.commit_credentials(executed.credentials);
    task.member().record.has_unlike_threads.store(0, Relaxed);
}

/// Past the point of no return. The calling thread is the only one.
pub(crate) fn replace_program<S: Start>(
    task: &Task,
    start: S,
    program: NewProgram,
    name: &[u8],
) -> ! {
    let NewProgram { file, executed, is_readable } = program;
    let process = &task.process;
    task.tell_ptrace(Event::Executing);
    pal::signal::stop_receiving();
    route::collect(task);
    exit::leave_memory(task);
    task.subsystems().for_each(|subsystem| subsystem.leaving(task, Leaving::Exec));
    if process.executable.is_some() {
        task.log_state().log_counts();
    }
    task.member().record.has_executed.fetch_add(1, Relaxed);
    if task.tid() != task.pid() {
        task.registry().remove_thread(&task.member(), task.tid());
    }
    take_credentials(task, executed, is_readable);

    // Loading in place is a short cut. The host's `execve` is needed to leave memory that another
    // process uses, and for a thread to take over the process's host id.
    let is_in_place =
        !process.borrows_memory && process.borrowers.load(SeqCst) == 0 && task.tid() == task.pid();
    task.fd_table().executed();
    process.parts.executed();
    let mut checkpoint = Checkpoint::of(task);
    checkpoint.thread = checkpoint.thread.executed(name);
    // The log's prefix ends at a bracket, so a name must not hold one.
    let quoted = quoted(&name[..name.len().min(64)]);
    checkpoint.process.name = quoted[1..quoted.len() - 1].replace(']', "\\x5d");
    checkpoint.process.executable = Some(file);
    let (bytes, fds) = checkpoint.encode(task, &start, "execve");
    if is_in_place {
        process.memory.lock().clear();
        pal::signal::configure_children(true, true);
        pal::process::restart(bytes, fds, checkpoint::restore::<S>);
    }
    if task.tid() != task.pid() {
        wait_for_host_threads();
    }
    let error = pal::process::reexec(&task.instance().binary, &bytes, &fds);
    pal::process::fail_with(format_args!("cannot execute Sedge again for execve: {error}"))
}
