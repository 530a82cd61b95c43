//! Looking into another process of the instance.

use core::sync::atomic::Ordering::Acquire;

use zerocopy::IntoBytes;

use super::proc_info::ProcInfo;
use super::task::Task;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::vfs::{FdTable, Label};

/// A thread that the caller may look into, and its process.
pub(crate) fn inspected(task: &Task, tid: Pid) -> Result<(Member, HostPid)> {
    let (member, host) = task.registry().thread(tid)?;
    let is_allowed =
        member.pid == task.pid() || task.with_credentials(|own| own.may_inspect(member.record));
    if is_allowed { Ok((member, host)) } else { Err(EPERM) }
}

/// What a process shows of one of its fds.
pub(crate) fn label_of(member: &Member, thread: HostPid, fd: Fd) -> Result<Label> {
    let peek = |address, to: &mut [u8]| pal::process::remote::peek(thread, address, to);
    let mut proc_info = ProcInfo::default();
    peek(member.record.proc_info.load(Acquire), proc_info.as_mut_bytes())?;
    FdTable::read_label(proc_info.fd_labels, fd, peek)
        .map_err(|error| if error == ENOENT { EBADF } else { error })
}
