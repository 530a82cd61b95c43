//! Holds the other threads of a process that a signal is ending, and collects their registers.

use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::{self, Registers};
use sedge_pal::ipc::futex::Timeout;
use sedge_pal::time::clock::{self, Timespec};

use crate::base::abi::signal::SigSet;
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::process::signal::interrupt::sleep;
use crate::process::{Halt, Subsystem, Task};
use crate::ptrace::UserRegisters;

pub(super) struct ThreadState {
    pub tid: Pid,
    pub registers: UserRegisters,
    pub extended: Vec<u8>,
    pub pending: SigSet,
    pub mask: SigSet,
}

impl ThreadState {
    fn of(task: &Task, at: Halt) -> Self {
        let (mut general, signals) = (cpu::registers(), task.thread_signals());
        task.leave_trampoline(&mut general);
        let registers = match at {
            Halt::BetweenCalls => UserRegisters::new(&general, u64::MAX),
            _ => UserRegisters::new(
                &Registers { rax: Errno::ERESTARTSYS.to_register(), ..general },
                general.rax,
            ),
        };
        let (pending, mask) = (signals.pending.set(), signals.mask());
        Self { tid: task.tid(), registers, extended: UserRegisters::extended(), pending, mask }
    }
}

#[derive(Default)]
pub(crate) struct Halted {
    /// The thread that the signal has reached, or 0.
    first: AtomicI32,
    others: Mutex<Vec<ThreadState>>,
}

stateless!(Halted, |this| this.first.store(0, SeqCst));

impl Subsystem for Halted {
    fn name() -> &'static str {
        "core dump"
    }

    fn pause(&self, caller: &dyn Caller, at: Halt) -> bool {
        let (task, first) = (Task::of(caller), self.first.load(SeqCst));
        if first == 0 || first == task.tid() || task.must_exit() {
            return false;
        }
        let state = ThreadState::of(task, at);
        self.others.lock().push(state);
        // It ends with the process, or one by one if a tracer is to see that.
        while !task.must_exit() {
            let _ = sleep(None);
            pal::thread::take_attention();
        }
        pal::thread::want_attention();
        true
    }
}

/// The calling thread comes first, and one that is late is left out.
/// If another is ending the process already, this halts for that
/// one instead, and gives nothing.
pub(super) fn all_threads(task: &Task, patience_nanoseconds: i64) -> Vec<ThreadState> {
    let halted = task.subsystem::<Halted>();
    if halted.first.compare_exchange(0, task.tid(), SeqCst, SeqCst).is_err() {
        halted.pause(task, Halt::BetweenCalls);
        return Vec::new();
    }
    let end = clock::monotonic() + patience_nanoseconds;
    task.threads().values().for_each(|thread| task.wake(thread));
    while halted.others.lock().len() + 1 < task.thread_count() as usize && clock::monotonic() < end
    {
        pal::thread::take_attention();
        let at = Timespec::from_nanoseconds(clock::monotonic() + 100_000);
        let _ = sleep(Some(&Timeout { at, realtime: false }));
    }
    let mut all = vec![ThreadState::of(task, Halt::BetweenCalls)];
    all.append(&mut halted.others.lock());
    all
}
