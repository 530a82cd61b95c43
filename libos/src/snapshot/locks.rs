//! File locks, and who is signalled when a file is ready.

use sedge_pal::file::fcntl::{Control, LockCommand, RecordLock};
use zerocopy::FromZeros;

use crate::base::prelude::*;
use crate::base::schema::{Lock, LocksAndOwner};
use crate::base::state::{About, Outcome, quoted, refuse};
use crate::objects::host::owner::{self, Owner};
use crate::process::Task;
use crate::vfs::File;
use crate::vfs::saver::FdInfo;

/// The locks of these kinds.
pub(super) fn parse(info: &FdInfo, kinds: &[&str]) -> Vec<Lock> {
    let parse = |line: &str| {
        let words: Vec<_> = line.strip_prefix("lock:")?.split_ascii_whitespace().collect();
        let [_, kind, _, access, .., start, end] = words[..] else { return None };
        let start: i64 = start.parse().ok()?;
        let range = (start, end.parse().map_or(0, |end: i64| end - start + 1));
        let lock =
            Lock { is_exclusive: access == "WRITE", range: (kind != "FLOCK").then_some(range) };
        kinds.contains(&kind).then_some(lock)
    };
    info.0.lines().filter_map(parse).collect()
}

pub(super) fn take(lock: &Lock, fd: &HostFd, command: LockCommand) -> Outcome<()> {
    let (whole, kind) = if lock.is_exclusive {
        (libc::LOCK_EX, libc::F_WRLCK)
    } else {
        (libc::LOCK_SH, libc::F_RDLCK)
    };
    let taken = match lock.range {
        None => fd.lock_whole((whole | libc::LOCK_NB) as u32),
        Some((start, len)) => fd.lock_record(
            command,
            &mut RecordLock { kind: kind as i16, start, len, ..RecordLock::new_zeroed() },
        ),
    };
    taken.about(format_args!("cannot lock {} again", quoted(&fd.host_name()?)))
}

/// What binds the file to the calling process, if anything does.
pub(super) fn save(
    task: &Task,
    fd: Fd,
    file: &File,
    info: &FdInfo,
) -> Outcome<Option<LocksAndOwner>> {
    let Owner { kind, pid } = owner::get(task, file).unwrap_or_default();
    if pid != 0 && file.host.stat()?.file_type() == libc::S_IFDIR {
        return refuse("a directory that is watched with F_NOTIFY cannot be saved");
    }
    let saved = LocksAndOwner {
        fd,
        locks: parse(info, &["POSIX"]),
        owner: (kind, pid),
        signal: file.host.control(Control::GetSignal, 0).unwrap_or(0),
        is_asynchronous: file.host.status_flags()? & libc::O_ASYNC as u32 != 0,
    };
    let has_any = !saved.locks.is_empty() || pid != 0 || saved.signal != 0 || saved.is_asynchronous;
    Ok(has_any.then_some(saved))
}

pub(super) fn restore(task: &Task, saved: &LocksAndOwner) -> Outcome<()> {
    let (file, (kind, pid)) = (task.file(saved.fd)?, saved.owner);
    saved.locks.iter().try_for_each(|lock| take(lock, &file.host, LockCommand::Set))?;
    if pid != 0 {
        // A thread of another process may not be there yet. It then sets saved itself.
        let _ = owner::set(task, &file, Owner { kind, pid });
    }
    if saved.signal != 0 {
        file.host.control(Control::SetSignal, saved.signal)?;
    }
    if saved.is_asynchronous {
        let flags = file.host.status_flags()? | libc::O_ASYNC as u32;
        file.host.control(Control::SetStatusFlags, flags.into())?;
    }
    Ok(())
}
