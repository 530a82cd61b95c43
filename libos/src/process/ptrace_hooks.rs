//! Where the life of a thread meets `ptrace`, which lies above.

use once_cell::race::OnceRef;
use sedge_pal::signal::SigInfo;

use super::clone_args::CloneArgs;
use super::subsystem::Halt;
use super::task::Task;
use crate::base::prelude::*;

/// The tag of the host timers that `ptrace` sets. No timer of a guest's has it.
pub(crate) const TIMER_TAG: i32 = -1;

pub(crate) trait Ptrace: Sync {
    /// The thread may stop here. No lock is held.
    fn tell(&self, task: &Task, event: Event<'_>);

    /// Whether a traced thread must leave the call that it is in.
    fn is_stop_due(&self, task: &Task) -> bool;

    /// Shows the tracer a signal that the thread has taken, and gives the one to act on.
    fn signal_stop(&self, task: &Task, info: SigInfo) -> Option<SigInfo>;

    /// Stops the process. Returns false if that is for the host to do.
    fn stop_process(&self, task: &Task, signal: i32) -> bool;

    /// Whether what the host says of a child, by this `si_code`, is not for the guest to hear.
    fn hides_sigchld(&self, task: &Task, child: Pid, code: i32) -> bool;
}

/// A status is as `wait` gives it.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// The thread is about to look for a signal.
    Attention(Halt),
    HandlerEntered,
    /// The process has been sent SIGCONT.
    Continued,
    Timer,
    /// A thread is about to start with this id, in the process with the second one.
    Cloning(&'a CloneArgs, Pid, Pid),
    CloneFailed(Pid),
    Cloned(&'a CloneArgs, Pid),
    VforkDone(Pid),
    /// `execve` can no longer fail, and the thread is the only one.
    Executing,
    ThreadExiting(i32),
    ThreadExited(i32),
    ProcessExiting(i32),
}

static PTRACE: OnceRef<'static, &dyn Ptrace> = OnceRef::new();

pub(crate) fn register_ptrace(ptrace: &'static &dyn Ptrace) {
    PTRACE.get_or_init(|| ptrace);
}

impl Task {
    /// `None` as long as nothing in the instance has been traced.
    #[inline]
    pub(super) fn ptrace(&self) -> Option<&'static dyn Ptrace> {
        self.registry().has_traced().then(|| PTRACE.get().copied())?
    }

    #[inline]
    pub(super) fn tell_ptrace(&self, event: Event<'_>) {
        if let Some(ptrace) = self.ptrace() {
            ptrace.tell(self, event);
        }
    }
}
