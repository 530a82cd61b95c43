//! Queues a signal for this process, and wakes a thread that can take it.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::{Received, SigInfo};

use super::abi::sender_field;
use super::{Handler, SigSet, Signal, file};
use crate::prelude::*;
use crate::process::{Thread, exit, groups, wait};
use crate::snapshot::{freeze, wire};
use crate::time::posix;

/// Queues what has reached this thread from other processes and from the host.
pub(crate) fn collect(task: &Task) {
    while let Some(received) = pal::signal::receive() {
        if let Received::FromGuest(info) | Received::FromHost(info) = &received {
            defer_if_behind(task, Signal(info.signal));
        }
        match received {
            Received::FromGuest(info) if wire::is_request(&info) => {
                freeze::note_request(task, &info)
            }
            Received::FromGuest(info) if groups::is_move_request(&info) => groups::follow(task),
            Received::FromGuest(info) if !Signal(info.signal).is_valid() => {}
            Received::FromGuest(info) if info.for_thread != 0 => {
                to_thread(task, &task.thread, &info)
            }
            Received::FromGuest(info) => to_process(task, &info),
            Received::FromHost(info) if info.code == libc::SI_TIMER => from_timer(task, &info),
            Received::FromHost(info) if crate::log::has_raised(info.signal) => {}
            Received::FromHost(info) => from_host(task, info),
            Received::ParentEnded => exit::parent_ended(task),
        }
    }
}

/// Without this, a sender that is faster than [`collect`] would keep the thread there for ever.
fn defer_if_behind(task: &Task, signal: Signal) {
    const BACKLOG: usize = 256;
    let queued = || task.thread.signals.pending.len() + task.process.signals.pending.len();
    if signal.is_valid() && signal.is_real_time() && queued() >= BACKLOG {
        pal::signal::defer(signal.0);
    }
}

/// Collects the deferred signals of which none is queued any more. Tells whether there were such.
#[inline]
pub(super) fn catch_up(task: &Task) -> bool {
    let queued = task.thread.signals.pending.set().0 | task.process.signals.pending.set().0;
    let drained = pal::signal::deferred() & !queued;
    if drained != 0 {
        pal::signal::resume(drained);
        collect(task);
    }
    drained != 0
}

fn from_timer(task: &Task, host: &SigInfo) {
    let Some((info, is_for_thread)) = task.process.timers.lock().fired(host) else { return };
    // The host has chosen the thread, if the timer names one.
    if is_for_thread { to_thread(task, &task.thread, &info) } else { to_process(task, &info) }
}

/// Translates the host's ids in a signal, and queues it.
fn from_host(task: &Task, mut info: SigInfo) {
    let [first, second, ..] = info.fields;
    let host_pid = HostPid::from_raw(first as i32);
    let uid = task.world().guest_uid((first >> 32) as u32);
    let mut is_for_thread = info.code == libc::SI_TKILL;
    let is_event = (1..libc::SI_KERNEL).contains(&info.code);
    let child = is_event.then(|| wait::child_pid(task, host_pid)).flatten();
    if is_event && (info.signal == libc::SIGCHLD || child.is_some()) {
        info.fields[0] = sender_field(child.unwrap_or(0), uid);
        let action = task.process.signals.action(info.signal);
        if info.signal == libc::SIGCHLD && action.discards_children() {
            wait::forget_discarded(task);
            if action.handler == Handler::IGNORE {
                return;
            }
        }
    } else if is_event || info.code == libc::SI_SIGIO {
        let is_it = |open: &crate::fd::SavedFd| open.file.host.number() == second as i32;
        let fd = task.process.files.list().into_iter().find(is_it).map_or(-1, |open| open.fd.0);
        info.fields[1] = u64::from(fd as u32);
    } else if info.code != libc::SI_KERNEL {
        // The host sends SIGPIPE and SIGXFSZ to the thread that wrote, as if from its own process.
        is_for_thread |= host_pid == task.process.member.host;
        info.fields[0] = sender_field(task.registry().guest_pid(host_pid), uid);
    }
    if is_for_thread { to_thread(task, &task.thread, &info) } else { to_process(task, &info) }
}

/// Does what sending a signal does at once, and says whether it is then to be queued.
fn is_worth_queueing(task: &Task, signal: i32, is_blocked: impl FnOnce() -> bool) -> bool {
    if signal == libc::SIGCONT {
        task.process.signals.continues.fetch_add(1, SeqCst);
        discard(task, SigSet::STOPPING);
    } else if SigSet::STOPPING.has(signal) {
        discard(task, SigSet::of(&[libc::SIGCONT]));
    }
    let is_wanted = !task.process.signals.action(signal).ignores(signal) || is_blocked();
    if !is_wanted {
        posix::discarded(task, SigSet::of(&[signal]));
    }
    is_wanted
}

/// Drops these signals from the process and all its threads.
pub(super) fn discard(task: &Task, unwanted: SigSet) {
    task.process.signals.pending.discard(unwanted);
    for thread in task.process.threads.lock().values() {
        thread.signals.pending.discard(unwanted);
    }
    posix::discarded(task, unwanted);
    file::update(task, SigSet(0));
}

/// Sends a valid signal to a thread of this process.
pub(crate) fn to_thread(task: &Task, thread: &Thread, info: &SigInfo) {
    if is_worth_queueing(task, info.signal, || thread.signals.mask().has(info.signal)) {
        thread.signals.pending.add(info);
        file::update(task, SigSet::of(&[info.signal]));
        if thread.signals.wanted().has(info.signal) {
            thread.wake(task);
        }
    }
}

/// Sends a valid signal to this process.
pub(crate) fn to_process(task: &Task, info: &SigInfo) {
    let is_blocked = || {
        let threads = task.process.threads.lock();
        threads.get(&task.pid()).unwrap_or(&task.thread).signals.mask().has(info.signal)
    };
    if !is_worth_queueing(task, info.signal, is_blocked) {
        return;
    }
    task.process.signals.pending.add(info);
    file::update(task, SigSet::of(&[info.signal]));
    // Linux prefers the main thread, but a CPU timer's signal stays with the thread that ran.
    let is_sample = matches!(info.signal, libc::SIGPROF | libc::SIGVTALRM);
    let threads = task.process.threads.lock();
    let (main, this) = (threads.get(&task.pid()), threads.get(&task.tid()));
    let preferred = if is_sample { [this, main] } else { [main, this] };
    let mut candidates = preferred.into_iter().flatten().chain(threads.values());
    if let Some(thread) = candidates.find(|thread| thread.signals.wanted().has(info.signal)) {
        thread.wake(task);
    }
}

/// Wakes other threads for pending signals of the process that this one will not take after all.
#[cold]
pub(crate) fn pass_on(task: &Task, signals: SigSet) {
    let mut left = signals.0 & task.process.signals.pending.set().0;
    if left == 0 {
        return;
    }
    for thread in task.process.threads.lock().values().filter(|thread| thread.tid != task.tid()) {
        let wanted = thread.signals.wanted().0;
        if left & wanted != 0 {
            left &= !wanted;
            thread.wake(task);
        }
    }
}
