//! Asking about a file: its status, and where a link leads.

use core::fmt::{self, Formatter};

use sedge_pal::fd::Stat;
use sedge_pal::file::metadata::Statx;
use sedge_pal::file::path;

use super::target::{AtFlags, resolve};
use crate::base::abi::{Mode, OutBytes, Path, Show};
use crate::base::accessor::Accessor;
use crate::base::path::split_last;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::{Dentry, FastLookup, Origin};

syscalls! { File:
    stat(path: PathArg, status: Out<Stat>);
    lstat(path: PathArg, status: Out<Stat>);
    fstat(fd: Fd, status: Out<Stat>);
    newfstatat(directory: Fd, path: PathArg, status: Out<Stat>, flags: StatFlags);
    statx(directory: Fd, path: PathArg, flags: StatFlags, mask: StatMask, status: Out<Statx>);
    readlink(path: PathArg, buffer: OutBytes, len: i32);
    readlinkat(directory: Fd, path: PathArg, buffer: OutBytes, len: i32);
}

flags! {
    StatFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_STATX_FORCE_SYNC, AT_STATX_DONT_SYNC }
}

flags! {
    StatMask: u32 {
        STATX_BASIC_STATS, STATX_TYPE, STATX_MODE, STATX_NLINK, STATX_UID, STATX_GID, STATX_ATIME,
        STATX_MTIME, STATX_CTIME, STATX_INO, STATX_SIZE, STATX_BLOCKS, STATX_BTIME, STATX_MNT_ID,
        STATX_DIOALIGN, STATX_MNT_ID_UNIQUE = 0x4000, STATX_SUBVOL = 0x8000,
        STATX_WRITE_ATOMIC = 0x10000, STATX_DIO_READ_ALIGN = 0x20000, STATX__RESERVED = 1 << 31,
    }
}

impl Show for Stat {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let fields: &[(&str, &dyn Show)] =
            &[("st_mode", &Mode(self.mode)), ("st_size", &self.size), ("st_ino", &self.inode)];
        fields.show(f)
    }
}

impl Show for Statx {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (mask, mode) = (StatMask(self.mask), Mode(self.mode.into()));
        let fields: &[(&str, &dyn Show)] =
            &[("stx_mask", &mask), ("stx_mode", &mode), ("stx_size", &self.size)];
        fields.show(f)
    }
}

fn stat(task: &Task, path: PathArg, status: Out<Stat>) -> Result<()> {
    newfstatat(task, Fd::AT_FDCWD, path, status, StatFlags::empty())
}

fn lstat(task: &Task, path: PathArg, status: Out<Stat>) -> Result<()> {
    newfstatat(task, Fd::AT_FDCWD, path, status, StatFlags::AT_SYMLINK_NOFOLLOW)
}

#[inline(always)]
fn fstat(task: &Task, fd: Fd, status: Out<Stat>) -> Result<()> {
    let mut stat = Stat::default();
    Dentry::from(task.file(fd)?).stat_into(task, &mut stat)?;
    vfs::numbers::show_in(task, &mut stat);
    status.write(&stat)
}

#[inline(always)]
fn newfstatat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    status: Out<Stat>,
    flags: StatFlags,
) -> Result<()> {
    let at = AtFlags::among(flags.0);
    let mut room = Path::new();
    let path = at.read_nullable(path, &mut room)?;
    // Linux takes a short cut for an fd, and does not look at the other flags.
    if path.is_empty() && at.contains(AtFlags::AT_EMPTY_PATH) && directory.0 >= 0 {
        return fstat(task, directory, status);
    }
    flags.known()?;
    let mut stat = Stat::default();
    stat_path(task, directory, path, at, &mut stat)?;
    vfs::numbers::show_in(task, &mut stat);
    status.write(&stat)
}

#[inline(always)]
pub(super) fn stat_path(
    task: &Task,
    directory: Fd,
    path: &[u8],
    at: AtFlags,
    stat: &mut Stat,
) -> Result<()> {
    let links = &task.stat_cache().links;
    if at.follows() && links.has(path) {
        if follow_directly(task, directory, path, stat).is_some() {
            return Ok(());
        }
        links.forget(path);
    }
    if let Some(found) = stat_directly(task, directory, path, stat) {
        found?;
        if stat.file_type() != libc::S_IFLNK || !at.follows() {
            return Ok(());
        } else if follow_directly(task, directory, path, stat).is_some() {
            links.note(path);
            return Ok(());
        }
    }
    resolve(task, directory, path, at)?.stat(task).map(|found| *stat = found)
}

/// It follows no link. `None` means that the path has to be walked.
#[inline(always)]
fn stat_directly(task: &Task, directory: Fd, path: &[u8], stat: &mut Stat) -> Option<Result<()>> {
    let fast = &FastLookup::find(task, directory, path)?;
    #[expect(clippy::redundant_closure, reason = "the shim of a function's call is not inlined")]
    let found = fast.recall(
        &task.stat_cache().plain,
        0,
        stat,
        #[inline(always)]
        |file, name, stat| path::stat_entry_into(file, name, stat),
    );
    Some(match found {
        Some(found) => found.map(|()| vfs::give_guest_owners(task, stat)),
        None => fast.known_status()?.map(|found| *stat = found),
    })
}

/// Follows the few links at the end of `path`. The walk has the say on all that fails.
#[inline(never)]
fn follow_directly(task: &Task, directory: Fd, path: &[u8], stat: &mut Stat) -> Option<()> {
    const FEW: usize = 4;
    let mut path = Accessor::restricted(task).is_none().then(|| path.to_vec())?;
    for _ in 0..FEW {
        let target = FastLookup::find(task, directory, &path)?.ask(path::read_link)?.ok()?;
        path.truncate(if target.starts_with(b"/") { 0 } else { split_last(&path).0.len() });
        path.extend(target);
        stat_directly(task, directory, &path, stat)?.ok()?;
        if stat.file_type() != libc::S_IFLNK {
            return Some(());
        }
    }
    None
}

fn statx(
    task: &Task,
    directory: Fd,
    path: PathArg,
    flags: StatFlags,
    mask: StatMask,
    status: Out<Statx>,
) -> Result<()> {
    const SYNC: StatFlags = StatFlags::AT_STATX_FORCE_SYNC.union(StatFlags::AT_STATX_DONT_SYNC);
    if flags.known()?.contains(SYNC) || mask.contains(StatMask::STATX__RESERVED) {
        return Err(EINVAL);
    }
    let at = AtFlags::among(flags.0);
    let mut room = Path::new();
    let path = at.read_nullable(path, &mut room)?;
    let sync = (flags & SYNC).0;
    let fast = FastLookup::find(task, directory, path).and_then(|fast| {
        let variant = u64::from(sync) << 32 | u64::from(mask.0);
        let (known, mut stat) = (&task.stat_cache().extended, Statx::default());
        let found = fast.recall(known, variant, &mut stat, |file, name, stat| {
            file.statx(name, sync, mask.0).map(|found| *stat = found)
        });
        let Some(found) = found else {
            let known = (!mask.contains(StatMask::STATX_BTIME)).then(|| fast.known_status())??;
            return Some(known.map(|stat| (Statx::from(&stat), fast.origin())));
        };
        Some(found.map(|()| {
            vfs::owners::give_guest_owners_extended(task, &mut stat);
            (stat, fast.origin())
        }))
    });
    let (mut stat, origin) = match fast.transpose()? {
        Some(found) if u32::from(found.0.mode) & libc::S_IFMT != libc::S_IFLNK || !at.follows() => {
            found
        }
        _ => {
            let found = resolve(task, directory, path, at)?;
            let extended = found.filesystem(task).statx(task, &found, sync, mask.0)?;
            (
                extended.map_or_else(|| found.stat(task).map(|stat| Statx::from(&stat)), Ok)?,
                found.origin(),
            )
        }
    };
    vfs::numbers::show_in_extended(task, &mut stat);
    status.write(&in_guest_mount(task, stat, origin, mask))
}

/// Replaces what the host says of its own mounts. The id is that of `/proc/self/mountinfo`.
fn in_guest_mount(task: &Task, mut stat: Statx, origin: Origin, asked: StatMask) -> Statx {
    const MOUNT_ROOT: u64 = libc::STATX_ATTR_MOUNT_ROOT as u64;
    let (Some(index), Some(mount)) = (origin.mount, origin.spec(task.config())) else {
        return stat;
    };
    let is_root = task.mounts().anchor(origin).is_some_and(|anchor| anchor.path == mount.path);
    stat.attributes = stat.attributes & !MOUNT_ROOT | if is_root { MOUNT_ROOT } else { 0 };
    stat.attributes_mask |= MOUNT_ROOT;
    let is_unique = asked.contains(StatMask::STATX_MNT_ID_UNIQUE);
    stat.mask |= if is_unique { StatMask::STATX_MNT_ID_UNIQUE } else { StatMask::STATX_MNT_ID }.0;
    stat.mount_id = u64::from(index) + 1 + (u64::from(is_unique) << 31);
    stat
}

fn readlink(task: &Task, path: PathArg, buffer: OutBytes, len: i32) -> Result<usize> {
    readlinkat(task, Fd::AT_FDCWD, path, buffer, len)
}

fn readlinkat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    buffer: OutBytes,
    len: i32,
) -> Result<usize> {
    if len <= 0 {
        return Err(EINVAL);
    }
    let path = path.read()?;
    let fast = FastLookup::find(task, directory, &path).and_then(|fast| fast.ask(path::read_link));
    let not_a_link = if path.is_empty() { ENOENT } else { EINVAL };
    let target = match fast {
        Some(target) => target?,
        None => {
            resolve(task, directory, &path, AtFlags::all())?.read_link(task)?.ok_or(not_a_link)?
        }
    };
    let shown = &target[..target.len().min(len as usize)];
    pal::guest::write(buffer.0, shown).map(|()| shown.len())
}
