//! `maps`, `smaps` and `smaps_rollup`, with the guest's names and numbers for the files.

use core::cell::OnceCell;
use core::sync::atomic::Ordering::Relaxed;

use super::mappings::{self, Mapping, Mappings};
use super::subject::Subject;
use crate::base::path::strip_directory;
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::fs::kernfs::Cursor;
use crate::process::Task;
use crate::vfs;
use crate::vfs::numbers::Identity;
use crate::vfs::{Dentry, Origin};

/// Linux pads a line to this length before the name.
const NAME_COLUMN: usize = 73;

/// Tells what the guest knows the mapped files of a process by.
pub(super) struct Namer<'a> {
    subject: Subject<'a>,
    /// Its executable, and the inode of that.
    program: OnceCell<Option<(Dentry, u64)>>,
    /// The last file, to the host and to the guest. Most have several mappings in a row.
    last: [(Identity, Vec<u8>); 2],
}

impl<'a> Namer<'a> {
    pub fn new(subject: Subject<'a>) -> Self {
        Self { subject, program: OnceCell::new(), last: Default::default() }
    }

    pub fn shown<'b>(&'b mut self, mapping: &'b Mapping) -> (Identity, &'b [u8]) {
        if !mapping.has_file() && !mapping.name.starts_with(b"/") {
            return (mapping.identity, &mapping.name);
        }
        if self.last[0].0 != mapping.identity || self.last[0].1 != mapping.name {
            self.last = [(mapping.identity, mapping.name.clone()), self.look_up(mapping)];
        }
        (self.last[1].0, &self.last[1].1)
    }

    fn look_up(&self, mapping: &Mapping) -> (Identity, Vec<u8>) {
        let (task, &Mapping { identity, ref name, .. }) = (self.subject.task, mapping);
        let filesystems = (0..).zip(task.mounts().filesystems());
        let mapped = filesystems.filter(|_| mapping.has_file()).find_map(|(mount, filesystem)| {
            filesystem.mapped_file(task, Origin::of_mount(mount), name, identity.1)
        });
        let shown = match mapping.has_file() {
            true => vfs::numbers::shown(task, mapped.as_ref().map_or(identity, |it| it.identity)),
            false => identity,
        };
        let by_name =
            || name.starts_with(b"/").then(|| guest_name(task, name, self.program(identity.1)))?;
        let path = mapped.and_then(|file| file.path).or_else(by_name);
        let path = path.map(|path| vfs::below_root(task, &path).unwrap_or(path));
        (shown, path.unwrap_or_else(|| name.clone()))
    }

    /// The executable, if it has this inode.
    fn program(&self, inode: u64) -> Option<&Dentry> {
        let program = self.program.get_or_init(|| {
            let node = self.subject.executable().ok()?;
            node.stat(self.subject.task).ok().map(|stat| (node, stat.inode))
        });
        program.as_ref().filter(|program| program.1 == inode).map(|(node, _)| node)
    }

    fn push(&mut self, out: &mut Text, mapping: &Mapping) {
        let (line_start, ((device, inode), name)) = (out.0.len(), self.shown(mapping));
        let push_number = |out: &mut Text, number, width, separator| {
            out.push_hexadecimal(number, width);
            out.0.push(separator);
        };
        push_number(out, mapping.range.start, 8, b'-');
        push_number(out, mapping.range.end, 8, b' ');
        out.push(&mapping.access);
        out.0.push(b' ');
        push_number(out, mapping.offset, 8, b' ');
        push_number(out, libc::major(device).into(), 2, b':');
        push_number(out, libc::minor(device).into(), 2, b' ');
        out.push_decimal(inode, 0);
        out.0.push(b' ');
        if !name.is_empty() {
            out.0.resize((line_start + NAME_COLUMN).max(out.0.len() + 1), b' ');
        }
        out.push_line(name);
        out.push(&mapping.details);
    }
}

/// A file can lie in several mounts, as `/bin/sh` does on a host where `/bin` is a link. The program
/// is called what `exe` calls it, and another file what the host does, if the guest can use that name.
fn guest_name(task: &Task, name: &[u8], program: Option<&Dentry>) -> Option<Vec<u8>> {
    const DELETED: &[u8] = b" (deleted)";
    if let Some(path) = vfs::copy::original(name) {
        return Some(path.to_vec());
    }
    let (path, suffix) =
        name.strip_suffix(DELETED).map_or((name, &b""[..]), |path| (path, DELETED));
    let mut mounts = task.config().mounts.iter().rev().filter(|mount| !mount.is_covered);
    let same_path = mounts.find(|mount| strip_directory(path, &mount.path).is_some());
    let same_path = same_path.filter(|mount| mount.host_path() == Some(&mount.path));
    let likely = program.and_then(|program| program.mount(task)).or(same_path);
    let in_a_mount =
        || vfs::guest_path(task.config(), path, likely).map(|path| [&path, suffix].concat());
    crate::objects::ipc::shm::mapping_name(task, path).or_else(in_a_mount)
}

/// What a cursor keeps between two reads.
struct Reader {
    mappings: Mappings,
    /// Whose it is. A forked child would move its parent's place in the host's list.
    owner: Pid,
    /// How many programs the subject had executed. The host does not notice one that is loaded in place.
    programs: u32,
}

/// Adds lines of `maps` or `smaps` until `out` has `len` bytes. The cursor's position is an address.
pub(super) fn list(
    subject: Subject<'_>,
    file: &str,
    cursor: &mut Cursor,
    out: &mut Text,
    len: usize,
) -> Result<()> {
    let (owner, programs) = (subject.task.pid(), subject.member.record.has_executed.load(Relaxed));
    let mut reader = match cursor.reader.take().map(|reader| reader.downcast::<Reader>()) {
        Some(Ok(reader)) if reader.programs != programs => return Ok(()),
        Some(Ok(reader)) if reader.owner == owner => reader,
        _ => Box::new(Reader { mappings: Mappings::new(subject, file, len)?, owner, programs }),
    };
    let mut namer = Namer::new(subject);
    while out.0.len() < len {
        let mapping = match reader.mappings.next(subject) {
            Ok(Some(mapping)) => mapping,
            // The list ends with the process's memory.
            Ok(None) | Err(ENOENT) => return Ok(()),
            Err(error) => return Err(error),
        };
        if mapping.range.end > cursor.position {
            namer.push(out, &mapping);
            cursor.position = mapping.range.end;
        }
    }
    cursor.reader = Some(reader);
    Ok(())
}

/// The host's own would count Sedge's pages too.
pub(super) fn rollup(subject: Subject<'_>) -> Result<Text> {
    let (mut all, mut sums) = (None::<Mapping>, Vec::new());
    Mappings::for_each(subject, "smaps", |mapping| {
        let amounts = text::lines(&mapping.details).map(|line| mappings::amount(line).unwrap_or(0));
        if let Some(all) = &mut all {
            all.range.end = mapping.range.end;
            sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
        } else {
            sums = amounts.collect();
            all = Some(mapping);
        }
    })?;
    let (mut all, mut out) = (all.ok_or(ESRCH)?, Text::default());
    let details = core::mem::take(&mut all.details);
    all.make_anonymous(b"[rollup]");
    all.access = *b"---p";
    Namer::new(subject).push(&mut out, &all);
    for (line, sum) in text::lines(&details).zip(sums) {
        if let Some(key) = mappings::count_key(line).filter(|&key| key != b"Size") {
            mappings::push_count(&mut out, key, sum);
        }
    }
    Ok(out)
}
