//! Queues a signal for this process, and wakes a thread that can take it.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::{Received, SigInfo};

use crate::base::abi::signal::{Handler, SigSet, Signal, plain_info, sender_field};
use crate::base::prelude::*;
use crate::base::registry::Role;
use crate::process::ptrace_hooks::{Event, TIMER_TAG};
use crate::process::task::Task;
use crate::process::{Thread, children, groups, log};

/// Queues what has reached this thread from other processes and from the host.
pub(crate) fn collect(task: &Task) {
    while let Some(received) = pal::signal::receive() {
        if let Received::FromGuest(info) | Received::FromHost(info) = &received {
            defer_if_behind(task, Signal(info.signal));
        }
        match received {
            Received::FromGuest(info) if task.process.parts.subsystems.claim(task, &info) => {}
            Received::FromGuest(info) if groups::is_move_request(&info) => groups::follow(task),
            Received::FromGuest(info) if !Signal(info.signal).is_valid() => {}
            Received::FromGuest(info) if info.for_thread != 0 => {
                to_thread(task, &task.thread, &info)
            }
            Received::FromGuest(info) => to_process(task, &info),
            Received::FromHost(info) if info.code == libc::SI_TIMER => from_timer(task, &info),
            Received::FromHost(info) if log::has_raised(info.signal) => {}
            Received::FromHost(info) => from_host(task, info),
            Received::ParentEnded => parent_ended(task),
        }
    }
}

/// Without this, a sender that is faster than [`collect`] would keep the thread there for ever.
fn defer_if_behind(task: &Task, signal: Signal) {
    const BACKLOG: usize = 256;
    let queued = || task.thread_signals().pending.len() + task.process_signals().pending.len();
    if signal.is_valid() && signal.is_real_time() && queued() >= BACKLOG {
        pal::signal::defer(signal.0);
    }
}

/// Collects the deferred signals of which none is queued any more. Tells whether there were such.
#[inline]
pub(crate) fn catch_up(task: &Task) -> bool {
    let queued = task.thread_signals().pending.set().0 | task.process_signals().pending.set().0;
    let drained = pal::signal::deferred() & !queued;
    if drained != 0 {
        pal::signal::resume(drained);
        collect(task);
    }
    drained != 0
}

fn from_timer(task: &Task, host: &SigInfo) {
    if host.fields[1] as i32 == TIMER_TAG {
        return task.tell_ptrace(Event::Timer);
    }
    let Some((info, is_for_thread)) = task.timers().fired(host) else { return };
    // The host has chosen the thread, if the timer names one.
    if is_for_thread { to_thread(task, &task.thread, &info) } else { to_process(task, &info) }
}

/// The real user of a process, which may have been reaped a moment ago.
fn user_of(task: &Task, pid: Pid) -> u32 {
    let registry = task.registry();
    match registry.process(pid) {
        Ok(process) => process.record.credentials.get().uid.real,
        Err(_) if !registry.has_other_ids() => task.config().uid,
        Err(_) => registry.departed_role(pid, Role::Sender).map_or(task.config().uid, |ids| ids.0),
    }
}

/// Translates the host's ids in a signal, and queues it.
fn from_host(task: &Task, mut info: SigInfo) {
    let [first, second, ..] = info.fields;
    let host_pid = HostPid::from_raw(first as i32);
    let uid = task.config().guest_uid((first >> 32) as u32);
    let mut is_for_thread = info.code == libc::SI_TKILL;
    let is_event = (1..libc::SI_KERNEL).contains(&info.code);
    // With `F_SETSIG`, the code and the band of an fd can look like a child's code and pid.
    let is_io = info.signal != libc::SIGCHLD
        && matches!((info.code, first), (1, 0x41) | (2, 0x304) | (3, 0x441));
    let child = (is_event && !is_io).then(|| children::child_pid(task, host_pid)).flatten();
    if is_event && (info.signal == libc::SIGCHLD || child.is_some()) {
        info.fields[0] =
            sender_field(child.unwrap_or(0), child.map_or(uid, |it| user_of(task, it)));
        let member = child.and_then(|child| task.registry().process(child).ok());
        if member.is_some_and(|member| children::has_dumped(&member, &info)) {
            info.code = libc::CLD_DUMPED;
        }
        if task
            .ptrace()
            .zip(child)
            .is_some_and(|(it, child)| it.hides_sigchld(task, child, info.code))
        {
            return;
        }
        let action = task.process_signals().action(info.signal);
        if info.signal == libc::SIGCHLD && action.discards_children() {
            children::forget_discarded(task);
            if action.handler == Handler::IGNORE {
                return;
            }
        }
    } else if is_event || info.code == libc::SI_SIGIO {
        let fd = task.files().signalled_fd(second as i32).map_or(-1, |fd| fd.0);
        info.fields[1] = u64::from(fd as u32);
    } else if info.code != libc::SI_KERNEL {
        // The host sends SIGPIPE and SIGXFSZ to the thread that wrote, as if from its own process.
        let is_own = host_pid == task.member().host;
        is_for_thread |= is_own;
        let uid = if is_own { task.credentials().uid.real } else { uid };
        info.fields[0] = sender_field(task.registry().guest_pid(host_pid), uid);
    }
    if is_for_thread { to_thread(task, &task.thread, &info) } else { to_process(task, &info) }
}

/// Does what sending a signal does at once, and says whether it is then to be queued. A tracer of the
/// thread `tid` sees even one that is ignored.
fn is_worth_queueing(
    task: &Task,
    tid: Pid,
    signal: i32,
    is_blocked: impl FnOnce() -> bool,
) -> bool {
    if signal == libc::SIGCONT {
        task.process_signals().continues.fetch_add(1, SeqCst);
        discard(task, SigSet::STOPPING);
        task.tell_ptrace(Event::Continued);
    } else if SigSet::STOPPING.has(signal) {
        discard(task, SigSet::of(&[libc::SIGCONT]));
    }
    let is_wanted = !task.process_signals().action(signal).ignores(signal)
        || is_blocked()
        || task.registry().tracee(tid).is_some();
    if !is_wanted {
        task.timers().discarded(SigSet::of(&[signal]), task.process_signals());
    }
    is_wanted
}

/// Drops these signals from the process and all its threads.
pub(crate) fn discard(task: &Task, unwanted: SigSet) {
    task.process_signals().pending.discard(unwanted);
    for thread in task.threads().values() {
        thread.signals.pending.discard(unwanted);
    }
    task.timers().discarded(unwanted, task.process_signals());
    task.signals_changed(SigSet(0));
}

/// Sends a valid signal to a thread of this process.
pub(crate) fn to_thread(task: &Task, thread: &Thread, info: &SigInfo) {
    if is_worth_queueing(task, thread.tid, info.signal, || thread.signals.mask().has(info.signal)) {
        thread.signals.pending.add(info);
        task.signals_changed(SigSet::of(&[info.signal]));
        if thread.signals.wanted().has(info.signal) {
            task.wake(thread);
        }
    }
}

/// Sends a valid signal to this process.
pub(crate) fn to_process(task: &Task, info: &SigInfo) {
    let is_blocked = || {
        let threads = task.threads();
        threads.get(&task.pid()).unwrap_or(&task.thread).signals.mask().has(info.signal)
    };
    if !is_worth_queueing(task, task.pid(), info.signal, is_blocked) {
        return;
    }
    task.process_signals().pending.add(info);
    task.signals_changed(SigSet::of(&[info.signal]));
    // Linux prefers the main thread, but a CPU timer's signal stays with the thread that ran.
    let is_sample = matches!(info.signal, libc::SIGPROF | libc::SIGVTALRM);
    let threads = task.threads();
    let (main, this) = (threads.get(&task.pid()), threads.get(&task.tid()));
    let preferred = if is_sample { [this, main] } else { [main, this] };
    let mut candidates = preferred.into_iter().flatten().chain(threads.values());
    if let Some(thread) = candidates.find(|thread| thread.signals.wanted().has(info.signal)) {
        task.wake(thread);
    }
}

/// Wakes other threads for pending signals of the process that this one will not take after all.
#[cold]
pub(crate) fn pass_on(task: &Task, signals: SigSet) {
    let mut left = signals.0 & task.process_signals().pending.set().0;
    if left == 0 {
        return;
    }
    for thread in task.threads().values().filter(|thread| thread.tid != task.tid()) {
        let wanted = thread.signals.wanted().0;
        if left & wanted != 0 {
            left &= !wanted;
            task.wake(thread);
        }
    }
}

/// The thread that forked this process has ended.
fn parent_ended(task: &Task) {
    let (parent, _) = task.member().record.parent.get();
    children::refresh_parent(task);
    let signal = task.parent_death_signal();
    if signal != 0 {
        let info = SigInfo {
            fields: [sender_field(parent, user_of(task, parent)), 0, 0, 0],
            ..plain_info(signal, libc::SI_USER)
        };
        match SigSet::UNBLOCKABLE.has(signal) && !task.registry().controls_job(&task.member()) {
            true => _ = pal::signal::send(task.member().host, None, &info),
            false => to_process(task, &info),
        }
    }
}
