//! `eventfd`. Reading and writing one is the host's business.

use crate::fd::Kind;
use crate::prelude::*;

syscalls! { Desc:
    eventfd(value: u32);
    eventfd2(value: u32, flags: EventFdFlags);
}

flags! { EventFdFlags: u32 { EFD_SEMAPHORE, EFD_NONBLOCK, EFD_CLOEXEC } }

fn eventfd(task: &Task, value: u32) -> Result<Fd> {
    eventfd2(task, value, EventFdFlags::empty())
}

fn eventfd2(task: &Task, value: u32, flags: EventFdFlags) -> Result<Fd> {
    let kind =
        if task.config().share_eventfds { Kind::Plain } else { Kind::OwnCounter(task.pid()) };
    let file = File::new(pal::file::poll::eventfd(value, flags.known()?.0)?, kind);
    task.process.files.install(file, flags.contains(EventFdFlags::EFD_CLOEXEC))
}
