//! The tables of mounts. They name no source on the host.

use sedge_pal::system::procfs::{HostTask, Source};

use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::process::Task;
use crate::vfs::{Anchor, Dentry, MountInfo, below_root};

/// What a mount calls itself if its type is whatever the host's is.
const OF_HOST: &str = "sedge";
const SPECIAL: &[u8] = b" \t\n\\";

pub(crate) struct Row {
    pub id: u32,
    pub parent: u32,
    pub device: u64,
    pub path: Vec<u8>,
    pub filesystem: String,
    pub access: &'static str,
    pub options: String,
}

/// The number by which `mountinfo`, `fdinfo` and `statx` know a mount.
pub(crate) fn id(mount: u32) -> u32 {
    mount + 1
}

/// Adds the mounts at and below `anchor`, which lies in the mount `outer`.
fn collect(
    task: &Task,
    host: &[u8],
    anchor: &Anchor,
    outer: Option<u32>,
    rows: &mut Vec<Row>,
) -> Result<()> {
    let (root, mount) = (&anchor.dentry, anchor.dentry.origin().mount);
    if let (Some(index), Some(spec)) = (mount.filter(|_| mount != outer), root.mount(task)) {
        let access = if root.is_read_only(task) { "ro" } else { "rw" };
        let (own_device, mut id, mut parent) = (
            crate::vfs::numbers::shown(task, root.stat(task)?.identity()).0,
            id(index),
            id(outer.unwrap_or(index)),
        );
        for MountInfo { path, filesystem, device, is_noexec } in
            root.filesystem(task).describe(root)
        {
            let (path, device) = (join(&spec.path, path), device.unwrap_or(own_device));
            let options = options(root.is_nosuid(task), is_noexec);
            let on_host = (filesystem == OF_HOST).then(|| type_on_host(host, root)).flatten();
            let filesystem = on_host.unwrap_or_else(|| filesystem.into());
            rows.push(Row { id, parent, device, path, filesystem, access, options });
            (id, parent) = (id + task.config().mounts.len() as u32, self::id(index));
        }
    }
    task.mounts().children(anchor).try_for_each(|child| collect(task, host, child, mount, rows))
}

fn options(is_nosuid: bool, is_noexec: bool) -> String {
    let given = [(is_nosuid, "nosuid,"), (is_noexec, "noexec,"), (true, "relatime")];
    given.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect()
}

/// The type that the host's `mountinfo` gives the mount in which `root` lies.
fn type_on_host(mountinfo: &[u8], root: &Dentry) -> Option<String> {
    let info = Source::FdInfo(HostTask::current_thread(), root.host_file()?.host.number());
    let id = text::value(&info.read().ok()?, "mnt_id")?;
    let line =
        text::lines(mountinfo).find(|line| text::decimal(text::first_word(line).0) == Some(id));
    let name = text::words(line?).skip_while(|word| word != b"-").nth(1)?;
    str::from_utf8(name).ok().map(String::from)
}

/// All mounts, with their paths from the instance's root.
pub(crate) fn rows(task: &Task) -> Result<Vec<Row>> {
    let host = Source::Task(HostTask::current_thread(), "mountinfo").read().unwrap_or_default();
    let mut rows = Vec::new();
    collect(task, &host, task.mounts().root(), None, &mut rows).map(|()| rows)
}

/// The names that `/proc/filesystems` lists, in its order.
pub(crate) fn filesystems(_: &Task) -> Result<Vec<String>> {
    let host = Source::System("filesystems").read()?;
    let names = text::lines(&host).filter_map(|line| text::words(line).last());
    Ok(names.map(|name| String::from_utf8_lossy(name).into()).collect())
}

fn table(task: &Task, push: impl Fn(&mut Text, Row)) -> Result<Text> {
    let (rows, mut out) = (rows(task)?, Text::default());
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
