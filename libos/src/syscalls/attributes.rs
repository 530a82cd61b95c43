//! `file_getattr` and `file_setattr`, by way of the host's `ioctl` requests for the same attributes.

use sedge_pal::file::path::OpenHow;

use super::file::target::{AtFlags, opened, resolve};
use crate::base::abi::{Path, read_extensible};
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{self, Change, Dentry, File};

const READS: &str = "the caller must be allowed to read the file";

syscalls! { File:
    file_getattr(directory: Fd, path: PathArg, attributes: Out<Attributes>, size: usize, flags: AtFlags),
        partial(READS);
    file_setattr(directory: Fd, path: PathArg, attributes: In<Attributes>, size: usize, flags: AtFlags),
        partial(READS);
}

flags! {
    Flags: u64 {
        FS_XFLAG_REALTIME = 1, FS_XFLAG_PREALLOC = 2, FS_XFLAG_IMMUTABLE = 8, FS_XFLAG_APPEND = 0x10,
        FS_XFLAG_SYNC = 0x20, FS_XFLAG_NOATIME = 0x40, FS_XFLAG_NODUMP = 0x80,
        FS_XFLAG_RTINHERIT = 0x100, FS_XFLAG_PROJINHERIT = 0x200, FS_XFLAG_NOSYMLINKS = 0x400,
        FS_XFLAG_EXTSIZE = 0x800, FS_XFLAG_EXTSZINHERIT = 0x1000, FS_XFLAG_NODEFRAG = 0x2000,
        FS_XFLAG_FILESTREAM = 0x4000, FS_XFLAG_DAX = 0x8000, FS_XFLAG_COWEXTSIZE = 0x1_0000,
        FS_XFLAG_VERITY = 0x2_0000, FS_XFLAG_HASATTR = 0x8000_0000,
    }
}

abi_struct! {
    /// Linux's `struct file_attr`.
    Attributes { fa_xflags: Flags, fa_extsize: u32, fa_nextents: u32, fa_projid: u32, fa_cowextsize: u32 }
}

/// How many bytes the guest's struct has beyond those that are known.
fn surplus(size: usize) -> Result<usize> {
    if size as u64 > pal::memory::PAGE {
        return Err(E2BIG);
    }
    size.checked_sub(size_of::<Attributes>()).ok_or(EINVAL)
}

fn open(task: &Task, directory: Fd, path: PathArg, flags: AtFlags) -> Result<Arc<File>> {
    let mut room = Path::new();
    let found = match flags.read_nullable(path, &mut room)? {
        [] if flags.contains(AtFlags::AT_EMPTY_PATH) && directory.0 >= 0 => {
            opened(task, directory)?.into()
        }
        path => resolve(task, directory, path, flags)?,
    };
    // To open anything else could have an effect.
    let has_attributes = matches!(found.stat(task)?.file_type(), libc::S_IFREG | libc::S_IFDIR);
    if !has_attributes || found.mount(task).is_some_and(|mount| mount.source.is_none()) {
        return Err(EOPNOTSUPP);
    }
    let how = OpenHow::new(libc::O_RDONLY | libc::O_NONBLOCK);
    task.block(|| vfs::open_dentry(task, &found, how)).map(Arc::new)
}

fn not_an_ioctl(error: Errno) -> Errno {
    if error == ENOTTY { EOPNOTSUPP } else { error }
}

fn file_getattr(
    task: &Task,
    directory: Fd,
    path: PathArg,
    to: Out<Attributes>,
    size: usize,
    flags: AtFlags,
) -> Result<()> {
    let (flags, surplus) = (flags.known()?, surplus(size)?);
    let [bits, fa_extsize, fa_nextents, fa_projid, fa_cowextsize, ..] =
        open(task, directory, path, flags)?.host.file_attributes().map_err(not_an_ioctl)?;
    let fa_xflags = Flags(bits.into());
    to.write(&Attributes { fa_xflags, fa_extsize, fa_nextents, fa_projid, fa_cowextsize })?;
    pal::guest::write(to.at(1).0, &vec![0; surplus])
}

fn file_setattr(
    task: &Task,
    directory: Fd,
    path: PathArg,
    from: In<Attributes>,
    size: usize,
    flags: AtFlags,
) -> Result<()> {
    let (flags, new) = (flags.known()?, read_extensible(from, size)?);
    let bits = new.fa_xflags.known()?.0 as u32;
    let file = open(task, directory, path, flags)?;
    Dentry::from(file.clone()).change(task, Change::Flags).map_err(not_an_ioctl)?;
    let words = [bits, new.fa_extsize, 0, new.fa_projid, new.fa_cowextsize, 0, 0];
    file.host.set_file_attributes(&words).map_err(not_an_ioctl)
}
