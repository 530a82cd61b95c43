//! The working directory, the root and the umask.

use super::target::{AtFlags, find};
use crate::base::abi::{Mode, OutBytes};
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::Dentry;

syscalls! { File:
    chdir(path: PathArg);
    fchdir(fd: Fd);
    chroot(path: PathArg);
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
    let root = find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?.enter(task)?;
    if !task.with_credentials(|own| own.can(Capability::CAP_SYS_CHROOT)) {
        return Err(EPERM.because("it takes CAP_SYS_CHROOT"));
    }
    task.set_root(root);
    Ok(())
}

fn enter(task: &Task, dentry: Dentry) -> Result<()> {
    dentry.enter(task).map(|dentry| task.set_directory(dentry))
}

fn getcwd(task: &Task, buffer: OutBytes, len: usize) -> Result<usize> {
    let directory = vfs::start(task, Fd::AT_FDCWD)?;
    let path = directory.name(task)?;
    if path.ends_with(b" (deleted)") && directory.stat(task)?.links == 0 {
        return Err(ENOENT);
    }
    let mut path =
        vfs::below_root(task, &path).unwrap_or_else(|| [b"(unreachable)", &path[..]].concat());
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
