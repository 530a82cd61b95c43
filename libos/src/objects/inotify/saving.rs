//! Watches in a snapshot. The host names a watched inode only by its number.

use alloc::collections::VecDeque;

use sedge_pal::file::path::{self, OpenHow};

use super::Inotify;
use crate::base::caller::Caller;
use crate::base::inode_table::{Key, Kind, pack_bytes, unpack_bytes};
use crate::base::path::split_last;
use crate::base::prelude::*;
use crate::base::schema::InotifyWatch;
use crate::base::state::{About, Outcome, quoted, refuse};
use crate::base::text;
use crate::process::Task;
use crate::vfs::entries_of;
use crate::vfs::saver::{Description, Dump, Restore, Saved, Saver, save_each};

/// Keeps the host's path of a file that has been given a watch.
pub(super) fn note_path(caller: &dyn Caller, file: &HostFd) -> Result<()> {
    let (table, key) =
        (caller.inode_table().ok_or(EIO)?, Key::new(Kind::WatchedPath, 0, file.stat()?.identity()));
    let name = file.host_name()?;
    if table.get(key)?.is_none_or(|known| unpack_bytes(known) != name) {
        table.remove(key)?;
        table.insert(key, &Vec::from_iter(pack_bytes(&name)))?;
    }
    Ok(())
}

/// The inode with this identity, at or below `top` in the same file system.
fn search(top: &[u8], identity: (u64, u64)) -> Option<HostFd> {
    let top = path::open_host(top, libc::O_PATH | libc::O_NOFOLLOW).ok()?;
    let open = |path: &[u8], flags| {
        let how = OpenHow {
            resolve: libc::RESOLVE_BENEATH | libc::RESOLVE_NO_SYMLINKS,
            ..OpenHow::new(flags | libc::O_NOFOLLOW)
        };
        path::open_own_at(&top, path, how).ok()
    };
    let is_it = |file: &HostFd| file.stat().is_ok_and(|stat| stat.identity() == identity);
    if is_it(&top) {
        return Some(top);
    }
    let mut waiting = VecDeque::from([b".".to_vec()]);
    while let Some(above) = waiting.pop_front() {
        let directory = open(&above, libc::O_RDONLY | libc::O_DIRECTORY);
        let directory =
            directory.filter(|it| it.stat().is_ok_and(|stat| stat.device == identity.0));
        for entry in directory.and_then(|it| entries_of(&it).ok()).unwrap_or_default() {
            let path = || crate::base::path::join(&above, &entry.name);
            match &entry.name[..] {
                b"." | b".." => {}
                _ if entry.inode == identity.1
                    && let Some(found) = open(&path(), libc::O_PATH).filter(is_it) =>
                {
                    return Some(found);
                }
                _ => waiting.extend(matches!(entry.mode, 0 | libc::S_IFDIR).then(path)),
            }
        }
    }
    None
}

/// `device` is the file system's, which on some is not that of its files. `known` are the noted paths.
fn find(
    caller: &dyn Caller,
    known: &[((u64, u64), Vec<u8>)],
    (device, inode): (u64, u64),
) -> Outcome<HostFd> {
    let first = known.partition_point(|(identity, _)| identity.1 < inode);
    let same_number = known[first..].iter().take_while(|(identity, _)| identity.1 == inode);
    let noted = same_number.max_by_key(|(identity, _)| identity.0 == device);
    let (identity, name) =
        noted.map_or(((device, inode), &[][..]), |(identity, name)| (*identity, name));
    if name.starts_with(&Task::of(caller).rundir().0.host_name()?) {
        return refuse("a watch on a file that Sedge makes up cannot be saved");
    }
    let mounts = caller.config().mounts.iter().filter_map(|mount| mount.host_path());
    let is_still_there =
        path::open_host(name, libc::O_PATH | libc::O_NOFOLLOW).and_then(|it| it.stat());
    let own = is_still_there.is_ok_and(|stat| stat.identity() == identity).then_some(name);
    match own
        .into_iter()
        .chain([split_last(name).0])
        .chain(mounts)
        .find_map(|top| search(top, identity))
    {
        Some(file) => Ok(file),
        None => refuse(format_args!(
            "the watched file {} has been removed, or is in no mount",
            quoted(name)
        )),
    }
}

impl Saver for Inotify {
    type State = Vec<InotifyWatch>;

    fn save(all: &[&Description], dump: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>> {
        const MINOR_BITS: u32 = 20;
        let noted = dump.caller.inode_table().ok_or(EIO)?.all(Kind::WatchedPath, 0)?;
        let mut known = Vec::from_iter(
            noted.into_iter().map(|(identity, name)| (identity, unpack_bytes(name))),
        );
        known.sort_unstable_by_key(|(identity, _)| identity.1);
        save_each(all, |description| {
            let mut watches = Vec::new();
            for line in description.info.0.lines().filter_map(|line| line.strip_prefix("inotify "))
            {
                let field = |key| {
                    line.split(' ')
                        .find_map(|it| text::hexadecimal(it.strip_prefix(key)?.as_bytes()))
                        .ok_or(EIO)
                };
                let device = field("sdev:")? as u32;
                let identity = (
                    libc::makedev(device >> MINOR_BITS, device % (1 << MINOR_BITS)),
                    field("ino:")?,
                );
                let inode = (dump.save_inode)(&find(dump.caller, &known, identity)?)?;
                watches.push(InotifyWatch {
                    number: field("wd:")? as i32,
                    mask: field("mask:")? as u32,
                    inode,
                });
            }
            watches.sort_unstable_by_key(|watch| watch.number);
            let summary = format!("inotify instance, watches: {}", watches.len());
            Ok((watches, summary))
        })
    }

    fn restore(all: &[Saved<Self::State>], _: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        all.iter().map(|_| pal::file::directory::inotify(0).about("an inotify instance")).collect()
    }

    fn link(watches: &Self::State, fd: &HostFd, restore: &Restore<'_>) -> Outcome<()> {
        for &InotifyWatch { number, mask, inode } in watches {
            let file = restore.inodes.get(inode as usize).ok_or(EIO)?;
            let watch = || fd.set_next_watch(number).and_then(|()| fd.add_watch(file, mask));
            watch()
                .and_then(|_| note_path(restore.caller, file))
                .about(format_args!("the watch on {}", quoted(&file.host_name()?)))?;
        }
        Ok(())
    }
}
