//! `name_to_handle_at`. A handle only tells files apart: it is made from what `stat` shows, and
//! nothing can be opened by it.

use zerocopy::IntoBytes;

use super::file::target::{AtFlags, find};
use super::mounts::unique;
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::fs::proc::mounts;
use crate::process::Task;
use crate::vfs::Dentry;

syscalls! { File:
    name_to_handle_at(directory: Fd, path: PathArg, handle: InOut<Head>, mount: GuestAddr, flags: Flags),
        partial("a handle only identifies, so AT_HANDLE_CONNECTABLE gets EOPNOTSUPP");
}

flags! {
    Flags: u32 {
        AT_HANDLE_MNT_ID_UNIQUE = 1, AT_HANDLE_CONNECTABLE = 2, AT_HANDLE_FID = 0x200,
        AT_SYMLINK_FOLLOW, AT_EMPTY_PATH,
    }
}

abi_struct! {
    /// Linux's `struct file_handle`, which the handle's bytes follow.
    Head { handle_bytes: u32, handle_type: u32 }
}

const MAX_HANDLE_SZ: u32 = 128;
const FILEID_INO64_GEN: u32 = 0x81;
const FILEID_INVALID: u32 = 0xff;

/// The inode, and a generation that differs from that of an earlier file with its number.
fn identify(task: &Task, file: &Dentry) -> Result<Vec<u8>> {
    let stat = file.stat(task)?;
    // A file of an overlay is born again when it is copied up.
    let keeps_birth = file.mount(task).is_some_and(|mount| mount.lower.is_none());
    let extended = file.filesystem(task).statx(task, file, 0, libc::STATX_BTIME)?;
    let born = extended.filter(|it| keeps_birth && it.mask & libc::STATX_BTIME != 0);
    let born = born.map(|it| it.born).unwrap_or_default();
    let generation = digest(&[stat.device.as_bytes(), born.as_bytes()].concat()) as u32;
    Ok([stat.inode.as_bytes(), generation.as_bytes()].concat())
}

fn name_to_handle_at(
    task: &Task,
    directory: Fd,
    path: PathArg,
    to: InOut<Head>,
    mount: GuestAddr,
    flags: Flags,
) -> Result<()> {
    let is_connectable = flags.known()?.contains(Flags::AT_HANDLE_CONNECTABLE);
    if is_connectable && flags.intersects(Flags::AT_HANDLE_FID | Flags::AT_EMPTY_PATH) {
        return Err(EINVAL);
    }
    let mut at = AtFlags::among(flags.0);
    at.set(AtFlags::AT_SYMLINK_NOFOLLOW, !flags.contains(Flags::AT_SYMLINK_FOLLOW));
    let file = find(task, directory, path, at)?;
    // As on Linux, what is made up or lies in no mount has only a handle that identifies.
    let is_stored = file.mount(task).is_some_and(|mount| mount.source.is_some());
    if is_connectable || !is_stored && !flags.contains(Flags::AT_HANDLE_FID) {
        return Err(EOPNOTSUPP);
    }
    let room = Some(to.read()?.handle_bytes).filter(|&room| room <= MAX_HANDLE_SZ).ok_or(EINVAL)?;
    let handle = identify(task, &file)?;
    let id = file.origin().mount.map_or(0, mounts::id);
    match flags.contains(Flags::AT_HANDLE_MNT_ID_UNIQUE) {
        true => Out::new(mount).write(&unique(id))?,
        false => Out::new(mount).write(&id)?,
    }
    let handle_bytes = handle.len() as u32;
    if room < handle_bytes {
        return to.write(&Head { handle_bytes, handle_type: FILEID_INVALID }).and(Err(EOVERFLOW));
    }
    to.write(&Head { handle_bytes, handle_type: FILEID_INO64_GEN })?;
    pal::guest::write(to.at(1).0, &handle)
}
