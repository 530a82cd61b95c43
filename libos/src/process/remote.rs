//! Looking into another process of the instance.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use zerocopy::IntoBytes;

use super::proc_info::ProcInfo;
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

/// What a process shows of one of its fds.
pub(crate) fn label_of(member: &Member, thread: HostPid, fd: Fd) -> Result<Label> {
    let peek = |address, to: &mut [u8]| pal::process::remote::peek(thread, address, to);
    let mut proc_info = ProcInfo::default();
    peek(member.record.proc_info.load(Acquire), proc_info.as_mut_bytes())?;
    FdTable::read_label(proc_info.fd_labels, fd, peek)
        .map_err(|error| if error == ENOENT { EBADF } else { error })
}
