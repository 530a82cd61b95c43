//! Opens the saved descriptions again, in a restored instance.

use alloc::collections::BTreeMap;

use sedge_pal::file::fcntl::{Control, LockCommand};

use crate::base::prelude::*;
use crate::base::schema::{Description, FdTarget, HostObject, OpenFiles};
use crate::base::state::{About, Outcome, quoted};
use crate::snapshot::locks;
use crate::vfs;
use crate::vfs::saver::{Restore, Saved};

/// Fills [`Restore::descriptions`], in the first process before it forks.
pub(in crate::snapshot) fn open_all(files: &OpenFiles, restore: &mut Restore<'_>) -> Outcome<()> {
    for fd in files.nonblocking.iter().filter_map(|number| restore.inherited_fds.get(number)) {
        // A terminal's flags are also those of the shell that it comes from.
        if fd.stat()?.file_type() != libc::S_IFCHR {
            let flags = fd.status_flags()? | libc::O_NONBLOCK as u32;
            fd.control(Control::SetStatusFlags, flags.into())?;
        }
    }
    let mut kinds = BTreeMap::<&str, Vec<Saved<&[u8]>>>::new();
    for (index, &Description { flags, ref object, .. }) in (0..).zip(&files.descriptions) {
        match *object {
            HostObject::Inode { inode, offset } => {
                let fd = reopen(restore.inodes.get(inode as usize).ok_or(EIO)?, flags, offset)?;
                restore.descriptions.insert(index, fd);
            }
            HostObject::Kind(ref name, ref state) => {
                kinds.entry(name).or_default().push(Saved { index, flags, state });
            }
        }
    }
    for (name, all) in &kinds {
        let saver = vfs::saver_named(name)?;
        if !saver.is_per_fd {
            for (saved, fd) in all.iter().zip((saver.restore)(all, restore)?) {
                fd.control(Control::SetStatusFlags, saved.flags as u64)?;
                restore.descriptions.insert(saved.index, fd);
            }
        }
    }
    for (&index, fd) in &restore.descriptions {
        let mut locks = files.descriptions[index as usize].locks.iter();
        locks.try_for_each(|lock| locks::take(lock, fd, LockCommand::SetOpenFile))?;
    }
    Ok(())
}

/// Completes them, once nothing more is done to the files.
pub(in crate::snapshot) fn link_all(files: &OpenFiles, restore: &Restore<'_>) -> Outcome<()> {
    for (&index, fd) in &restore.descriptions {
        if let HostObject::Kind(name, state) = &files.descriptions[index as usize].object {
            (vfs::saver_named(name)?.link)(state, fd, restore)?;
        }
    }
    Ok(())
}

fn reopen(inode: &HostFd, flags: i32, offset: i64) -> Outcome<HostFd> {
    let fd = inode.reopen_own(flags & !(libc::O_NOFOLLOW | libc::O_TMPFILE));
    let fd = fd.about(quoted(&inode.host_name()?))?;
    if offset != 0 {
        // ext4 cannot rewind a directory whose first read was at its end.
        let _ = fd.entry_names();
        fd.seek(offset, libc::SEEK_SET as u32)?;
    }
    Ok(fd)
}

/// Makes `fd` stand for `target`, in its own process once all exist.
pub(in crate::snapshot) fn install(
    fd: &HostFd,
    target: FdTarget,
    files: &OpenFiles,
    restore: &Restore<'_>,
) -> Outcome<()> {
    let (Err(_), FdTarget::Description(index)) = (restore.find(target), target) else {
        return Ok(fd.replace_with(restore.find(target)?)?);
    };
    let Some(&Description { flags, object: HostObject::Kind(ref name, ref state), .. }) =
        files.descriptions.get(index as usize)
    else {
        return Err(EBADF.into());
    };
    let saver = vfs::saver_named(name)?;
    let own = (saver.restore)(&[Saved { index, flags, state }], restore)?.pop().ok_or(EBADF)?;
    own.control(Control::SetStatusFlags, flags as u64)?;
    fd.replace_with(&own)?;
    (saver.link)(state, fd, restore)
}
