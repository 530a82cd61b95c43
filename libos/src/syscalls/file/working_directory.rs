//! The working directory and the umask.

use super::target::{AtFlags, find};
use crate::base::abi::{Mode, OutBytes};
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::Dentry;

syscalls! { File:
    chdir(path: PathArg);
    fchdir(fd: Fd);
    chroot(path: PathArg), refused(EPERM, "the manifest alone decides the mounts");
    getcwd(buffer: OutBytes, len: usize);
    umask(mask: Mode);
}

fn chdir(task: &Task, path: PathArg) -> Result<()> {
    enter(task, find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?)
}

fn fchdir(task: &Task, fd: Fd) -> Result<()> {
    enter(task, task.file(fd)?.into())
}

fn chroot(task: &Task, path: PathArg) -> Result<()> {
    let root = find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?;
    root.filesystem(task).enter(task, &root)?;
    Err(unsupported(format_args!("system call chroot"), EPERM))
}

fn enter(task: &Task, dentry: Dentry) -> Result<()> {
    dentry.filesystem(task).enter(task, &dentry).map(|dentry| task.set_directory(dentry))
}

fn getcwd(task: &Task, buffer: OutBytes, len: usize) -> Result<usize> {
    let directory = vfs::start(task, Fd::AT_FDCWD)?;
    let mut path = directory.name(task)?;
    if path.ends_with(b" (deleted)") && directory.stat(task)?.links == 0 {
        return Err(ENOENT);
    }
    path.push(0);
    match path.len() {
        needed if needed > libc::PATH_MAX as usize => Err(ENAMETOOLONG),
        needed if needed > len => Err(ERANGE),
        needed => pal::guest::write(buffer.0, &path).map(|()| needed),
    }
}

fn umask(_: &Task, mask: Mode) -> Result<u32> {
    Ok(pal::process::set_umask(mask.0))
}
