//! Syscall dispatch.

#[macro_use]
mod declare;
mod refused;
mod table;

use core::fmt::{self, Formatter};

use sedge_pal::thread::Reply;
use syscalls::Sysno;

use crate::abi::{Arg, Call};
use crate::prelude::*;

/// What a call is about. `--trace` selects by these, and the support table is grouped by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    File,
    Desc,
    Memory,
    Process,
    Signal,
    Time,
    Network,
    Ipc,
    System,
}

impl Class {
    pub const ALL: [Self; 9] = {
        use Class::*;
        [File, Desc, Memory, Process, Signal, Time, Network, Ipc, System]
    };

    pub fn name(self) -> &'static str {
        ["file", "desc", "memory", "process", "signal", "time", "network", "ipc", "system"]
            [self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Full,
    /// Works, except as the text says.
    Partial(&'static str),
    /// Always fails with this error, for this reason.
    Refused(Errno, &'static str),
}

/// How to show one of a call's arguments.
pub(crate) struct Parameter {
    pub name: &'static str,
    pub is_output: bool,
    pub show: fn(&Call<'_>, &mut Formatter<'_>) -> fmt::Result,
}

impl Parameter {
    pub fn of<T: Arg>(name: &'static str) -> Self {
        Self {
            name,
            is_output: T::IS_OUTPUT,
            show: |call, f| call.neighbour::<T>(0).show_in(call, f),
        }
    }
}

/// Collects a call's parameters. They are code and not data, which would have to be relocated at
/// every start.
#[derive(Default)]
pub(crate) struct Parameters(pub smallvec::SmallVec<[Parameter; 6]>);

impl Parameters {
    pub fn parameter(&mut self, parameter: Parameter) {
        self.0.push(parameter);
    }
}

type Handler = fn(&Task, &[u64; 6]) -> Reply;

#[derive(Clone, Copy)]
pub(crate) struct Syscall {
    pub number: Sysno,
    pub class: Class,
    pub support: Support,
    pub handler: Handler,
    describe: fn(&mut Parameters),
    blocks: Option<fn(&[u64; 6]) -> bool>,
    pub is_address: bool,
}

impl Syscall {
    pub const fn new(
        number: Sysno,
        class: Class,
        handler: Handler,
        describe: fn(&mut Parameters),
    ) -> Self {
        let support = Support::Full;
        Self { number, class, support, handler, describe, blocks: None, is_address: false }
    }

    /// The call may take long or never return, so the trace shows its entry too.
    pub const fn blocking(self) -> Self {
        self.blocking_if(|_| true)
    }

    /// The same for a call with many commands, of which only some wait.
    pub const fn blocking_if(self, blocks: fn(&[u64; 6]) -> bool) -> Self {
        Self { blocks: Some(blocks), ..self }
    }

    pub const fn returns_address(self) -> Self {
        Self { is_address: true, ..self }
    }

    /// Says what differs from Linux.
    pub const fn partial(self, difference: &'static str) -> Self {
        Self { support: Support::Partial(difference), ..self }
    }

    /// For a call that stays out, but whose arguments Linux checks before it refuses a user.
    pub const fn refused(self, error: Errno, reason: &'static str) -> Self {
        Self { support: Support::Refused(error, reason), ..self }
    }

    pub fn may_block(&self, registers: &[u64; 6]) -> bool {
        self.blocks.is_some_and(|blocks| blocks(registers))
    }

    pub fn parameters(&self) -> Parameters {
        let mut parameters = Parameters::default();
        (self.describe)(&mut parameters);
        parameters
    }
}

/// Linux ignores the upper half of the number.
#[inline]
pub(crate) fn find(number: u64) -> Option<&'static Syscall> {
    table::TABLE.get(number as u32 as usize).copied().flatten()
}

/// The call's name, or `syscall_N` if Linux has none.
pub(crate) fn name(number: u64) -> impl fmt::Display {
    fmt::from_fn(move |f| match Sysno::new(number as u32 as usize) {
        Some(known) => f.write_str(known.name()),
        None => write!(f, "syscall_{}", number as i32),
    })
}

#[inline]
pub(crate) fn dispatch(task: &Task, number: u64, registers: &[u64; 6]) -> Reply {
    match find(number) {
        Some(call) => (call.handler)(task, registers),
        None => refuse(task, number, ENOSYS),
    }
}

#[cold]
#[inline(never)]
fn refuse(task: &Task, number: u64, error: Errno) -> Reply {
    Err(unsupported(task, format_args!("system call {}", name(number)), error)).into()
}

/// Warns, once per process, that the guest asked for something that Linux has and Sedge does not.
/// Returns `error`, for the handler to fail with.
#[cold]
pub(crate) fn unsupported(task: &Task, what: fmt::Arguments<'_>, error: Errno) -> Errno {
    const REMEMBERED: usize = 256;
    if tracing::enabled!(tracing::Level::WARN) {
        let (what, mut warned) = (format!("{what}"), task.process.warnings.lock());
        if warned.len() < REMEMBERED && !warned.contains(&what) {
            tracing::warn!(unsupported = what.as_str(), "Unsupported {what}");
            warned.push(what);
        }
    }
    error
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
