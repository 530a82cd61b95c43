//! Closing and duplicating fds.

use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::File;

syscalls! { Desc:
    close(fd: Fd);
    close_range(first: u32, last: u32, flags: CloseRangeFlags);
    dup(fd: Fd);
    dup2(old: Fd, new: Fd);
    dup3(old: Fd, new: Fd, flags: DuplicateFlags);
}

flags! { CloseRangeFlags: u32 { CLOSE_RANGE_UNSHARE, CLOSE_RANGE_CLOEXEC } }
flags! { DuplicateFlags: u32 { O_CLOEXEC } }

fn close(task: &Task, fd: Fd) -> Result<()> {
    let file = task.files().remove(fd)?;
    if !file.is_plain() {
        file.operations().flush(task, &file)?;
    }
    match Arc::into_inner(file).map(|file| file.host.close()) {
        // The fd is gone whatever the host says, so the call must not start again.
        Some(Err(error)) if !error.is_interruption() => Err(error),
        _ => Ok(()),
    }
}

fn close_range(task: &Task, first: u32, last: u32, flags: CloseRangeFlags) -> Result<()> {
    if flags.known().is_err() || first > last {
        return Err(EINVAL);
    }
    if flags.contains(CloseRangeFlags::CLOSE_RANGE_UNSHARE) {
        task.unshare_files();
    }
    let files = task.files();
    for fd in (first..=last.min(files.capacity() as u32)).map(|number| Fd(number as i32)) {
        // Numbers that are not open are passed over.
        let _ = match flags.contains(CloseRangeFlags::CLOSE_RANGE_CLOEXEC) {
            true => files.set_close_on_exec(fd, true),
            false => files.remove(fd).and_then(|file| file.operations().flush(task, &file)),
        };
    }
    Ok(())
}

fn dup(task: &Task, fd: Fd) -> Result<Fd> {
    duplicate_from(task, &*task.file(fd)?, 0, false)
}

/// The number is taken first: to close a duplicate again would drop the process's record locks.
pub(super) fn duplicate_from(
    task: &Task,
    file: &File,
    min: u32,
    close_on_exec: bool,
) -> Result<Fd> {
    let reserved = task.files().reserve_from(min)?;
    Ok(reserved.install(file.duplicate()?, close_on_exec))
}

pub(super) fn is_below_limit(task: &Task, number: u32) -> bool {
    u64::from(number) < task.files().limit()
}

fn dup2(task: &Task, old: Fd, new: Fd) -> Result<Fd> {
    if old == new {
        task.file(old).map(|_| new)
    } else {
        dup3(task, old, new, DuplicateFlags::empty())
    }
}

fn dup3(task: &Task, old: Fd, new: Fd, flags: DuplicateFlags) -> Result<Fd> {
    if flags.known().is_err() || old == new {
        return Err(EINVAL);
    }
    if !is_below_limit(task, new.0 as u32) {
        return Err(EBADF);
    }
    let file = task.file(old)?.duplicate()?;
    if let Some(old) = task.files().replace(new, file, flags.contains(DuplicateFlags::O_CLOEXEC))? {
        // As on Linux, an error in closing it is lost.
        let _ = old.operations().flush(task, &old);
    }
    Ok(new)
}
