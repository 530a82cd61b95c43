//! A made-up file whose offsets are addresses. The host's file reads it and holds its offset, and
//! stays with the program that ran when it was opened.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::guest::Sink;

use super::held::Held;
use crate::base::abi::{Buffers, Whence};
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::objects::host;
use crate::process::Task;
use crate::vfs::Transfer;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Window {
    /// The wall lets it be open for reading only.
    host: Held,
    process: Pid,
    /// How many programs that had executed. The host does not notice one that is loaded in place.
    programs: u32,
}

impl Window {
    pub fn new(host: HostFd, process: &Member) -> Self {
        let programs = process.record.has_executed.load(Relaxed);
        Self { host: Held::new(host), process: process.pid, programs }
    }

    /// Gives `ESRCH` once it runs another program.
    fn process(&self, task: &Task) -> Result<Member> {
        let process = task.registry().process(self.process)?;
        if process.record.has_executed.load(Relaxed) == self.programs {
            Ok(process)
        } else {
            Err(ESRCH)
        }
    }

    fn host(&self) -> Result<&HostFd> {
        let host = self.host.get().map(|host| &**host);
        host.ok_or_else(|| EBADF.because("pidfd_getfd does not carry a process's memory"))
    }

    pub(super) fn read(&self, task: &Task, to: Buffers, how: Transfer) -> Result<usize> {
        let Ok(process) = self.process(task) else { return Ok(0) };
        crate::ptrace::memory::load_pages(task, &process);
        host::io::read(task, self.host()?, to, how)
    }

    pub(super) fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        self.host()?.seek(offset, whence.0)
    }

    /// Writes to the process's memory, whatever its protection is.
    pub(super) fn write(&self, task: &Task, from: Buffers, offset: Option<i64>) -> Result<usize> {
        let start = offset.map_or_else(|| self.seek(0, Whence::SEEK_CUR), |at| Ok(at as u64))?;
        let mut done = 0;
        let outcome = self.write_all(task, from, start, &mut done);
        if offset.is_none() {
            self.seek(start.wrapping_add(done as u64) as i64, Whence::SEEK_SET)?;
        }
        if done == 0 { outcome.map(|()| 0) } else { Ok(done) }
    }

    fn write_all(&self, task: &Task, from: Buffers, start: u64, done: &mut usize) -> Result<()> {
        const LONGEST: usize = 1 << 20;
        while let Some(part) = from.after(*done)?.first() {
            let address = start.wrapping_add(*done as u64);
            // The host reads nothing once the program has ended or executed another.
            if self.host()?.read_at(Sink::own(&mut [0]), address as i64) == Ok(0) {
                break;
            }
            let bytes = Buffers::One(part.iov_base, part.iov_len).gather(LONGEST)?;
            let written = self
                .process(task)
                .and_then(|member| crate::ptrace::memory::write(task, &member, address, &bytes));
            match written {
                Err(ESRCH) => break,
                Ok(0) | Err(_) => return Err(EIO),
                Ok(len) => *done += len,
            }
        }
        Ok(())
    }
}
