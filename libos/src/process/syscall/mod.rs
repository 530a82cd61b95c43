//! What is declared of a syscall: its handler, how the trace shows it, and how well it is supported.

#[macro_use]
mod declare;

use core::fmt::{self, Formatter};

use sedge_pal::thread::Reply;
use syscalls::Sysno;

use super::task::Task;
use crate::base::abi::{Arg, Call};
use crate::base::prelude::*;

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

    /// For a call that stays out. Its handler may check the arguments first, as Linux does.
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
