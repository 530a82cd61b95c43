//! Reading directories.
//!
//! A file system may stream a directory that holds no mount. Any other listing is put together, and
//! the host fd's offset holds the position of its next entry. An entry keeps its position while others
//! come and go, so any process can go on from there.

use alloc::collections::VecDeque;
use alloc::sync::Weak;

use super::context::Context;
use super::dentry::Dentry;
use super::file::File;
use super::filesystem::DirEntry;
use super::mounts::Anchor;
use super::walk::lookup_globally;
use crate::base::abi::dirent::{append_record, record_len};
use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::text::digest;

/// Every position is below this, which any file system lets a directory seek to.
const END: u64 = 1 << 40;
/// After those of `.` and `..`.
const FIRST_POSITION: u64 = 2;

/// Entries with their positions, in order.
type Listing = Vec<(u64, DirEntry)>;

/// The long listings that a process is in the middle of, so that each is put together once.
#[derive(Default)]
pub(crate) struct Listings(Mutex<VecDeque<(Weak<File>, Listing)>>);

impl Listings {
    const MOST: usize = 8;
    const SHORTEST: usize = 256;

    fn take(&self, file: &Arc<File>) -> Option<Listing> {
        let mut all = self.0.lock();
        let index = all.iter().position(|known| known.0.as_ptr() == Arc::as_ptr(file))?;
        all.remove(index).map(|known| known.1)
    }

    fn keep(&self, file: &Arc<File>, listing: Listing) {
        let mut all = self.0.lock();
        all.truncate(Self::MOST - 1);
        all.push_front((Arc::downgrade(file), listing));
    }
}

/// `getdents64`.
pub(crate) fn read_directory(
    task: &impl Context,
    listings: &Listings,
    file: &Arc<File>,
    buffer: GuestAddr,
    len: usize,
) -> Result<usize> {
    let directory = Dentry::from(file.clone());
    let anchor = task.mounts().anchor(file.origin).filter(|anchor| anchor.has_children());
    if anchor.is_none()
        && let Some(done) = directory.filesystem(task).read_directory(task, file, buffer, len)
    {
        return done;
    }
    let mut position = file.host.seek(0, libc::SEEK_CUR as u32)?;
    if position >= END {
        return if directory.host_file().is_some() && file.host.stat()?.links == 0 {
            Err(ENOENT)
        } else {
            Ok(0)
        };
    }
    let known = listings.take(file).filter(|_| position > 0);
    let result = known.map_or_else(|| list(task, &directory, anchor), Ok).and_then(|entries| {
        let (bytes, next) = records_from(&entries, position, len)?;
        pal::guest::write(buffer, &bytes)?;
        if next < END && entries.len() >= Listings::SHORTEST {
            listings.keep(file, entries);
        }
        position = next;
        Ok(bytes.len())
    });
    file.host.seek(position as i64, libc::SEEK_SET as u32).and(result)
}

/// `anchor`'s children take the place of what they cover.
fn list(task: &impl Context, directory: &Dentry, anchor: Option<&Anchor>) -> Result<Listing> {
    let entry = |name: &[u8], dentry: &Dentry| {
        let stat = dentry.stat(task)?;
        Result::Ok(DirEntry { name: name.to_vec(), inode: stat.inode, mode: stat.mode })
    };
    let mut entries = directory.filesystem(task).list(task, directory)?;
    let made_up = directory.virtual_path().filter(|_| entries.iter().all(|it| it.name != b"."));
    if let Some(own) = made_up {
        let parent = lookup_globally(task, &join(&own.path, b".."), true)?;
        entries.splice(..0, [entry(b".", directory)?, entry(b"..", &parent)?]);
    }
    if let Some(anchor) = anchor {
        entries.retain(|entry| task.mounts().child(anchor, &entry.name).is_none());
        for child in task.mounts().children(anchor) {
            entries.push(entry(child.name(), &child.dentry)?);
        }
    }
    let position = if made_up.is_some() { ordered_position } else { hashed_position };
    let placed = (0..).zip(entries).map(|(index, entry)| (position(index, &entry.name), entry));
    let mut listing: Listing = placed.collect();
    listing.sort_unstable_by_key(|entry| entry.0);
    Ok(listing)
}

fn hashed_position(_: u64, name: &[u8]) -> u64 {
    match name {
        b"." => 0,
        b".." => 1,
        _ => FIRST_POSITION + digest(name) % (END - FIRST_POSITION),
    }
}

/// Names that are numbers, such as pids and fds, come last and in order.
fn ordered_position(index: u64, name: &[u8]) -> u64 {
    const FIRST_NUMBER: u64 = 1 << 20;
    let number = str::from_utf8(name).ok().and_then(|name| name.parse::<u32>().ok());
    number.map_or(index, |number| FIRST_NUMBER + u64::from(number))
}

/// What fits in `room` of the entries from `position` on, and the position after those.
fn records_from(entries: &[(u64, DirEntry)], position: u64, room: usize) -> Result<(Vec<u8>, u64)> {
    let entries = &entries[entries.partition_point(|entry| entry.0 < position)..];
    let (mut bytes, mut next) = (Vec::new(), position);
    for (index, (_, entry)) in entries.iter().enumerate() {
        if bytes.len() + record_len(&entry.name) > room {
            break;
        }
        next = entries.get(index + 1).map_or(END, |entry| entry.0);
        append_record(&mut bytes, &entry.name, entry.inode, entry.mode, next);
    }
    if bytes.is_empty() && !entries.is_empty() { Err(EINVAL) } else { Ok((bytes, next)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::abi::dirent::{parse_record, records};

    fn read(names: &[&str], position: u64, room: usize) -> Result<(Vec<Vec<u8>>, u64)> {
        let entry = |name: &&str| {
            let name = name.as_bytes().to_vec();
            (ordered_position(0, &name), DirEntry { name, inode: 1, mode: libc::S_IFREG })
        };
        let (mut bytes, next) =
            records_from(&Vec::from_iter(names.iter().map(entry)), position, room)?;
        Ok((records(&mut bytes).map(|it| parse_record(it).unwrap().0.to_vec()).collect(), next))
    }

    #[test]
    fn a_listing_goes_on_where_it_stopped_although_entries_have_gone() {
        let (first, next) = read(&["2", "10", "30"], 0, 48).unwrap();
        assert_eq!(first, [&b"2"[..], b"10"]);
        assert_eq!(read(&["30"], next, 48), Ok((vec![b"30".to_vec()], END)));
    }

    #[test]
    fn a_buffer_that_holds_no_entry_is_refused() {
        assert_eq!(read(&["1"], 0, 23), Err(EINVAL));
    }
}
