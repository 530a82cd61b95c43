//! The threads that are traced, and the processes whose stops the LibOS makes in the host's place.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use zerocopy::FromBytes;

use super::Registry;
use super::record::Member;
use crate::base::prelude::*;

/// The thread that traces, and its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tracer {
    pub pid: Pid,
    pub tid: Pid,
}

impl Tracer {
    fn pack(self) -> u64 {
        u64::from(self.pid as u32) << 32 | u64::from(self.tid as u32)
    }
}

/// In place of a tracer, while an entry is being filled.
const CLAIMED: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TraceeState {
    Running,
    Stopped,
    /// After `PTRACE_LISTEN`.
    Listening,
    /// A first thread that has ended before the rest of its process.
    Zombie,
    /// Its tracer has yet to wait for it.
    Ended,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct TraceeFlags: u32 {
        const SEIZED = 1;
        /// The tracer had `CAP_SYS_PTRACE`, so a set-ID program keeps its rights.
        const CAPABLE = 1 << 1;
        /// Linux's `JOBCTL_TRAP_STOP` and `JOBCTL_TRAP_NOTIFY`.
        const TRAP_STOP = 1 << 2;
        const TRAP_NOTIFY = 1 << 3;
        /// It is new, and begins with a SIGSTOP.
        const SIGSTOP = 1 << 4;
        /// It has executed a program, and has yet to say so.
        const EXECUTED = 1 << 5;
    }
}

/// What a thread and its tracer have in common.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Tracee {
    tracer: AtomicU64,
    /// Tells one attachment from the next.
    pub attachment: AtomicU32,
    pub pid: AtomicI32,
    /// A [`TraceeState`], and the futex on which the thread waits while it is stopped.
    pub state: AtomicU32,
    /// What `wait` will give. For a stop it is 0 once it has.
    pub status: AtomicI32,
    /// The request that last resumed it, and the signal that came with that.
    pub resumed_by: AtomicU32,
    pub signal: AtomicI32,
    pub options: AtomicU32,
    flags: AtomicU32,
    /// Its real user when it last reported.
    pub uid: AtomicU32,
    /// Where it shows its registers while it is stopped, in its own memory.
    pub shown: AtomicU64,
    /// Its id before `execve`.
    pub former_tid: AtomicI32,
}

impl Tracee {
    pub fn tracer(&self) -> Option<Tracer> {
        let both = self.tracer.load(SeqCst);
        (both != 0 && both != CLAIMED)
            .then_some(Tracer { pid: (both >> 32) as Pid, tid: both as Pid })
    }

    pub fn set_tracer(&self, tracer: Tracer) {
        self.tracer.store(tracer.pack(), SeqCst);
    }

    pub fn state(&self) -> TraceeState {
        use TraceeState::*;
        let all = [Running, Stopped, Listening, Zombie, Ended];
        all.get(self.state.load(SeqCst) as usize).copied().unwrap_or(Running)
    }

    pub fn set_state(&self, state: TraceeState) {
        self.state.store(state as u32, SeqCst);
    }

    /// Returns whether it was in the state `old`.
    pub fn change_state(&self, old: TraceeState, new: TraceeState) -> bool {
        self.state.compare_exchange(old as u32, new as u32, SeqCst, SeqCst).is_ok()
    }

    pub fn flags(&self) -> TraceeFlags {
        TraceeFlags::from_bits_retain(self.flags.load(SeqCst))
    }

    pub fn raise(&self, flags: TraceeFlags) {
        self.flags.fetch_or(flags.bits(), SeqCst);
    }

    /// Clears these, and returns whether any was set.
    pub fn take(&self, flags: TraceeFlags) -> bool {
        self.flags.fetch_and(!flags.bits(), SeqCst) & flags.bits() != 0
    }
}

/// The job control of a process that is or was traced.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Job {
    /// The signal that has stopped it, or 0, and above that byte a count of its stops.
    pub stop: AtomicU32,
    /// The stop or continuation that its parent has yet to wait for, as a status.
    pub status: AtomicI32,
    /// Not zero if the host has continued it only so that the LibOS could hold it.
    pub hides_continuation: AtomicU32,
    /// Not zero if its parent hears of its end only once its tracer has.
    pub defers_sigchld: AtomicU32,
}

impl Job {
    pub fn stop_signal(&self) -> i32 {
        (self.stop.load(SeqCst) & 0xff) as i32
    }

    /// With 0 it is continued. Returns the signal that had stopped it.
    pub fn set_stop_signal(&self, signal: i32) -> i32 {
        let next = |old: u32| Some((old | 0xff).wrapping_add(1) | signal as u32);
        (self.stop.fetch_update(SeqCst, SeqCst, next).unwrap_or(0) & 0xff) as i32
    }

    pub(super) fn reset(&self) {
        self.status.store(0, SeqCst);
        for word in [&self.stop, &self.hides_continuation, &self.defers_sigchld] {
            word.store(0, SeqCst);
        }
    }
}

/// Where a thread waits for the answer to what it has asked of another process.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Answer {
    /// Odd while the thread waits. It is a futex.
    pub ticket: AtomicU32,
    /// A length or an error, as a syscall returns it.
    pub result: AtomicU64,
    /// That of the bytes, in the process that has answered.
    pub address: AtomicU64,
}

sedge_pal::shareable!(Tracee {
    tracer,
    attachment,
    pid,
    state,
    status,
    resumed_by,
    signal,
    options,
    flags,
    uid,
    shown,
    former_tid
});
sedge_pal::shareable!(Job { stop, status, hides_continuation, defers_sigchld });
sedge_pal::shareable!(Answer { ticket, result, address });

impl Registry {
    /// Whether the rest of this file has ever been used.
    #[inline]
    pub(crate) fn has_traced(&self) -> bool {
        self.has_traced.load(SeqCst) != 0
    }

    pub(crate) fn note_tracing(&self) {
        self.has_traced.store(1, SeqCst);
    }

    #[inline]
    pub(crate) fn tracee(&'static self, tid: Pid) -> Option<&'static Tracee> {
        let entry = self.tracees.get(tid as usize).filter(|_| self.has_traced());
        entry.filter(|it| it.tracer().is_some())
    }

    /// Every thread that is traced, with its id.
    pub(crate) fn tracees(&'static self) -> impl Iterator<Item = (Pid, &'static Tracee)> {
        let words = self.traced.iter().filter(|_| self.has_traced()).map(|word| word.load(SeqCst));
        let tids = (0..).zip(words).filter(|(_, word)| *word != 0).flat_map(|(index, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index * 64 + bit)
        });
        tids.filter_map(|tid| Some((tid, self.tracee(tid)?)))
    }

    pub(crate) fn tracees_in(
        &'static self,
        pid: Pid,
    ) -> impl Iterator<Item = (Pid, &'static Tracee)> {
        self.tracees().filter(move |(_, tracee)| tracee.pid.load(SeqCst) == pid)
    }

    /// Has `tracer` trace the thread `tid` of the process `pid`, unless another does.
    pub(crate) fn attach(
        &'static self,
        (pid, tid): (Pid, Pid),
        tracer: Tracer,
        options: u32,
        flags: TraceeFlags,
    ) -> Result<&'static Tracee> {
        let entry = self.tracees.get(tid as usize).ok_or(ESRCH)?;
        self.note_tracing();
        let claimed = entry.tracer.compare_exchange(0, CLAIMED, SeqCst, Relaxed);
        claimed.map_err(|_| EPERM.because("the thread is traced already"))?;
        entry.attachment.fetch_add(1, SeqCst);
        entry.pid.store(pid, SeqCst);
        entry.status.store(0, SeqCst);
        entry.resumed_by.store(libc::PTRACE_CONT, SeqCst);
        entry.options.store(options, SeqCst);
        entry.flags.store(flags.bits(), SeqCst);
        entry.set_state(TraceeState::Running);
        self.traced[tid as usize / 64].fetch_or(1 << (tid % 64), SeqCst);
        entry.set_tracer(tracer);
        Ok(entry)
    }

    /// Frees the thread's entry, and returns whether it had one.
    pub(crate) fn detach(&'static self, tid: Pid) -> bool {
        let Some((entry, tracer)) = self.tracee(tid).and_then(|it| Some((it, it.tracer()?))) else {
            return false;
        };
        let is_first =
            entry.tracer.compare_exchange(tracer.pack(), CLAIMED, SeqCst, Relaxed).is_ok();
        if is_first {
            self.traced[tid as usize / 64].fetch_and(!(1 << (tid % 64)), SeqCst);
            entry.set_state(TraceeState::Running);
            entry.tracer.store(0, SeqCst);
        }
        is_first
    }

    /// For a thread that takes over its process's id. Whoever waits for that id finds it throughout.
    pub(crate) fn move_tracee(&'static self, from: Pid, pid: Pid) {
        let moved = self.tracee(from).and_then(|old| Some((old, old.tracer()?)));
        let Some((old, tracer)) = moved else {
            self.detach(pid);
            return;
        };
        let options = old.options.load(SeqCst);
        let new = self.tracee(pid).or_else(|| self.attach((pid, pid), tracer, 0, old.flags()).ok());
        if let Some(new) = new {
            new.options.store(options, SeqCst);
            new.flags.store(old.flags().bits(), SeqCst);
            new.resumed_by.store(old.resumed_by.load(SeqCst), SeqCst);
            new.status.store(0, SeqCst);
            new.set_state(TraceeState::Running);
            new.set_tracer(tracer);
        }
        self.detach(from);
    }

    /// Whether the LibOS stops and continues this process, which the host then must not.
    #[inline]
    pub(crate) fn controls_job(&'static self, process: &Member) -> bool {
        self.has_traced()
            && (self.annex(process).job.stop_signal() != 0
                || self.tracees_in(process.pid).next().is_some())
    }

    pub(crate) fn answer(&self, tid: Pid) -> Option<&Answer> {
        self.answers.get(tid as usize)
    }
}
