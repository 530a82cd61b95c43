//! The caller's handle on an instance that it has started.

use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{self, ChildStderr, ChildStdin, ChildStdout, ExitStatus, Output};
use std::time::Duration;

use crate::error::{Error, Result, failed_to};
use crate::instance::Instance;
use crate::launch::Message;
use crate::report::{Notice, Report};

/// A running instance, in the manner of [`std::process::Child`]. Dropping it leaves the instance running.
#[derive(Debug)]
pub struct Child {
    /// The guest's fd 0, if that was piped.
    pub stdin: Option<ChildStdin>,
    /// The guest's fd 1, if that was piped.
    pub stdout: Option<ChildStdout>,
    /// The guest's fd 2, if that was piped.
    pub stderr: Option<ChildStderr>,
    front: process::Child,
    messages: Messages,
}

/// What the launcher's processes have said so far.
#[derive(Debug)]
struct Messages {
    socket: BufReader<UnixStream>,
    /// The start of a message whose end has yet to come.
    line: Vec<u8>,
    directory: Option<PathBuf>,
    notices: Vec<Notice>,
    failure: Option<Error>,
    status: Option<ExitStatus>,
}

impl Messages {
    /// An instance that is killed at once ends without being listed.
    fn has_started(&self) -> bool {
        self.directory.is_some() || self.status.is_some()
    }

    /// Returns whether there was one.
    fn read_one(&mut self) -> bool {
        if !matches!(self.socket.read_until(b'\n', &mut self.line), Ok(1..)) {
            return false;
        }
        match serde_json::from_slice(&std::mem::take(&mut self.line)) {
            Ok(Message::Report(Report::Started(directory))) => {
                self.directory = Some(directory.into())
            }
            Ok(Message::Report(Report::Notice(notice))) => self.notices.push(notice),
            Ok(Message::Report(Report::Failed(error))) => drop(self.failure.get_or_insert(error)),
            Ok(Message::Ended(status)) => self.status = Some(ExitStatus::from_raw(status)),
            Ok(Message::Report(Report::Detached(_))) | Err(_) => {}
        }
        true
    }

    /// The first process's status, once the front has ended with its own.
    fn outcome(&mut self, front: ExitStatus) -> Result<ExitStatus> {
        while self.read_one() {}
        self.failure.take().map_or(Ok(self.status.unwrap_or(front)), Err)
    }
}

impl Child {
    pub(crate) fn once_started(mut front: process::Child, socket: UnixStream) -> Result<Self> {
        let (line, directory, notices, failure, status) = Default::default();
        let socket = BufReader::new(socket);
        let mut messages = Messages { socket, line, directory, notices, failure, status };
        while !messages.has_started() && messages.read_one() {}
        if !messages.has_started() || messages.failure.is_some() {
            let _ = front.wait();
            return Err(messages.failure.unwrap_or(Error::WrongLauncher));
        }
        messages.socket.get_ref().set_nonblocking(true).map_err(failed_to("set up a socket"))?;
        let (stdin, stdout, stderr) =
            (front.stdin.take(), front.stdout.take(), front.stderr.take());
        Ok(Self { stdin, stdout, stderr, front, messages })
    }

    /// The instance, for as long as any of its processes lives.
    pub fn instance(&self) -> Option<Instance> {
        Instance::at(self.messages.directory.clone()?)
    }

    /// Sends a signal as `kill` of `sedge run` does: the first process gets it, unless it has ended.
    pub fn signal(&mut self, signal: i32) -> Result<()> {
        if self.front.try_wait().map_err(failed_to("wait for the instance"))?.is_some() {
            return Ok(());
        }
        // SAFETY: takes no pointer. The pid is still the front's, since that has not been waited for.
        match unsafe { libc::kill(self.front.id() as i32, signal) } {
            0 => Ok(()),
            _ => Err(failed_to("signal the instance")(io::Error::last_os_error())),
        }
    }

    /// Kills every process of the instance, and returns once it is removed.
    pub fn kill(&self) -> Result<()> {
        self.instance().map_or(Ok(()), |instance| instance.stop(Duration::ZERO))
    }

    /// Closes `stdin`, and waits for the first process to end. Its orphans may go on.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        self.stdin = None;
        let front = self.front.wait().map_err(failed_to("wait for the instance"))?;
        self.messages.outcome(front)
    }

    /// The first process's status, if it has ended.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        let front = self.front.try_wait().map_err(failed_to("wait for the instance"))?;
        front.map(|front| self.messages.outcome(front)).transpose()
    }

    /// Like [`Self::wait`], and reads `stdout` and `stderr` to their ends.
    pub fn wait_with_output(self) -> Result<Output> {
        let Self { stdin, stdout, stderr, mut front, mut messages } = self;
        (front.stdin, front.stdout, front.stderr) = (stdin, stdout, stderr);
        let output = front.wait_with_output().map_err(failed_to("wait for the instance"))?;
        Ok(Output { status: messages.outcome(output.status)?, ..output })
    }

    /// The warnings and crash reports since the last call, which `sedge run` would have printed.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        while self.messages.read_one() {}
        std::mem::take(&mut self.messages.notices)
    }
}
