//! What `ptrace` does as threads start, execute programs and end.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;

use super::state::{attachment, notice, options, resumed_by};
use super::watch::Watch;
use super::{ask, job, notify, release, serve, stop, watch};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::registry::{TraceeFlags, TraceeState, Tracer};
use crate::process::clone_args::{CloneArgs, CloneFlags};
use crate::process::ptrace_hooks::{Event, Ptrace};
use crate::process::{Subsystem, Task, exec, thread_exit};

pub(crate) struct Hooks;

impl Ptrace for Hooks {
    fn tell(&self, task: &Task, event: Event<'_>) {
        match event {
            Event::Attention(at) => stop::attend(task, at),
            Event::HandlerEntered if resumed_by(task).steps() => {
                _ = stop::trap(task, libc::SIGTRAP, 0)
            }
            Event::HandlerEntered => {}
            Event::Continued => job::resume(task),
            Event::Timer => watch::look(task),
            Event::Cloning(args, tid, pid) => attach_child(task, args, (pid, tid)),
            Event::CloneFailed(tid) => _ = task.registry().detach(tid),
            Event::Cloned(args, tid) => {
                _ = clone_event(args).map(|it| stop::event(task, it, tid as u64))
            }
            Event::VforkDone(tid) => {
                _ = stop::event(task, libc::PTRACE_EVENT_VFORK_DONE, tid as u64)
            }
            Event::Executing => executing(task),
            Event::ThreadExiting(status) => exiting(task, exit_status(task, status)),
            Event::ThreadExited(status) => thread_exited(task, exit_status(task, status)),
            Event::ProcessExiting(status) => process_exiting(task, status),
        }
    }

    fn is_stop_due(&self, task: &Task) -> bool {
        stop::is_due(task)
    }

    fn signal_stop(&self, task: &Task, info: SigInfo) -> Option<SigInfo> {
        stop::for_signal(task, info)
    }

    fn stop_process(&self, task: &Task, signal: i32) -> bool {
        job::stop(task, signal)
    }

    fn hides_sigchld(&self, task: &Task, child: Pid, code: i32) -> bool {
        job::hides_sigchld(task, child, code)
    }
}

fn clone_event(args: &CloneArgs) -> Option<i32> {
    match args.exit_signal.0 {
        _ if args.flags.contains(CloneFlags::CLONE_UNTRACED) => None,
        _ if args.flags.contains(CloneFlags::CLONE_VFORK) => Some(libc::PTRACE_EVENT_VFORK),
        libc::SIGCHLD => Some(libc::PTRACE_EVENT_FORK),
        _ => Some(libc::PTRACE_EVENT_CLONE),
    }
}

fn attach_child(task: &Task, args: &CloneArgs, (pid, tid): (Pid, Pid)) {
    let is_followed = args.flags.contains(CloneFlags::CLONE_PTRACE)
        || clone_event(args).is_some_and(|event| options(task).has_event(event));
    let own = attachment(task).filter(|_| is_followed);
    let Some((own, tracer)) = own.and_then(|it| Some((it, it.tracer()?))) else { return };
    let flags = own.flags() & (TraceeFlags::SEIZED | TraceeFlags::CAPABLE);
    let first = if flags.contains(TraceeFlags::SEIZED) {
        TraceeFlags::TRAP_STOP
    } else {
        TraceeFlags::SIGSTOP
    };
    if let Ok(new) = task.registry().attach((pid, tid), tracer, options(task).0, flags | first) {
        new.uid.store(task.credentials().uid.real, SeqCst);
    }
    if let Some(child) = task.registry().born_and_unborn().find(|it| it.pid == tid) {
        let defers =
            args.exit_signal.0 == libc::SIGCHLD && child.record.parent.get().0 != tracer.pid;
        job::of(task, &child).defers_sigchld.store(defers.into(), SeqCst);
    }
}

fn executing(task: &Task) {
    let (registry, pid, tid) = (task.registry(), task.pid(), task.tid());
    notice(task, None);
    if tid != pid {
        registry.move_tracee(tid, pid);
        let own = registry.tracees().filter(|(_, it)| it.tracer() == Some(Tracer { pid, tid }));
        own.for_each(|(_, tracee)| tracee.set_tracer(Tracer { pid, tid: pid }));
    }
    if let Some(tracee) = registry.tracee(pid) {
        tracee.former_tid.store(tid, SeqCst);
        tracee.raise(TraceeFlags::EXECUTED);
    }
}

fn exit_status(task: &Task, own: i32) -> i32 {
    task.subsystem::<Watch>().exit_status.lock().unwrap_or(own)
}

/// Makes the thread's last stop.
fn exiting(task: &Task, status: i32) {
    stop::event(task, libc::PTRACE_EVENT_EXIT, status as u64);
    notice(task, None);
}

fn orphan_tracees(task: &Task, is_gone: impl Fn(Tracer) -> bool) {
    let theirs = task.registry().tracees().filter(|(_, it)| it.tracer().is_some_and(&is_gone));
    theirs.for_each(|(tid, tracee)| release::orphan(task, tid, tracee));
}

fn thread_exited(task: &Task, status: i32) {
    orphan_tracees(task, |tracer| tracer.tid == task.tid());
    match task.registry().tracee(task.tid()) {
        Some(first) if task.tid() == task.pid() => first.set_state(TraceeState::Zombie),
        Some(tracee) => release::ended(task, task.tid(), tracee, status),
        None => {}
    }
}

fn process_exiting(task: &Task, status: i32) {
    if task.registry().tracees_in(task.pid()).next().is_some() {
        let status = *task.subsystem::<Watch>().exit_status.lock().get_or_insert(status);
        if task.has_other_threads() {
            thread_exit::kill_other_threads(task);
        }
        exiting(task, status);
        exec::wait_for_other_threads(task);
        release::process_ended(task, task.pid(), status);
    }
    orphan_tracees(task, |tracer| tracer.pid == task.pid());
}

/// Takes the signals by which tracers and tracees talk.
#[derive(Default)]
pub(crate) struct Messages;

stateless!(Messages);

impl Subsystem for Messages {
    fn name() -> &'static str {
        "ptrace messages"
    }

    fn is_message(info: &SigInfo) -> bool {
        ask::is_question(info) || notify::is_notification(info) || job::is_take_over(info)
    }

    fn receive(&self, caller: &dyn Caller, message: &SigInfo) {
        let task = Task::of(caller);
        if ask::is_question(message) {
            ask::answer(task, message, |question| serve::serve(task, question));
        } else if notify::is_notification(message) {
            watch::start(task);
            notify::receive(task, message);
        }
    }
}
