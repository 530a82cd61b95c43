//! Runs a guest for a command that reads its trace as it is made.

use std::io::{self, BufRead};

use sedge_runtime::launcher::Launcher;

use crate::output::{FAILURE, Failed, Outcome};

/// Another process calls `read`, and then `finish` with its result and the guest's exit status.
/// Gives that status, unless one of the two fails.
pub fn run<T>(
    launcher: Launcher,
    read: impl FnOnce(&mut dyn BufRead) -> io::Result<T>,
    finish: impl FnOnce(T, i32) -> Outcome<()>,
) -> Outcome<i32> {
    let finish = |read: io::Result<T>, status| {
        let read = read.map_err(|error| Failed::from(format!("cannot read the trace: {error}")));
        let finished = read.and_then(|result| finish(result, status));
        finished.map_or_else(|failed| failed.report("sedge", FAILURE), |()| status)
    };
    // SAFETY: this is the `sedge` executable, and no command starts a thread before it launches.
    Ok(unsafe { launcher.run_traced(read, finish) }?)
}
