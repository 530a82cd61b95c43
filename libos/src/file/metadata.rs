//! Changing a file's permissions, owners and times.

use sedge_pal::time::clock::{Timespec, Timeval};

use super::Mode;
use super::target::{AtFlags, changeable, find, opened, writable};
use crate::prelude::*;
use crate::vfs::Node;

const OWNERS: &str = "the host decides on any owner but the guest's first user and group";

syscalls! { File:
    chmod(path: PathArg, mode: Mode);
    fchmod(fd: Fd, mode: Mode);
    fchmodat(directory: Fd, path: PathArg, mode: Mode);
    fchmodat2(directory: Fd, path: PathArg, mode: Mode, flags: AtFlags);
    chown(path: PathArg, uid: i32, gid: i32), partial(OWNERS);
    lchown(path: PathArg, uid: i32, gid: i32), partial(OWNERS);
    fchown(fd: Fd, uid: i32, gid: i32), partial(OWNERS);
    fchownat(directory: Fd, path: PathArg, uid: i32, gid: i32, flags: AtFlags), partial(OWNERS);
    utime(path: PathArg, times: Option<In<[i64; 2]>>);
    utimes(path: Option<PathArg>, times: Option<In<[Timeval; 2]>>);
    futimesat(directory: Fd, path: Option<PathArg>, times: Option<In<[Timeval; 2]>>);
    utimensat(directory: Fd, path: Option<PathArg>, times: Option<In<[Timespec; 2]>>, flags: AtFlags);
}

fn chmod(task: &Task, path: PathArg, mode: Mode) -> Result<()> {
    fchmodat(task, Fd::AT_FDCWD, path, mode)
}

fn fchmod(task: &Task, fd: Fd, mode: Mode) -> Result<()> {
    changeable(task, &opened(task, fd)?.node())?.set_mode(mode.0)
}

fn fchmodat(task: &Task, directory: Fd, path: PathArg, mode: Mode) -> Result<()> {
    fchmodat2(task, directory, path, mode, AtFlags::FOLLOW)
}

fn fchmodat2(task: &Task, directory: Fd, path: PathArg, mode: Mode, flags: AtFlags) -> Result<()> {
    changeable(task, &find(task, directory, path, flags)?)?.set_mode(mode.0)
}

fn chown(task: &Task, path: PathArg, uid: i32, gid: i32) -> Result<()> {
    fchownat(task, Fd::AT_FDCWD, path, uid, gid, AtFlags::FOLLOW)
}

fn lchown(task: &Task, path: PathArg, uid: i32, gid: i32) -> Result<()> {
    fchownat(task, Fd::AT_FDCWD, path, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW)
}

fn fchown(task: &Task, fd: Fd, uid: i32, gid: i32) -> Result<()> {
    set_owners(task, &opened(task, fd)?.node(), uid as u32, gid as u32)
}

fn fchownat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    uid: i32,
    gid: i32,
    flags: AtFlags,
) -> Result<()> {
    set_owners(task, &find(task, directory, path, flags)?, uid as u32, gid as u32)
}

fn set_owners(task: &Task, node: &Node, uid: u32, gid: u32) -> Result<()> {
    let (file, config) = (changeable(task, node)?, task.config());
    let on_host = |id, guest, host| match id {
        _ if id == guest => Ok(host),
        // The file would seem to be the guest's, and not this id's.
        _ if id == host => Err(EPERM),
        _ if id != u32::MAX && config.has_unmapped_owners => Err(EPERM),
        _ => Ok(id),
    };
    file.set_owners(
        on_host(uid, config.uid, config.host_uid)?,
        on_host(gid, config.gid, config.host_gid)?,
    )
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
    let node = match path {
        Some(path) => find(task, directory, path, flags)?,
        None if directory == Fd::AT_FDCWD => return flags.known().and(Err(EFAULT)),
        None if flags.is_empty() => opened(task, directory)?.node(),
        None => return Err(EINVAL),
    };
    let is_now = times.iter().flatten().all(|time| time.nanoseconds == libc::UTIME_NOW);
    if is_now { writable(task, &node) } else { changeable(task, &node) }?.set_times(times.as_ref())
}
