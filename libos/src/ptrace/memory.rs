//! A process's memory as a debugger reaches it, whatever its protection is.

use sedge_pal::guest::Sink;
use sedge_pal::system::procfs::{HostTask, Source};

use super::ask::{Question, ask};
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::process::Task;

/// The host's `mem` of a thread, for reading. It stays with the program that is running now.
pub(crate) fn open(task: &Task, tid: Pid) -> Result<HostFd> {
    let (process, thread) = task.registry().thread(tid)?;
    let process = if process.pid == task.pid() { HostPid::CURRENT } else { process.host };
    Source::Task(HostTask { process, thread: Some(thread) }, "mem").open(libc::O_RDONLY)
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
        let read = open(task, tid).and_then(|memory| memory.read_at(Sink::own(to), address as i64));
        if read == Ok(len) { Ok(()) } else { Err(EIO) }
    })
}

/// Returns how many bytes were written. Only the process itself can write its read-only pages.
pub(crate) fn write(task: &Task, process: &Member, address: u64, bytes: &[u8]) -> Result<usize> {
    match process.pid == task.pid() {
        true => Ok(task.memory().lock().write_by_force(address, bytes)),
        false => Ok(ask(task, process, None, &Question::WriteMemory(address, bytes.into()))?.len()),
    }
}
