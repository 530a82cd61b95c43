//! An instance in the background. The process that the user started leaves once the guest's program runs.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, WaitOptions};

use super::status::{FAILED, exit_status};
use crate::error::{Result, failed_to};
use crate::host;
use crate::instance::OpenRecord;
use crate::report::{Report, Reporter};

/// The guest's fds 1 and 2, before the caller has left.
pub struct Output(PipeReader, PipeWriter);

/// The supervisor's part.
pub struct Detached {
    pub record: OpenRecord,
    /// The guest gets no file, since it could fill the disk.
    output: Option<PipeReader>,
    /// To the caller, until that has been told.
    caller: Option<PipeWriter>,
}

/// The caller's part.
pub struct Caller {
    front: Pid,
    news: PipeReader,
    record: OpenRecord,
}

pub enum Side {
    Caller(Caller),
    Front(Detached),
}

impl Output {
    pub fn new() -> Result<Self> {
        let (reader, writer) = io::pipe().map_err(failed_to("make a pipe"))?;
        rustix::io::ioctl_fionbio(&reader, true).map_err(failed_to("make a pipe"))?;
        Ok(Self(reader, writer))
    }

    pub fn writer(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }

    /// Forks the front, in a session of its own and with the guest's standard fds.
    pub fn detach(self, record: OpenRecord) -> Result<Side> {
        let (news, caller) = io::pipe().map_err(failed_to("make a pipe"))?;
        if let Some(front) = host::fork().map_err(failed_to("detach"))? {
            return Ok(Side::Caller(Caller { front, news, record }));
        }
        let _ = rustix::process::setsid();
        host::release_fds([0]);
        let _ = (rustix::stdio::dup2_stdout(&self.1), rustix::stdio::dup2_stderr(&self.1));
        Ok(Side::Front(Detached { record, output: Some(self.0), caller: Some(caller) }))
    }
}

impl Caller {
    /// Gives 0 once the program runs. If it never does, the caller hears why, and nothing is kept.
    pub fn wait(mut self, id: String, report: Reporter) -> ExitStatus {
        if self.news.read_exact(&mut [0]).is_ok() {
            report(Report::Detached(id));
            return exit_status(0);
        }
        let ended = rustix::process::waitpid(Some(self.front), WaitOptions::empty()).ok().flatten();
        let _ = self.record.copy_log(&mut io::stderr());
        self.record.discard();
        ended.map_or(exit_status(FAILED), |(_, status)| ExitStatus::from_raw(status.as_raw()))
    }
}

impl Detached {
    /// Has what this process tells go straight to the log.
    pub fn take_stderr(&self) {
        let _ = rustix::stdio::dup2_stderr(self.record.log());
    }

    pub fn output(&self) -> Option<BorrowedFd<'_>> {
        self.output.as_ref().map(AsFd::as_fd)
    }

    pub fn is_awaited(&self) -> bool {
        self.caller.is_some()
    }

    pub fn serve(&mut self, has_started: bool) {
        if let Some(mut caller) = self.caller.take_if(|_| has_started) {
            let _ = caller.write_all(&[0]);
        }
        self.output.take_if(|output| !host::relay(output));
        if self.record.rotate() {
            self.take_stderr();
        }
    }
}
