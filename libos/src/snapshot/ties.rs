//! What binds an open file to a process, and so is restored by that process.

use sedge_pal::file::fcntl::{Control, LockCommand};

use super::descriptions::Lock;
use crate::base::prelude::*;
use crate::base::state::{Outcome, refuse};
use crate::objects::host::owner::{self, Owner};
use crate::process::Task;
use crate::vfs::File;

#[derive(Serialize, Deserialize)]
pub(crate) struct Ties {
    fd: Fd,
    /// The process's POSIX locks.
    locks: Vec<Lock>,
    /// The kind and id of who is signalled when the file is ready, and with which signal.
    owner: (i32, Pid),
    signal: u64,
    is_asynchronous: bool,
}

impl Ties {
    /// `info` is the host's `fdinfo`. Gives `None` if there are none.
    pub fn save(task: &Task, fd: Fd, file: &File, info: &str) -> Outcome<Option<Self>> {
        let Owner { kind, pid } = owner::get(task, file).unwrap_or_default();
        if pid != 0 && file.host.stat()?.file_type() == libc::S_IFDIR {
            return refuse("a directory that is watched with F_NOTIFY cannot be saved");
        }
        let this = Self {
            fd,
            locks: Lock::parse(info, &["POSIX"]),
            owner: (kind, pid),
            signal: file.host.control(Control::GetSignal, 0).unwrap_or(0),
            is_asynchronous: file.host.status_flags()? & libc::O_ASYNC as u32 != 0,
        };
        let has_any =
            !this.locks.is_empty() || pid != 0 || this.signal != 0 || this.is_asynchronous;
        Ok(has_any.then_some(this))
    }

    pub fn restore(&self, task: &Task) -> Outcome<()> {
        let (file, (kind, pid)) = (task.file(self.fd)?, self.owner);
        self.locks.iter().try_for_each(|lock| lock.take(&file.host, LockCommand::Set))?;
        if pid != 0 {
            // A thread of another process may not be there yet. It then sets this itself.
            let _ = owner::set(task, &file, Owner { kind, pid });
        }
        if self.signal != 0 {
            file.host.control(Control::SetSignal, self.signal)?;
        }
        if self.is_asynchronous {
            let flags = file.host.status_flags()? | libc::O_ASYNC as u32;
            file.host.control(Control::SetStatusFlags, flags.into())?;
        }
        Ok(())
    }
}
