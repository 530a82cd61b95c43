//! The files in `/dev/sedge`, by which a guest takes a snapshot, learns how it was restored, and
//! tells what it has changed.

use super::requests;
use crate::base::prelude::*;
use crate::fs::kernfs::Item;
use crate::fs::overlay;
use crate::process::Task;

/// The notes that hold what `sedge restore` was given.
pub(super) const GIVEN: [&str; 2] = ["snapshot.arguments", "snapshot.environment"];

/// `/dev/sedge`.
pub(crate) fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    let given = |note: &'static str| {
        Item::text(move || Ok(task.rundir().read(note.as_bytes()).unwrap_or_default()))
    };
    Ok(match names {
        [] => Item::directory_of("arguments changes environment reseeds snapshot"),
        ["arguments"] => given(GIVEN[0]),
        ["changes"] => Item::text(|| overlay::states(task)).with_permissions(0o400),
        ["environment"] => given(GIVEN[1]),
        ["reseeds"] => reseeds(task),
        ["snapshot"] => Item::text(|| requests::take_for_guest(task)),
        _ => return Err(ENOENT),
    })
}

/// `/dev/sedge/reseeds`.
fn reseeds(task: &Task) -> Item<'_> {
    let read = || Ok(if task.memory().lock().seeds.reseeds { "1\n" } else { "0\n" });
    let write = |text: &[u8]| {
        task.memory().lock().seeds.reseeds = match text.trim_ascii() {
            b"0" => false,
            b"1" => true,
            _ => return Err(EINVAL),
        };
        Ok(text.len())
    };
    Item::text(read).with_writer(write).with_permissions(0o666)
}
