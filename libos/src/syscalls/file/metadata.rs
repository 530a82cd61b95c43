//! Changing a file's permissions, owners and times.

use sedge_pal::time::clock::{Timespec, Timeval};

use super::target::{AtFlags, find, opened};
use crate::base::abi::Mode;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{Change, Dentry};

syscalls! { File:
    chmod(path: PathArg, mode: Mode);
    fchmod(fd: Fd, mode: Mode);
    fchmodat(directory: Fd, path: PathArg, mode: Mode);
    fchmodat2(directory: Fd, path: PathArg, mode: Mode, flags: AtFlags);
    chown(path: PathArg, uid: i32, gid: i32);
    lchown(path: PathArg, uid: i32, gid: i32);
    fchown(fd: Fd, uid: i32, gid: i32);
    fchownat(directory: Fd, path: PathArg, uid: i32, gid: i32, flags: AtFlags);
    utime(path: PathArg, times: Option<In<[i64; 2]>>);
    utimes(path: Option<PathArg>, times: Option<In<[Timeval; 2]>>);
    futimesat(directory: Fd, path: Option<PathArg>, times: Option<In<[Timeval; 2]>>);
    utimensat(directory: Fd, path: Option<PathArg>, times: Option<In<[Timespec; 2]>>, flags: AtFlags);
}

fn chmod(task: &Task, path: PathArg, mode: Mode) -> Result<()> {
    fchmodat(task, Fd::AT_FDCWD, path, mode)
}

fn fchmod(task: &Task, fd: Fd, mode: Mode) -> Result<()> {
    Dentry::from(opened(task, fd)?).change(task, Change::Mode(mode.0))
}

fn fchmodat(task: &Task, directory: Fd, path: PathArg, mode: Mode) -> Result<()> {
    fchmodat2(task, directory, path, mode, AtFlags::FOLLOW)
}

fn fchmodat2(task: &Task, directory: Fd, path: PathArg, mode: Mode, flags: AtFlags) -> Result<()> {
    find(task, directory, path, flags)?.change(task, Change::Mode(mode.0))
}

fn chown(task: &Task, path: PathArg, uid: i32, gid: i32) -> Result<()> {
    fchownat(task, Fd::AT_FDCWD, path, uid, gid, AtFlags::FOLLOW)
}

fn lchown(task: &Task, path: PathArg, uid: i32, gid: i32) -> Result<()> {
    fchownat(task, Fd::AT_FDCWD, path, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW)
}

fn fchown(task: &Task, fd: Fd, uid: i32, gid: i32) -> Result<()> {
    Dentry::from(opened(task, fd)?).change(task, Change::Owners(uid as u32, gid as u32))
}

fn fchownat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    uid: i32,
    gid: i32,
    flags: AtFlags,
) -> Result<()> {
    find(task, directory, path, flags)?.change(task, Change::Owners(uid as u32, gid as u32))
}

fn utime(task: &Task, path: PathArg, times: Option<In<[i64; 2]>>) -> Result<()> {
    let times = times
        .map(In::read)
        .transpose()?
        .map(|times| times.map(|seconds| Timespec { seconds, nanoseconds: 0 }));
    set_times(task, Fd::AT_FDCWD, Some(path), times, AtFlags::FOLLOW)
}

fn utimes(task: &Task, path: Option<PathArg>, times: Option<In<[Timeval; 2]>>) -> Result<()> {
    futimesat(task, Fd::AT_FDCWD, path, times)
}

fn futimesat(
    task: &Task,
    directory: Fd,
    path: Option<PathArg>,
    times: Option<In<[Timeval; 2]>>,
) -> Result<()> {
    let times = times.map(In::read).transpose()?;
    if times.iter().flatten().any(|time| !(0..1_000_000).contains(&time.microseconds)) {
        return Err(EINVAL);
    }
    let precise =
        |time: Timeval| Timespec { seconds: time.seconds, nanoseconds: time.microseconds * 1000 };
    set_times(task, directory, path, times.map(|times| times.map(precise)), AtFlags::FOLLOW)
}

fn utimensat(
    task: &Task,
    directory: Fd,
    path: Option<PathArg>,
    times: Option<In<[Timespec; 2]>>,
    flags: AtFlags,
) -> Result<()> {
    match times.map(In::read).transpose()? {
        // With nothing to do, Linux does not even look at the path.
        Some(times) if times.iter().all(|time| time.nanoseconds == libc::UTIME_OMIT) => Ok(()),
        times => set_times(task, directory, path, times, flags),
    }
}

fn set_times(
    task: &Task,
    directory: Fd,
    path: Option<PathArg>,
    times: Option<[Timespec; 2]>,
    flags: AtFlags,
) -> Result<()> {
    let dentry = match path {
        Some(path) => find(task, directory, path, flags)?,
        None if directory == Fd::AT_FDCWD => return flags.known().and(Err(EFAULT)),
        None if flags.is_empty() => opened(task, directory)?.into(),
        None => return Err(EINVAL),
    };
    dentry.change(task, Change::Times(times.as_ref()))
}
