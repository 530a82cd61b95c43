//! The tables of mounts. They name no source on the host.

use sedge_pal::system::procfs::Source;

use crate::config::{MountSource, MountSpec};
use crate::prelude::*;
use crate::pseudo::text::Text;
use crate::vfs::{self, Anchor, Node};

const SPECIAL: &[u8] = b" \t\n\\";

struct Row {
    id: u32,
    parent: u32,
    device: u64,
    path: Vec<u8>,
    filesystem: &'static str,
    access: &'static str,
    is_noexec: bool,
}

/// The number by which `mountinfo`, `fdinfo` and `statx` know a mount.
pub(super) fn id(mount: u32) -> u32 {
    mount + 1
}

fn filesystem(spec: &MountSpec) -> &'static str {
    match spec.source {
        MountSource::Host(_) => "sedge",
        MountSource::Tmpfs(_) => "tmpfs",
        MountSource::Proc => "proc",
        MountSource::Dev => "devtmpfs",
        MountSource::Sys => "sysfs",
    }
}

/// Adds the mounts at and below `anchor`, which lies in the mount `outer`.
fn collect(task: &Task, anchor: &Anchor, outer: Option<u32>, rows: &mut Vec<Row>) -> Result<()> {
    let mount = anchor.node.origin().mount;
    if let (Some(index), Some(spec)) = (mount.filter(|_| mount != outer), anchor.node.mount(task)) {
        let (id, parent) = (id(index), id(outer.unwrap_or(index)));
        let is_read_only = spec.read_only && spec.source.host_path().is_some();
        let access = if is_read_only { "ro" } else { "rw" };
        let device = anchor.node.stat(task)?.device;
        let is_noexec = match (&spec.source, &anchor.node) {
            (MountSource::Host(_), Node::Host(file)) => {
                file.host.statfs().is_ok_and(|stat| stat.flags & libc::ST_NOEXEC != 0)
            }
            _ => false,
        };
        rows.push(Row {
            id,
            parent,
            device,
            path: spec.path.clone(),
            filesystem: filesystem(spec),
            access,
            is_noexec,
        });
        if let (MountSource::Dev, Ok(stat)) = (&spec.source, Source::Terminals.stat()) {
            let (own_id, path) =
                (id + task.config().mounts.len() as u32, vfs::join(&spec.path, b"pts"));
            rows.push(Row {
                id: own_id,
                parent: id,
                device: stat.device,
                path,
                filesystem: "devpts",
                access,
                is_noexec,
            });
        }
    }
    task.world().mounts.children(anchor).try_for_each(|child| collect(task, child, mount, rows))
}

fn options(is_noexec: bool) -> &'static str {
    if is_noexec { "noexec,relatime" } else { "relatime" }
}

fn table(task: &Task, push: impl Fn(&mut Text, Row)) -> Result<Text> {
    let (mut rows, mut out) = (Vec::new(), Text::default());
    collect(task, task.world().mounts.root(), None, &mut rows)?;
    rows.into_iter().for_each(|row| push(&mut out, row));
    Ok(out)
}

pub(super) fn mounts(task: &Task) -> Result<Text> {
    table(task, |out, Row { path, filesystem, access, is_noexec, .. }| {
        write!(out, "{filesystem} ");
        out.push_escaped(&path, SPECIAL);
        writeln!(out, " {filesystem} {access},{} 0 0", options(is_noexec));
    })
}

pub(super) fn mountinfo(task: &Task) -> Result<Text> {
    table(task, |out, Row { id, parent, device, path, filesystem, access, is_noexec }| {
        write!(out, "{id} {parent} {}:{} / ", libc::major(device), libc::minor(device));
        out.push_escaped(&path, SPECIAL);
        writeln!(out, " {access},{} - {filesystem} {filesystem} {access}", options(is_noexec));
    })
}
