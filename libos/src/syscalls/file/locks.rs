//! File locks. They are the host's, so they also bind programs outside the instance.

use core::fmt::{self, Formatter};

use sedge_pal::file::fcntl::{LockCommand, RecordLock};

use crate::base::abi::{Show, Whence};
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::File;

syscalls! { Desc:
    flock(fd: Fd, operation: LockOperation), blocking;
}

flags! { LockOperation: u32 { LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN, LOCK_MAND = 32 } }
constants! { LockType: i32 { F_RDLCK, F_WRLCK, F_UNLCK } }

impl Show for RecordLock {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (kind, whence) = (LockType(self.kind.into()), Whence(self.whence as u32));
        let fields: &[(&str, &dyn Show)] = &[
            ("l_type", &kind),
            ("l_whence", &whence),
            ("l_start", &self.start),
            ("l_len", &self.len),
            ("l_pid", &self.pid),
        ];
        fields.show(f)
    }
}

fn flock(task: &Task, fd: Fd, operation: LockOperation) -> Result<()> {
    if !task.config().allow_flock {
        return Err(unsupported(format_args!("flock, by sys.experimental__enable_flock"), ENOSYS));
    }
    let file = task.file(fd)?;
    let own = file.operations().flock(task, &file, operation.0);
    own.unwrap_or_else(|| task.block(|| file.host.lock_whole(operation.0)))
}

pub(crate) fn lock_record(
    task: &Task,
    file: &File,
    command: LockCommand,
    pointer: InOut<RecordLock>,
) -> Result<()> {
    let mut lock = pointer.read()?;
    if lock.whence == libc::SEEK_END as i16
        && let Some(size) = file.operations().size(task, file)?
    {
        lock.start = size.checked_add(lock.start).ok_or(EOVERFLOW)?;
        lock.whence = libc::SEEK_SET as i16;
    }
    let other = if file.is_plain() { None } else { file.operations().locked_file(task, file)? };
    task.block(|| other.unwrap_or(&file.host).lock_record(command, &mut lock))?;
    if !matches!(command, LockCommand::Test | LockCommand::TestOpenFile) {
        return Ok(());
    }
    if LockType(lock.kind.into()) != LockType::F_UNLCK && lock.pid > 0 {
        lock.pid = task.registry().guest_pid(HostPid::from_raw(lock.pid));
    }
    pointer.write(&lock)
}
