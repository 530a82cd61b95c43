//! The calls that send signals.

use crate::base::abi::signal::{FullSigInfo, Signal};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::signal::kill::{
    from_caller, from_guest, send_to_all, send_to_group, send_to_process, send_to_thread,
};

syscalls! { Signal:
    kill(pid: Pid, signal: Signal);
    tkill(tid: Pid, signal: Signal);
    tgkill(pid: Pid, tid: Pid, signal: Signal);
    rt_sigqueueinfo(pid: Pid, signal: Signal, info: In<FullSigInfo>);
    rt_tgsigqueueinfo(pid: Pid, tid: Pid, signal: Signal, info: In<FullSigInfo>);
}

fn kill(task: &Task, pid: Pid, signal: Signal) -> Result<()> {
    let (registry, info) = (task.registry(), from_caller(task, signal, libc::SI_USER));
    match pid {
        1.. => send_to_process(task, &registry.process(pid)?, &info),
        0 => send_to_group(task, task.member().record.group.get().0, &info),
        -1 => match send_to_all(task, |member| ![1, task.pid()].contains(&member.pid), &info) {
            // Linux counts a process that refuses it as reached.
            Err(EPERM) => Ok(()),
            result => result,
        },
        _ => send_to_group(task, pid.checked_neg().ok_or(ESRCH)?, &info),
    }
}

fn tkill(task: &Task, tid: Pid, signal: Signal) -> Result<()> {
    send_to_thread(task, None, tid, &from_caller(task, signal, libc::SI_TKILL))
}

fn tgkill(task: &Task, pid: Pid, tid: Pid, signal: Signal) -> Result<()> {
    send_to_thread(task, Some(pid), tid, &from_caller(task, signal, libc::SI_TKILL))
}

fn rt_sigqueueinfo(task: &Task, pid: Pid, signal: Signal, info: In<FullSigInfo>) -> Result<()> {
    let info = from_guest(task, pid, signal, info)?;
    send_to_process(task, &task.registry().process(pid)?, &info)
}

fn rt_tgsigqueueinfo(
    task: &Task,
    pid: Pid,
    tid: Pid,
    signal: Signal,
    info: In<FullSigInfo>,
) -> Result<()> {
    if pid <= 0 || tid <= 0 {
        return Err(EINVAL);
    }
    send_to_thread(task, Some(pid), tid, &from_guest(task, tid, signal, info)?)
}
