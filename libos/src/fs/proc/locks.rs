//! `/proc/locks`, and the same lines in `fdinfo`.

use sedge_pal::system::procfs::Source;

use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::process::Task;

pub(crate) fn list(task: &Task) -> Result<Text> {
    let mut out = Text::default();
    for line in text::lines(&Source::System("locks").read()?) {
        push_lock(task, &mut out, line, false);
    }
    Ok(out)
}

/// Writes a line of the host's list of locks with the guest's pid. A lock that belongs to no
/// process of the instance is left out unless it `is_held` through one of the instance's files.
pub(super) fn push_lock(task: &Task, out: &mut Text, line: &[u8], is_held: bool) {
    // The pid comes before the file, the start and the end.
    let index = text::words(line).count().saturating_sub(4);
    let host = text::words(line).nth(index).and_then(text::decimal).unwrap_or(0);
    match task.registry().guest_pid(HostPid::from_raw(host)) {
        0 if !is_held => {}
        0 => out.push_replacing(line, index, host.min(0)),
        pid => out.push_replacing(line, index, pid),
    }
}
