//! `eventfd`. Reading and writing one is the host's business.

use super::host::{HostObject, io};
use crate::base::abi::{Buffers, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, decode, encode};
use crate::process::Task;
use crate::vfs::{Appearance, File, FileOperations, Transfer};

syscalls! { Desc:
    eventfd(value: u32);
    eventfd2(value: u32, flags: EventFdFlags);
}

flags! { EventFdFlags: u32 { EFD_SEMAPHORE, EFD_NONBLOCK, EFD_CLOEXEC } }

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EventFd;

impl HostObject for EventFd {
    const NAME: &str = "eventfd";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.anon_inode == b"[eventfd]").then_some(Self)
    }
}

/// One that works only in the process that made it, under `sys.insecure__allow_eventfd = false`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PrivateEventFd(Pid);

impl PrivateEventFd {
    fn owner<'a>(&self, caller: &'a dyn Caller) -> Result<&'a Task> {
        let task = Some(Task::of(caller)).filter(|task| task.pid() == self.0);
        task.ok_or_else(|| EIO.because("sys.insecure__allow_eventfd keeps it to its own process"))
    }
}

impl FileOperations for PrivateEventFd {
    fn name() -> &'static str {
        "private eventfd"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        Ok(Some(encode::<schema::PrivateEventFd>(&self.0)))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        decode::<schema::PrivateEventFd>(saved).map(Self)
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        io::read(self.owner(caller)?, &file.host, to, how)
    }

    fn write(
        &self,
        caller: &dyn Caller,
        file: &File,
        from: Buffers,
        how: Transfer,
    ) -> Result<usize> {
        io::write(self.owner(caller)?, &file.host, from, how)
    }

    fn seek(&self, _: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        file.host.seek(offset, whence.0)
    }
}

fn eventfd(task: &Task, value: u32) -> Result<Fd> {
    eventfd2(task, value, EventFdFlags::empty())
}

fn eventfd2(task: &Task, value: u32, flags: EventFdFlags) -> Result<Fd> {
    let host = pal::file::poll::eventfd(value, flags.known()?.0)?;
    let file = match task.config().share_eventfds {
        true => File::new(host, EventFd),
        false => File::new(host, PrivateEventFd(task.pid())),
    };
    task.files().install(file, flags.contains(EventFdFlags::EFD_CLOEXEC))
}
