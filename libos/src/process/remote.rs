//! Looking into another process of the instance.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use zerocopy::{FromBytes, IntoBytes};

use super::proc_info::{ProcInfo, ThreadInfo};
use super::task::Task;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::vfs::{FdTable, Label};

/// Linux's `ptrace_may_access`, for the thread `tid` of `process`.
pub(crate) fn may_inspect(task: &Task, process: &Member, tid: Pid, is_by_file: bool) -> bool {
    let is_dumpable = process.record.is_undumpable.load(Relaxed) == 0;
    process.pid == task.pid()
        || task.credentials().may_inspect(
            &task.credentials_of(process, tid),
            is_dumpable,
            is_by_file,
        )
}

/// A thread that the caller may look into, and its process.
pub(crate) fn inspected(task: &Task, tid: Pid) -> Result<(Member, HostPid)> {
    let (member, host) = task.registry().thread(tid)?;
    if may_inspect(task, &member, tid, false) { Ok((member, host)) } else { Err(EPERM) }
}

impl Task {
    /// Copies from the memory of the thread `tid` in `process`, which may be the caller's.
    pub fn peek_into(&self, process: &Member, tid: Pid, address: u64, to: &mut [u8]) -> Result<()> {
        match process.pid == self.pid() {
            _ if process.is_reaper() => Err(ESRCH),
            true => pal::guest::read(GuestAddr(address), to),
            false => pal::process::remote::peek(self.registry().thread(tid)?.1, address, to),
        }
    }

    pub fn peek<T: FromBytes + IntoBytes>(
        &self,
        process: &Member,
        tid: Pid,
        address: u64,
    ) -> Result<T> {
        let mut value = T::new_zeroed();
        self.peek_into(process, tid, address, value.as_mut_bytes()).map(|()| value)
    }

    pub fn thread_info(&self, process: &Member, tid: Pid) -> Result<ThreadInfo> {
        let address = match tid == process.pid {
            true => {
                self.peek::<ProcInfo>(process, tid, process.record.proc_info.load(Acquire))?
                    .first_thread
            }
            false => self.registry().thread_info_address(tid).ok_or(ESRCH)?,
        };
        self.peek(process, tid, address)
    }
}

/// What a thread shows of one of its fds.
pub(crate) fn label_of(task: &Task, process: &Member, tid: Pid, fd: Fd) -> Result<Label> {
    let peek = |address, to: &mut [u8]| task.peek_into(process, tid, address, to);
    FdTable::read_label(task.thread_info(process, tid)?.fd_labels, fd, peek)
        .map_err(|error| if error == ENOENT { EBADF } else { error })
}
