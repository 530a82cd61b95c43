//! A process's memory as a debugger reaches it, whatever its protection is.

use core::sync::atomic::Ordering::Acquire;

use sedge_pal::guest::Sink;
use sedge_pal::system::procfs::{HostTask, Source};

use super::ask::{Question, ask};
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::memory::MemoryInfo;
use crate::process::Task;
use crate::process::proc_info::ProcInfo;

/// The host's `mem` of a thread, for reading. It stays with the program that is running now.
pub(crate) fn open(task: &Task, tid: Pid) -> Result<HostFd> {
    let (process, thread) = task.registry().thread(tid)?;
    let process = if process.pid == task.pid() { HostPid::CURRENT } else { process.host };
    Source::Task(HostTask { process, thread: Some(thread) }, "mem").open(libc::O_RDONLY)
}

/// Has `process` load its deferred pages, and returns whether it had any.
pub(crate) fn load_pages(task: &Task, process: &Member) -> bool {
    if process.pid == task.pid() {
        return task.load_pages(&(0..u64::MAX)) != Ok(false);
    }
    let shown = task.peek::<ProcInfo>(process, process.pid, process.record.proc_info.load(Acquire));
    let memory =
        shown.and_then(|shown| task.peek::<MemoryInfo>(process, process.pid, shown.memory));
    memory.is_ok_and(|memory| memory.has_deferred != 0)
        && ask(task, process, None, &Question::LoadPages) != Err(ESRCH)
}

pub(super) fn read(
    task: &Task,
    process: &Member,
    tid: Pid,
    address: u64,
    to: &mut [u8],
) -> Result<()> {
    let len = to.len();
    task.peek_into(process, tid, address, to).or_else(|_| {
        load_pages(task, process);
        let read = open(task, tid).and_then(|memory| memory.read_at(Sink::own(to), address as i64));
        if read == Ok(len) { Ok(()) } else { Err(EIO) }
    })
}

/// Returns how many bytes were written. Only the process itself can write its read-only pages.
pub(crate) fn write(task: &Task, process: &Member, address: u64, bytes: &[u8]) -> Result<usize> {
    load_pages(task, process);
    match process.pid == task.pid() {
        true => Ok(task.memory().lock().write_by_force(address, bytes)),
        false => Ok(ask(task, process, None, &Question::WriteMemory(address, bytes.into()))?.len()),
    }
}
