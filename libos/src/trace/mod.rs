//! The syscall trace. docs/trace.md describes its lines.

mod arguments;
mod selection;

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use arguments::Arguments;
pub use arguments::{DIRECTORY_KEYS, parameter_names};
use sedge_pal::signal::SigInfo;
use sedge_pal::thread::Reply;
pub use selection::{Selection, SelectionError};

use crate::abi::{Arg, Quoted, Shown};
use crate::config::{LogFormat, MountSource};
use crate::prelude::*;
use crate::signal::Signal;
use crate::syscall;

/// Dispatches a call in an instance that traces or mocks some.
#[cold]
#[inline(never)]
pub(crate) fn observe(task: &Task, number: u64, registers: &[u64; 6]) -> Reply {
    task.process.syscalls.fetch_add(1, Relaxed);
    let config = task.config();
    let mock = config.mocked_syscalls.iter().find(|(mocked, _)| *mocked == number);
    let run = || match mock {
        Some(&(_, result)) => Errno::check(result as u64),
        None => syscall::dispatch(task, number, registers).result(),
    };
    if !tracing::enabled!(tracing::Level::TRACE) || !config.trace.shows(number) {
        return run().into();
    }

    let (call, name) = (syscall::find(number), syscall::name(number));
    let mut arguments = Arguments::before(task, call, registers);
    let is_split = call.is_some_and(|call| call.may_block(registers)) && !config.trace.failed_only;
    if is_split {
        let json_args = arguments.json();
        tracing::trace!(event = "enter", syscall = %name, %json_args, "---- {name}({arguments}) ...{}", arguments.directories());
    }
    let now =
        || if config.log_format == LogFormat::Json { pal::time::clock::monotonic() } else { 0 };
    let start = now();
    let result = run();
    let duration_ns = now() - start;
    if result.is_ok() && config.trace.failed_only || task.is_exiting() {
        return result.into();
    }

    config.trace.count(number);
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
        "---- {}{name}({arguments}) = {outcome}{}{}",
        if is_split { "return from " } else { "" },
        if mock.is_some() { " (mock)" } else { "" },
        arguments.directories(),
    );
    result.into()
}

/// Logs a signal that a thread takes, and what becomes of it.
#[inline]
pub(crate) fn signal(task: &Task, info: &SigInfo, action: &str) {
    if task.is_observed && task.config().trace.takes_signal() {
        let (signal, info) = (Signal::from_register(info.signal as u64), Shown(info));
        tracing::trace!(event = "signal", %signal, %info, action, "---- signal {signal} {info}: {action}");
    }
}

/// How a process ends.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Exited(u8),
    Killed(Signal),
}

#[inline]
pub(crate) fn exit(task: &Task, ending: Ending) {
    match ending {
        Ending::Exited(status) => {
            tracing::debug!(
                event = "exit",
                status,
                "process {} exited with status {status}",
                task.pid()
            )
        }
        Ending::Killed(signal) => {
            tracing::debug!(event = "exit", %signal, "process {} was killed by {signal}", task.pid())
        }
    }
}

/// Logs the guest's tree, against which `sedge explain` reads the paths that follow.
pub(crate) fn mounts(task: &Task) {
    for mount in &task.config().mounts {
        let (path, read_only) = (Quoted(&mount.path), mount.read_only);
        let suffix = if read_only { ", read-only" } else { "" };
        match (&mount.source, mount.source.host_path().map(Quoted)) {
            (MountSource::Tmpfs(_), _) => {
                tracing::debug!(event = "mount", %path, read_only, "mount {path} as tmpfs{suffix}")
            }
            (_, Some(source)) => {
                tracing::debug!(event = "mount", %path, %source, read_only, "mount {path} from {source}{suffix}")
            }
            (_, None) => {
                tracing::debug!(event = "mount", %path, read_only, "mount {path} as built in")
            }
        }
    }
}
