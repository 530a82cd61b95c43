//! Finds the handler of a syscall.

use sedge_pal::thread::Reply;
use syscalls::Sysno;

use crate::base::prelude::*;
use crate::modules;
use crate::process::Task;
use crate::process::call::Restart;
use crate::process::syscall::{Support, Syscall};
use crate::syscalls::refused::refuse;

static TABLE: [Option<&Syscall>; 512] = {
    let mut table = [None; _];
    let [restart] = SYSCALLS else { panic!() };
    table[restart.number as usize] = Some(restart);
    let mut modules = modules::SYSCALLS;
    while let [calls, other_modules @ ..] = modules {
        let mut calls = *calls;
        while let [call, other_calls @ ..] = calls {
            assert!(table[call.number as usize].is_none(), "a syscall is declared twice");
            table[call.number as usize] = Some(call);
            calls = other_calls;
        }
        modules = other_modules;
    }
    table
};

/// Linux ignores the upper half of the number.
#[inline]
pub(crate) fn find(number: u64) -> Option<&'static Syscall> {
    TABLE.get(number as u32 as usize).copied().flatten()
}

#[inline]
pub(crate) fn dispatch(task: &Task, number: u64, registers: &[u64; 6]) -> Reply {
    match find(number) {
        Some(call) => (call.handler)(task, registers),
        None => refuse(task, number, ENOSYS),
    }
}

syscalls! { Signal:
    restart_syscall();
}

/// A sleep goes on inside its own handler, unless a tracer has stopped the thread.
fn restart_syscall(task: &Task) -> Result<u64> {
    let Restart { number, arguments, end } = task.call().restart.get().ok_or(EINTR)?;
    let result = pal::time::clock::with_end(end, || dispatch(task, number, &arguments)).result();
    if !result.is_err_and(Errno::is_interruption) {
        task.call().restart.set(None);
    }
    result
}

/// A row of the support table.
pub struct SyscallInfo {
    pub number: u64,
    pub name: &'static str,
    /// `None` for a call that Sedge does not know, which gets `ENOSYS`.
    pub class_and_support: Option<(&'static str, Support)>,
}

/// Every syscall of Linux on x86-64, by number.
pub fn syscalls() -> impl Iterator<Item = SyscallInfo> {
    Sysno::iter().map(|call| SyscallInfo {
        number: call.id() as u64,
        name: call.name(),
        class_and_support: find(call.id() as u64).map(|call| (call.class.name(), call.support)),
    })
}
