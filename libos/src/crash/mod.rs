//! What a process leaves when a signal ends it: a report for the user, and a core file.

mod core_file;
mod halt;
mod notes;
mod report;

use sedge_pal::signal::SigInfo;

pub(crate) use self::halt::Halted;
pub use self::report::Crash;
use crate::base::prelude::*;
use crate::process::Task;

/// Runs before a signal ends the process. Returns whether it has begun a core file, as Linux does.
#[cold]
pub(crate) fn report(task: &Task, info: &SigInfo) -> bool {
    let limit = core_file::limit(task, info);
    // A thread that runs on could take a robust lock after its list has been released.
    let must_halt =
        limit.is_some() || task.memory().try_lock().is_some_and(|it| it.info.has_shared != 0);
    let patience = if limit.is_some() { 2_000_000_000 } else { 100_000_000 };
    let threads = if must_halt { halt::all_threads(task, patience) } else { Vec::new() };
    let warn = |error: &Errno| {
        tracing::warn!("cannot write the core file in the working directory: {error}")
    };
    let file = limit
        .filter(|_| !threads.is_empty())
        .and_then(|_| core_file::create(task).inspect_err(warn).ok());
    let written =
        file.zip(limit).map(|to| core_file::write(task, to, info, &threads).inspect_err(warn));
    report::report(task, info);
    written.is_some()
}
