//! Asking for one mapping: `map_files`, and the `PROCMAP_QUERY` request of `maps`.

use core::ops::Range;

use sedge_pal::memory::PAGE;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::mappings::{Mapping, Mappings};
use super::maps::Namer;
use super::subject::Subject;
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::base::span::Span;
use crate::fs::kernfs::Item;

fn name_of(Range { start, end }: &Range<u64>) -> String {
    format!("{start:x}-{end:x}")
}

fn all(subject: Subject<'_>) -> Result<Vec<Mapping>> {
    let mut all = Vec::new();
    Mappings::for_each(subject, "maps", |mapping| all.push(mapping)).map(|()| all)
}

pub(super) fn files(subject: Subject<'_>) -> Item<'_> {
    let list = move || {
        Ok(all(subject)?.iter().filter(|it| it.has_file()).map(|it| name_of(&it.range)).collect())
    };
    Item { holds_only_links: true, ..Item::directory(list) }
}

pub(super) fn file<'a>(subject: Subject<'a>, name: &str) -> Result<Item<'a>> {
    let found = all(subject)?.into_iter().find(|it| it.has_file() && name_of(&it.range) == name);
    let found = found.ok_or(ENOENT)?;
    let path = Namer::new(subject).shown(&found).1.to_vec();
    let is_written = found.allows(b'w') && found.allows(b's');
    let can = |capability| subject.task.credentials().can(capability);
    Ok(Item {
        size: 64,
        is_forbidden: !can(Capability::CAP_SYS_ADMIN) && !can(Capability::CAP_CHECKPOINT_RESTORE),
        ..Item::link_to(path).with_permissions(if is_written { 0o600 } else { 0o400 })
    })
}

abi_struct! {
    /// Linux's `struct procmap_query`.
    Query {
        size: u64, flags: u64, address: u64, start: u64, end: u64, access: u64, page_size: u64,
        offset: u64, inode: u64, major: u32, minor: u32, name_size: u32, build_id_size: u32,
        name: GuestAddr, build_id: GuestAddr,
    }
}

const PROCMAP_QUERY: u32 = 0xc068_6611;
/// The letters of the first bits of `flags` and `access`.
const ACCESS: &[u8] = b"rwxs";
const COVERING_OR_NEXT: u64 = 0x10;
const FILE_BACKED: u64 = 0x20;

fn access(mapping: &Mapping) -> u64 {
    (0..).zip(ACCESS).map(|(bit, &letter)| u64::from(mapping.allows(letter)) << bit).sum()
}

/// Linux's `copy_struct_from_user`. Also gives how much of it the guest has.
fn read_query(at: GuestAddr) -> Result<(Query, usize)> {
    let mut bytes = match In::<u64>::new(at).read()? {
        ..24 => return Err(EINVAL),
        size @ ..=PAGE => vec![0; size as usize],
        _ => return Err(E2BIG),
    };
    pal::guest::read(at, &mut bytes)?;
    let (mut query, len) = (Query::new_zeroed(), bytes.len().min(size_of::<Query>()));
    query.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    if bytes[len..].iter().any(|&byte| byte != 0) { Err(E2BIG) } else { Ok((query, len)) }
}

pub(super) fn ioctl(subject: Subject<'_>, code: u32, at: GuestAddr) -> Result<u64> {
    if code != PROCMAP_QUERY {
        return Err(ENOTTY);
    }
    let (mut query, len) = read_query(at)?;
    if query.flags >= 2 * FILE_BACKED
        || (query.name_size == 0) != query.name.is_null()
        || (query.build_id_size == 0) != query.build_id.is_null()
    {
        return Err(EINVAL);
    }
    let is_wanted = |it: &&Mapping| {
        let has = access(it) | COVERING_OR_NEXT | if it.has_file() { FILE_BACKED } else { 0 };
        let is_near = it.range.start <= query.address || query.flags & COVERING_OR_NEXT != 0;
        query.address < it.range.end && is_near && query.flags & !has == 0
    };
    let (mappings, mut namer) = (all(subject)?, Namer::new(subject));
    let found = mappings.iter().find(is_wanted);
    let found = found.ok_or(if mappings.is_empty() { ESRCH } else { ENOENT })?;
    let ((device, inode), name) = namer.shown(found);
    (query.start, query.end, query.access) = (found.range.start, found.range.end, access(found));
    (query.page_size, query.offset, query.inode) = (PAGE, found.offset, inode);
    (query.major, query.minor) = (libc::major(device), libc::minor(device));

    let id = (query.build_id_size != 0).then(|| build_id(subject, &mappings, found)).flatten();
    let name = if name.is_empty() { Vec::new() } else { [name, b"\0"].concat() };
    query.build_id_size = give(query.build_id, query.build_id_size, &id.unwrap_or_default())?;
    query.name_size = give(query.name, query.name_size, &name)?;
    pal::guest::write(at, &query.as_bytes()[..len]).map(|()| 0)
}

fn give(to: GuestAddr, room: u32, bytes: &[u8]) -> Result<u32> {
    match room as usize {
        0 => Ok(0),
        room if room < bytes.len() => Err(ENAMETOOLONG),
        _ => pal::guest::write(to, bytes).map(|()| bytes.len() as u32),
    }
}

/// That of the ELF file in `mapping`, read from wherever the process has mapped its notes.
fn build_id(subject: Subject<'_>, all: &[Mapping], mapping: &Mapping) -> Option<Vec<u8>> {
    const NT_GNU_BUILD_ID: u32 = 3;
    let read = |offset: u64, len: u64| {
        let holder = all
            .iter()
            .filter(|it| it.has_file() && it.identity == mapping.identity)
            .find(|it| {
                offset.checked_sub(it.offset).is_some_and(|at| at < it.range.end - it.range.start)
            })?;
        let start = holder.range.start + (offset - holder.offset);
        Some(subject.items::<u8>(Span { start, end: start + len.min(PAGE) }))
    };
    let header = read(0, 64).filter(|header| header.starts_with(b"\x7fELF\x02"))?;
    let words = <[u64; 8]>::read_from_bytes(&header).ok()?;
    let segments = read(words[4], (words[7] & 0xffff) * 56)?;
    let segments = segments.chunks(56).filter_map(|it| <[u64; 7]>::read_from_bytes(it).ok());
    segments.filter(|segment| segment[0] as u32 == libc::PT_NOTE).find_map(|segment| {
        let notes = read(segment[1], segment[4])?;
        let mut rest = &notes[..];
        loop {
            let ([name_len, len, kind], after) = <[u32; 3]>::read_from_prefix(rest).ok()?;
            let (name, after) = after.split_at_checked((name_len as usize).next_multiple_of(4))?;
            if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
                return after.get(..len as usize).map(Vec::from);
            }
            rest = after.get((len as usize).next_multiple_of(4)..)?;
        }
    })
}
