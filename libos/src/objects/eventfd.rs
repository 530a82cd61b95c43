//! `eventfd`. Reading and writing one is the host's business.

use sedge_pal::guest::Sink;
use zerocopy::IntoBytes;

use super::host::{HostObject, io};
use crate::base::abi::{Buffers, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, decode, encode};
use crate::process::Task;
use crate::vfs::saver::{Description, Dump, Restore, Saved, Saver, Saving, save_each};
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

    fn saving() -> Saving {
        Saving::by::<Self>()
    }
}

impl Saver for EventFd {
    type State = schema::EventFd;

    fn save(all: &[&Description], _: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>> {
        save_each(all, |description| {
            let state @ schema::EventFd { count, .. } = inspect(description)?;
            Ok((state, format!("eventfd, count {count}")))
        })
    }

    fn restore(all: &[Saved<Self::State>], _: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        let restore = |Saved { state, .. }: &Saved<Self::State>| {
            let flags = if state.is_semaphore { libc::EFD_SEMAPHORE as u32 } else { 0 };
            let fd = pal::file::poll::eventfd(0, flags)?;
            Ok(fd.write_all(state.count.as_bytes()).map(|()| fd)?)
        };
        all.iter().map(restore).collect()
    }
}

fn inspect(Description { fd, info, .. }: &Description) -> Result<schema::EventFd> {
    let count = info.number("eventfd-count", 16)?;
    if let Ok(shown) = info.number("eventfd-semaphore", 10) {
        return Ok(schema::EventFd { count, is_semaphore: shown != 0 });
    }
    // Linux before 6.5 does not show the kind. Of a count above 1, a read takes 1 only from a
    // semaphore. All who hold it have halted, so none of this sleeps.
    let add = |value: u64| if value == 0 { Ok(()) } else { fd.write_all(value.as_bytes()) };
    let take = || {
        let mut value = 0_u64;
        while let Err(error) = fd.read(Sink::own(value.as_mut_bytes())) {
            if !error.is_interruption() {
                return Err(error);
            }
            pal::thread::take_attention();
        }
        Ok(value)
    };
    let raised = count.max(2);
    add(raised - count)?;
    let taken = take()?;
    match count.checked_sub(raised - taken) {
        Some(missing) => add(missing)?,
        None => take().map(drop)?,
    }
    Ok(schema::EventFd { count, is_semaphore: taken == 1 })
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
