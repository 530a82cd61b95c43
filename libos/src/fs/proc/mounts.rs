//! The tables of mounts. Only a container's name a source on the host.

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
    /// The directory of its file system that it shows, and its source, as `mountinfo` spells them.
    root: Vec<u8>,
    source: Vec<u8>,
    superblock_options: Vec<u8>,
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
    let is_real = task.config().has_real_mounts();
    if let (Some(index), Some(spec)) = (mount.filter(|_| mount != outer), root.mount(task)) {
        let access = if root.is_read_only(task) || is_real && spec.read_only { "ro" } else { "rw" };
        let (own_device, mut id, mut parent) = (
            crate::vfs::numbers::shown(task, root.stat(task)?.identity()).0,
            id(index),
            id(outer.unwrap_or(index)),
        );
        for MountInfo { path, filesystem, device, is_noexec } in
            root.filesystem(task).describe(root)
        {
            let (path, device) = (join(&spec.path, path), device.unwrap_or(own_device));
            // A mount of the same path covers one that only seems to be there.
            if path != spec.path && task.config().mounts.iter().any(|other| other.path == path) {
                continue;
            }
            let options = options(root.is_nosuid(task), is_noexec);
            let on_host = (filesystem == OF_HOST).then(|| line_on_host(host, root)).flatten();
            let filesystem = on_host.map_or(filesystem.as_bytes(), |[_, _, kind, ..]| kind);
            let mut row = Row {
                id,
                parent,
                device,
                path,
                filesystem: String::from_utf8_lossy(filesystem).into(),
                access,
                options,
                root: b"/".into(),
                source: filesystem.into(),
                superblock_options: access.into(),
            };
            if let Some([root, options, _, source, others]) = on_host.filter(|_| is_real) {
                let is_shown = |it: &&str| !["ro", "rw", "nosymfollow"].contains(it);
                let options = str::from_utf8(options).unwrap_or_default().split(',');
                row.options = Vec::from_iter(options.filter(is_shown)).join(",");
                (row.root, row.source) = (root.into(), source.into());
                row.superblock_options = others.into();
            }
            rows.push(row);
            (id, parent) = (id + task.config().mounts.len() as u32, self::id(index));
        }
    }
    task.mounts().children(anchor).try_for_each(|child| collect(task, host, child, mount, rows))
}

fn options(is_nosuid: bool, is_noexec: bool) -> String {
    let given = [(is_nosuid, "nosuid,"), (is_noexec, "noexec,"), (true, "relatime")];
    given.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect()
}

/// The root, options, type, source and superblock's options that the host's `mountinfo` gives the
/// mount in which `root` lies.
fn line_on_host<'a>(mountinfo: &'a [u8], root: &Dentry) -> Option<[&'a [u8]; 5]> {
    let info = Source::FdInfo(HostTask::current_thread(), root.host_file()?.host.number());
    let id = text::value(&info.read().ok()?, "mnt_id")?;
    let line =
        text::lines(mountinfo).find(|line| text::decimal(text::first_word(line).0) == Some(id));
    match Vec::from_iter(line?.split(|&byte| byte == b' '))[..] {
        [_, _, _, root, _, options, .., kind, source, others] => {
            Some([root, options, kind, source, others])
        }
        _ => None,
    }
}

/// All mounts, with their paths from the instance's root.
pub(crate) fn rows(task: &Task) -> Result<Vec<Row>> {
    let host = Source::Task(HostTask::current_thread(), "mountinfo").read().unwrap_or_default();
    let mut rows = Vec::new();
    collect(task, &host, task.mounts().root(), None, &mut rows)?;
    if task.config().has_real_mounts() {
        rows.sort_by_key(|row| row.id);
    }
    Ok(rows)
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
    table(task, |out, Row { path, filesystem, access, options, source, superblock_options, .. }| {
        out.push(&source);
        out.push(b" ");
        out.push_escaped(&path, SPECIAL);
        write!(out, " {filesystem} {}", all_options(access, &options));
        // The first of them is `ro` or `rw`.
        out.push(superblock_options.get(2..).unwrap_or_default());
        out.push_line(b" 0 0");
    })
}

fn all_options(access: &str, others: &str) -> String {
    if others.is_empty() { access.into() } else { format!("{access},{others}") }
}

pub(crate) fn mountinfo(task: &Task) -> Result<Text> {
    table(task, |out, row| {
        let Row { id, parent, device, filesystem, .. } = &row;
        write!(out, "{id} {parent} {}:{} ", libc::major(*device), libc::minor(*device));
        out.push(&row.root);
        out.push(b" ");
        out.push_escaped(&row.path, SPECIAL);
        write!(out, " {} - {filesystem} ", all_options(row.access, &row.options));
        out.push_line(&[row.source, row.superblock_options].join(&b' '));
    })
}
