//! Telling a parent or a tracer that `wait` has something for it.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;

use crate::base::abi::signal::{ActionFlags, Handler, plain_info, sender_field};
use crate::base::prelude::*;
use crate::process::signal::route;
use crate::process::{Task, children};

/// The code of a SIGCHLD that only has `wait` look again.
const LOOK_AGAIN: i32 = 0x7f;

/// What `waitid` says of a child that has this status.
pub(super) fn describe((tid, uid): (Pid, u32), status: i32) -> SigInfo {
    let (code, value) = match (status & 0x7f, status >> 8) {
        (0, code) => (libc::CLD_EXITED, code),
        (0x7f, 0xff) => (libc::CLD_CONTINUED, libc::SIGCONT),
        (0x7f, signal) => (libc::CLD_STOPPED, signal),
        (signal, _) if status & 0x80 != 0 => (libc::CLD_DUMPED, signal),
        (signal, _) => (libc::CLD_KILLED, signal),
    };
    SigInfo {
        fields: [sender_field(tid, uid), value as u64, 0, 0],
        ..plain_info(libc::SIGCHLD, code)
    }
}

/// Sends `info`, a SIGCHLD, to the process `pid`.
pub(super) fn send(task: &Task, pid: Pid, info: &SigInfo) {
    match task.registry().process(pid) {
        Ok(process) if process.pid == task.pid() => receive(task, info),
        Ok(process) if !process.is_reaper() => _ = pal::signal::carry(process.host, None, info),
        _ => {}
    }
}

pub(super) fn wake(task: &Task, pid: Pid) {
    send(task, pid, &plain_info(libc::SIGCHLD, LOOK_AGAIN));
}

/// No guest can send another process a signal with such a code.
pub(super) fn is_notification(info: &SigInfo) -> bool {
    info.signal == libc::SIGCHLD && info.code > 0
}

pub(super) fn receive(task: &Task, info: &SigInfo) {
    let action = task.process_signals().action(libc::SIGCHLD);
    let is_wanted = children::has_ended(info) || !action.flags.contains(ActionFlags::SA_NOCLDSTOP);
    if info.code != LOOK_AGAIN && is_wanted && action.handler != Handler::IGNORE {
        route::to_process(task, info);
    }
    for thread in task.threads().values().filter(|thread| thread.is_waiting.load(SeqCst)) {
        task.wake(thread);
    }
}
