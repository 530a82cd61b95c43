//! Host programs that template functions ask.

use std::process::{Command, Output, Stdio};

use minijinja::{Error, State};

use super::failure;
use crate::path::quote;

/// Steps do not count a program's time, so a loop around one needs a limit of its own.
const MAX_PROGRAMS: usize = 200;

/// Runs a program to its end, whatever its status.
pub(super) fn run(state: &mut State<'_, '_>, command: &mut Command) -> Result<Output, Error> {
    const STARTED: &str = "programs started";
    let started = state.get_temp(STARTED).and_then(|count| count.as_usize()).unwrap_or(0);
    if started == MAX_PROGRAMS {
        return Err(failure(format!("it starts more than the limit of {MAX_PROGRAMS} programs")));
    }
    state.set_temp(STARTED, (started + 1).into());
    output(command)
}

/// [`run`] for a program that a template cannot start twice.
pub(super) fn output(command: &mut Command) -> Result<Output, Error> {
    let output = command.stdin(Stdio::null()).output();
    output.map_err(|error| failure(format!("cannot run {}: {error}", quote(command.get_program()))))
}

/// What a program printed, if it succeeded.
pub(super) fn stdout(program: &str, output: Output) -> Result<String, Error> {
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let reason = stderr.lines().last().unwrap_or("").trim();
        return Err(failure(format!("{program} failed ({}): {reason}", output.status)));
    }
    String::from_utf8(output.stdout)
        .map_err(|_| failure(format!("{program} printed text that is not UTF-8")))
}
