//! The tables of mounts. They name no source on the host.

use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::text::Text;
use crate::process::Task;
use crate::vfs::{Anchor, MountInfo, below_root};

const SPECIAL: &[u8] = b" \t\n\\";

struct Row {
    id: u32,
    parent: u32,
    device: u64,
    path: Vec<u8>,
    filesystem: &'static str,
    access: &'static str,
    options: String,
}

/// The number by which `mountinfo`, `fdinfo` and `statx` know a mount.
pub(crate) fn id(mount: u32) -> u32 {
    mount + 1
}

/// Adds the mounts at and below `anchor`, which lies in the mount `outer`.
fn collect(task: &Task, anchor: &Anchor, outer: Option<u32>, rows: &mut Vec<Row>) -> Result<()> {
    let (root, mount) = (&anchor.dentry, anchor.dentry.origin().mount);
    if let (Some(index), Some(spec)) = (mount.filter(|_| mount != outer), root.mount(task)) {
        let access = if root.is_read_only(task) { "ro" } else { "rw" };
        let (own_device, mut id, mut parent) =
            (root.stat(task)?.device, id(index), id(outer.unwrap_or(index)));
        for MountInfo { path, filesystem, device, is_noexec } in
            root.filesystem(task).describe(root)
        {
            let (path, device) = (join(&spec.path, path), device.unwrap_or(own_device));
            let options = options(root.is_nosuid(task), is_noexec);
            rows.push(Row { id, parent, device, path, filesystem, access, options });
            (id, parent) = (id + task.config().mounts.len() as u32, self::id(index));
        }
    }
    task.mounts().children(anchor).try_for_each(|child| collect(task, child, mount, rows))
}

fn options(is_nosuid: bool, is_noexec: bool) -> String {
    let given = [(is_nosuid, "nosuid,"), (is_noexec, "noexec,"), (true, "relatime")];
    given.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect()
}

fn table(task: &Task, push: impl Fn(&mut Text, Row)) -> Result<Text> {
    let (mut rows, mut out) = (Vec::new(), Text::default());
    collect(task, task.mounts().root(), None, &mut rows)?;
    let shown = |row: Row| Some(Row { path: below_root(task, &row.path)?, ..row });
    rows.into_iter().filter_map(shown).for_each(|row| push(&mut out, row));
    Ok(out)
}

pub(crate) fn mounts(task: &Task) -> Result<Text> {
    table(task, |out, Row { path, filesystem, access, options, .. }| {
        write!(out, "{filesystem} ");
        out.push_escaped(&path, SPECIAL);
        writeln!(out, " {filesystem} {access},{options} 0 0");
    })
}

pub(crate) fn mountinfo(task: &Task) -> Result<Text> {
    table(task, |out, Row { id, parent, device, path, filesystem, access, options }| {
        write!(out, "{id} {parent} {}:{} / ", libc::major(device), libc::minor(device));
        out.push_escaped(&path, SPECIAL);
        writeln!(out, " {access},{options} - {filesystem} {filesystem} {access}");
    })
}
