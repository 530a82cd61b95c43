//! The syscall trace. docs/trace.md describes its lines.

mod selection;

use core::fmt::{self, Write};
use core::ops::Range;

use sedge_pal::signal::SigInfo;
pub use selection::{Selection, SelectionError};
use smallvec::SmallVec;

use crate::abi::{Arg, Call, Hex, Shown};
use crate::log::Json;
use crate::prelude::*;
use crate::signal::Signal;
use crate::syscall::{self, Parameter, Parameters, Support, Syscall};

/// Keeps a text line within what a pipe writes at once.
const ARGUMENT_LIMIT: usize = 1200;

/// A call's arguments as text. Inputs are read before the call can change or unmap them.
struct Arguments<'a> {
    registers: &'a [u64; 6],
    parameters: Parameters,
    text: String,
    parts: SmallVec<[Range<usize>; 6]>,
}

impl<'a> Arguments<'a> {
    fn before(call: Option<&Syscall>, registers: &'a [u64; 6]) -> Self {
        let parameters = match call.filter(|call| !matches!(call.support, Support::Refused(..))) {
            Some(call) => call.parameters(),
            None => {
                Parameters(["a0", "a1", "a2", "a3", "a4", "a5"].map(Parameter::of::<Hex>).into())
            }
        };
        let mut this = Self {
            registers,
            parameters,
            text: String::with_capacity(256),
            parts: SmallVec::new(),
        };
        this.parts = (0..this.parameters.0.len()).map(|index| this.render(index, None)).collect();
        this
    }

    fn after(&mut self, result: Result<u64>) {
        for index in 0..self.parts.len() {
            if self.parameters.0[index].is_output {
                self.parts[index] = self.render(index, Some(result));
            }
        }
    }

    fn render(&mut self, index: usize, result: Option<Result<u64>>) -> Range<usize> {
        let (start, call) = (self.text.len(), Call { registers: self.registers, index, result });
        let show = self.parameters.0[index].show;
        let _ = write!(self.text, "{}", fmt::from_fn(|f| show(&call, f)));
        if self.text.len() > start + ARGUMENT_LIMIT {
            self.text.truncate(self.text.floor_char_boundary(start + ARGUMENT_LIMIT));
            self.text.push_str("...");
        }
        start..self.text.len()
    }

    fn values(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| &self.text[part.clone()])
    }

    /// An object with each argument by name: a number if it is one, and else its text.
    fn json(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            f.write_char('{')?;
            for (index, (parameter, value)) in
                self.parameters.0.iter().zip(self.values()).enumerate()
            {
                write!(f, r#"{}"{}":"#, if index == 0 { "" } else { "," }, parameter.name)?;
                let is_octal = value.len() > 1 && value.starts_with('0');
                match value.parse::<i64>() {
                    Ok(number) if !is_octal => write!(f, "{number}")?,
                    _ => write!(f, "{}", Json(value))?,
                }
            }
            f.write_char('}')
        })
    }
}

impl fmt::Display for Arguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values().enumerate().try_for_each(|(index, value)| {
            f.write_str(if index == 0 { "" } else { ", " })?;
            f.write_str(value)
        })
    }
}

/// Dispatches a call in an instance that traces or mocks some.
#[cold]
pub(crate) fn observe(task: &Task, number: u64, registers: &[u64; 6]) -> Result<u64> {
    let config = task.config();
    let mock = config.mocked_syscalls.iter().find(|(mocked, _)| *mocked == number);
    let run = || match mock {
        Some(&(_, result)) => Errno::check(result as u64),
        None => syscall::dispatch(task, number, registers),
    };
    if !tracing::enabled!(tracing::Level::TRACE) || !config.trace.shows(number) {
        return run();
    }

    let (call, name) = (syscall::find(number), syscall::name(number));
    let mut arguments = Arguments::before(call, registers);
    let is_split = call.is_some_and(|call| call.is_blocking) && !config.trace.failed_only;
    if is_split {
        let json_args = arguments.json();
        tracing::trace!(event = "enter", syscall = %name, %json_args, "---- {name}({arguments}) ...");
    }
    let start = pal::clock::monotonic();
    let result = run();
    let duration_ns = pal::clock::monotonic() - start;
    if result.is_ok() && config.trace.failed_only || task.is_exiting() {
        return result;
    }

    arguments.after(result);
    let outcome = fmt::from_fn(|f| match result {
        Ok(value) if call.is_some_and(|call| call.is_address) => write!(f, "{value:#x}"),
        Ok(value) => write!(f, "{}", value as i64),
        Err(error) => write!(f, "-{} {error}", error.number()),
    });
    tracing::trace!(
        event = if is_split { "return" } else { "call" },
        syscall = %name,
        json_args = %arguments.json(),
        result = result.unwrap_or_else(Errno::to_register) as i64,
        errno = result.err().and_then(Errno::name),
        duration_ns,
        "---- {}{name}({arguments}) = {outcome}{}",
        if is_split { "return from " } else { "" },
        if mock.is_some() { " (mock)" } else { "" },
    );
    result
}

/// Logs a signal that a thread takes, and what becomes of it.
#[inline]
pub(crate) fn signal(task: &Task, info: &SigInfo, action: &str) {
    if task.is_observed && !task.config().trace.hides_signals {
        let (signal, info) = (Signal::from_register(info.signal as u64), Shown(info));
        tracing::trace!(event = "signal", %signal, %info, action, "---- signal {signal} {info}: {action}");
    }
}
