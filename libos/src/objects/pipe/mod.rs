//! Pipes. A FIFO that is opened by its path is a host file like any other.

mod saving;

use sedge_pal::file::transfer;

use super::host::HostObject;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::owners::own_unnamed;
use crate::vfs::saver::Saving;
use crate::vfs::{Appearance, File};

syscalls! { Desc:
    pipe(fds: Out<[Fd; 2]>);
    pipe2(fds: Out<[Fd; 2]>, flags: PipeFlags);
}

flags! { PipeFlags: u32 { O_NONBLOCK, O_DIRECT, O_CLOEXEC } }

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pipe;

impl HostObject for Pipe {
    const NAME: &str = "pipe";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.stat.file_type() == libc::S_IFIFO).then_some(Self)
    }

    fn saving() -> Saving {
        Saving::by::<Self>()
    }
}

fn pipe(task: &Task, fds: Out<[Fd; 2]>) -> Result<()> {
    pipe2(task, fds, PipeFlags::empty())
}

fn pipe2(task: &Task, fds: Out<[Fd; 2]>, flags: PipeFlags) -> Result<()> {
    let ends = transfer::pipe(flags.known()?.0)?;
    own_unnamed(task, &ends[0])?;
    let reserved = [task.files().reserve()?, task.files().reserve()?];
    fds.write(&[reserved[0].fd, reserved[1].fd])?;
    for (reserved, end) in reserved.into_iter().zip(ends) {
        reserved.install(File::new(end, Pipe), flags.contains(PipeFlags::O_CLOEXEC));
    }
    Ok(())
}
