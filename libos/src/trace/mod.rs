//! The syscall trace. docs/trace.md describes its lines.

mod arguments;
mod lookups;
mod selection;

use core::fmt;

use sedge_pal::thread::Reply;

use self::arguments::Arguments;
pub use self::arguments::{DIRECTORY_KEYS, parameter_names};
pub use self::selection::SelectionError;
use crate::base::abi::{Quoted, syscall_name};
use crate::base::config::LogFormat;
use crate::base::prelude::*;
use crate::dispatch;
use crate::process::Task;

/// Dispatches a call in an instance that traces or mocks some.
#[cold]
#[inline(never)]
pub(crate) fn observe(task: &Task, number: u64, registers: &[u64; 6]) -> Reply {
    task.log_state().count_call();
    let config = task.config();
    let mock = config.mocked_syscalls.iter().find(|(mocked, _)| *mocked == number);
    let run = || match mock {
        Some(&(_, result)) => Errno::check(result as u64),
        None => dispatch::dispatch(task, number, registers).result(),
    };
    if !tracing::enabled!(tracing::Level::TRACE) || !config.trace.shows(number) {
        return run().into();
    }

    let (call, name) = (dispatch::find(number), syscall_name(number));
    let mut arguments = Arguments::before(task, call, registers);
    let is_split = call.is_some_and(|call| call.may_block(registers)) && !config.trace.failed_only;
    if is_split {
        let json_args = arguments.json();
        tracing::trace!(event = "enter", syscall = %name, %json_args, "---- {name}({arguments}) ...{}", arguments.directories());
    }
    let now =
        || if config.log_format == LogFormat::Json { pal::time::clock::monotonic() } else { 0 };
    let start = now();
    task.call().reason.take();
    let result = run();
    let is_its = |(errno, _): &(i32, _)| result.is_err_and(|error| error.number() == *errno);
    // A reader of the line would take those words for the start of its directories.
    let reason =
        task.call().reason.take().filter(is_its).map(|(_, it)| it.replace(" (in ", " in "));
    let duration_ns = now() - start;
    if result.is_ok() && config.trace.failed_only || task.is_exiting() {
        return result.into();
    }

    if let (true, Ok(len)) = (config.logs_lookups, result) {
        lookups::log(task, number, registers, len);
    }
    config.trace.count(number);
    arguments.after(result);
    let outcome = fmt::from_fn(|f| match result {
        Ok(value) if call.is_some_and(|call| call.is_address) => write!(f, "{value:#x}"),
        Ok(value) => write!(f, "{}", value as i64),
        Err(error) => {
            write!(f, "-{} {error}", error.number())?;
            reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
        }
    });
    tracing::trace!(
        event = if is_split { "return" } else { "call" },
        syscall = %name,
        json_args = %arguments.json(),
        result = result.unwrap_or_else(Errno::to_register) as i64,
        errno = result.err().and_then(Errno::name),
        reason = reason.as_deref(),
        duration_ns,
        "---- {}{name}({arguments}) = {outcome}{}{}",
        if is_split { "return from " } else { "" },
        if mock.is_some() { " (mock)" } else { "" },
        arguments.directories(),
    );
    result.into()
}

/// Logs the guest's tree, against which `sedge explain` reads the paths that follow.
pub(crate) fn mounts(task: &Task) {
    for mount in &task.config().mounts {
        let (path, read_only) = (Quoted(&mount.path), mount.read_only);
        let suffix = if read_only { ", read-only" } else { "" };
        match mount.host_path().map(Quoted) {
            _ if mount.lower.is_some() => {
                tracing::debug!(event = "mount", %path, read_only, overlay = true, "mount {path} as overlay{suffix}")
            }
            _ if mount.is_temporary => {
                tracing::debug!(event = "mount", %path, read_only, "mount {path} as tmpfs{suffix}")
            }
            Some(source) => {
                tracing::debug!(event = "mount", %path, %source, read_only, "mount {path} from {source}{suffix}")
            }
            None => {
                tracing::debug!(event = "mount", %path, read_only, "mount {path} as built in")
            }
        }
    }
}
