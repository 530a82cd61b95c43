//! Reading directories.
//!
//! The host lists a directory that holds no mount. Any other listing is put together anew for each
//! call, and the host fd's offset holds the position of its next entry. An entry keeps its position
//! while others come and go.

use sedge_pal::guest::Sink;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian as le};

use super::target::pseudo_node;
use crate::encrypted;
use crate::prelude::*;
use crate::pseudo::PseudoNode;
use crate::vfs::{self, Anchor};

syscalls! { Desc:
    getdents(fd: Fd, buffer: GuestAddr, len: u32);
    getdents64(fd: Fd, buffer: GuestAddr, len: u32);
}

/// What comes before the name in a `struct linux_dirent64`.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    inode: le::U64,
    next: le::U64,
    len: le::U16,
    kind: u8,
}

const HEADER: usize = size_of::<Header>();
/// Every position is below this, which any file system lets a directory seek to.
const END: u64 = 1 << 40;
/// After those of `.` and `..`.
const FIRST_POSITION: u64 = 2;

struct Listed {
    name: Vec<u8>,
    inode: u64,
    kind: u8,
    position: u64,
}

impl Listed {
    fn new(name: &[u8], inode: u64, mode: u32) -> Self {
        Self { name: name.to_vec(), inode, kind: (mode >> 12) as u8, position: 0 }
    }

    fn record_len(&self) -> usize {
        (HEADER + self.name.len() + 1).next_multiple_of(8)
    }

    fn append_to(&self, records: &mut Vec<u8>, next: u64) {
        let (start, len) = (records.len(), self.record_len());
        let header = Header {
            inode: self.inode.into(),
            next: next.into(),
            len: (len as u16).into(),
            kind: self.kind,
        };
        records.extend_from_slice(header.as_bytes());
        records.extend_from_slice(&self.name);
        records.resize(start + len, 0);
    }
}

/// Cuts `bytes` into its records.
fn records(mut bytes: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    core::iter::from_fn(move || {
        let len = usize::from(Header::ref_from_prefix(bytes).ok()?.0.len.get());
        bytes.split_off_mut(..len).filter(|_| len > HEADER)
    })
}

/// The older record is as long as the newer, but has the type at its end.
fn getdents(task: &Task, fd: Fd, buffer: GuestAddr, len: u32) -> Result<usize> {
    const MOST: u32 = 1 << 20;
    let mut bytes = vec![0; getdents64(task, fd, buffer, len.min(MOST))?];
    pal::guest::read(buffer, &mut bytes)?;
    records(&mut bytes).for_each(|record| record[HEADER - 1..].rotate_left(1));
    pal::guest::write(buffer, &bytes).map(|()| bytes.len())
}

fn getdents64(task: &Task, fd: Fd, buffer: GuestAddr, len: u32) -> Result<usize> {
    let file = task.file(fd)?;
    let anchor = task.world().mounts.anchor(file.origin).filter(|anchor| anchor.has_children());
    let pseudo = pseudo_node(&file);
    let is_encrypted = encrypted::settings(task, file.origin).is_some();
    if anchor.is_none() && pseudo.is_none() {
        return match is_encrypted {
            true => read_unreserved(&file.host, buffer, len as usize),
            false => file.host.read_entries(Sink::guest(buffer, len as usize)),
        };
    }

    let mut position = file.host.seek(0, libc::SEEK_CUR as u32)?;
    if position >= END {
        return Ok(0);
    }
    let entries = match pseudo {
        Some(node) => pseudo_entries(task, node, anchor),
        None => host_entries(task, &file.host, anchor),
    };
    let result = entries.and_then(|mut entries| {
        entries.retain(|entry| !(is_encrypted && encrypted::is_reserved(&entry.name)));
        emit(entries, &mut position, buffer, len as usize)
    });
    file.host.seek(position as i64, libc::SEEK_SET as u32).and(result)
}

/// The host's next entries, without the names that an encrypted mount keeps to itself.
#[cold]
fn read_unreserved(directory: &HostFd, buffer: GuestAddr, room: usize) -> Result<usize> {
    let (mut bytes, mut shown) = (vec![0; room.min(64 << 10)], Vec::new());
    while shown.is_empty()
        && let len @ 1.. = directory.read_entries(Sink::own(&mut bytes))?
    {
        records(&mut bytes[..len])
            .filter(|record| !encrypted::is_reserved(before_nul(&record[HEADER..])))
            .for_each(|record| shown.extend_from_slice(record));
    }
    pal::guest::write(buffer, &shown).map(|()| shown.len())
}

fn before_nul(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Writes what fits of the entries from `position` on, and advances it.
fn emit(
    mut entries: Vec<Listed>,
    position: &mut u64,
    buffer: GuestAddr,
    room: usize,
) -> Result<usize> {
    entries.retain(|entry| entry.position >= *position);
    entries.sort_unstable_by_key(|entry| entry.position);
    let (mut bytes, mut next) = (Vec::new(), *position);
    for (index, entry) in entries.iter().enumerate() {
        if bytes.len() + entry.record_len() > room {
            break;
        }
        next = entries.get(index + 1).map_or(END, |entry| entry.position);
        entry.append_to(&mut bytes, next);
    }
    if bytes.is_empty() && !entries.is_empty() {
        return Err(EINVAL);
    }
    pal::guest::write(buffer, &bytes)?;
    *position = next;
    Ok(bytes.len())
}

/// Puts `anchor`'s children in place of the entries that they cover.
fn add_anchors(task: &Task, entries: &mut Vec<Listed>, anchor: Option<&Anchor>) -> Result<()> {
    let (mounts, Some(anchor)) = (&task.world().mounts, anchor) else { return Ok(()) };
    entries.retain(|entry| mounts.child(anchor, &entry.name).is_none());
    for child in mounts.children(anchor) {
        let stat = child.node.stat(task)?;
        entries.push(Listed::new(child.name(), stat.inode, stat.mode));
    }
    Ok(())
}

/// Names that are numbers, such as pids and fds, come last and in order.
fn pseudo_entries(task: &Task, node: &PseudoNode, anchor: Option<&Anchor>) -> Result<Vec<Listed>> {
    const FIRST_NUMBER: u64 = 1 << 20;
    if !node.is_directory() {
        return Err(ENOTDIR);
    }
    let own = node.list(task)?;
    let parent = vfs::lookup(task, Fd::AT_FDCWD, &vfs::join(&node.path, b".."), true)?;
    let mut entries = vec![
        Listed::new(b".", node.stat(task)?.inode, libc::S_IFDIR),
        Listed::new(b"..", parent.stat(task)?.inode, libc::S_IFDIR),
    ];
    entries.extend(own.iter().map(|entry| Listed::new(&entry.name, entry.inode, entry.mode)));
    add_anchors(task, &mut entries, anchor)?;
    for (index, entry) in entries.iter_mut().enumerate() {
        let number = str::from_utf8(&entry.name).ok().and_then(|name| name.parse::<u32>().ok());
        entry.position = number.map_or(index as u64, |number| FIRST_NUMBER + u64::from(number));
    }
    Ok(entries)
}

/// Reads through the guest's own fd, since closing another would drop its record locks.
fn host_entries(task: &Task, directory: &HostFd, anchor: Option<&Anchor>) -> Result<Vec<Listed>> {
    directory.seek(0, libc::SEEK_SET as u32)?;
    let (mut entries, mut bytes) = (Vec::new(), vec![0; 16 << 10]);
    while let len @ 1.. = directory.read_entries(Sink::own(&mut bytes))? {
        for (header, name) in
            records(&mut bytes[..len]).filter_map(|record| Header::ref_from_prefix(record).ok())
        {
            let name = before_nul(name);
            entries.push(Listed::new(name, header.inode.get(), u32::from(header.kind) << 12));
        }
    }
    add_anchors(task, &mut entries, anchor)?;
    entries.iter_mut().for_each(|entry| entry.position = hashed_position(&entry.name));
    Ok(entries)
}

fn hashed_position(name: &[u8]) -> u64 {
    match name {
        b"." => 0,
        b".." => 1,
        _ => FIRST_POSITION + crate::notes::digest(name) % (END - FIRST_POSITION),
    }
}
