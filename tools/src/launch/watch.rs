//! Runs an instance while another process reads its trace, so that no trace is stored.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::fcntl_dupfd_cloexec;
use sedge_manifest::{LogLevel, Manifest};

use super::{failed_to, host};
use crate::output::{FAILURE, Outcome};

/// The trace up to the end of the first process. Its orphans may write more.
struct Log {
    pipe: PipeReader,
    channel: UnixStream,
    /// How much is still to be read, once the first process has ended.
    left: Option<u64>,
}

impl Read for Log {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.left.is_none() {
            let mut fds =
                [PollFd::new(&self.channel, PollFlags::IN), PollFd::new(&self.pipe, PollFlags::IN)];
            poll(&mut fds, None)?;
            if !fds[0].revents().is_empty() {
                self.left = Some(rustix::io::ioctl_fionread(&self.pipe)?);
            }
        }
        let len = (&self.pipe).take(self.left.unwrap_or(u64::MAX)).read(to)?;
        self.left = self.left.map(|left| left - len as u64);
        Ok(len)
    }
}

/// Calls `start` with a manifest that traces into a pipe. Another process calls `read` on that, and
/// then `finish` with the result and the guest's exit status. Gives the status that `finish` gives.
pub fn run<T>(
    manifest: &Manifest,
    start: impl FnOnce(&Manifest) -> Outcome<i32>,
    read: impl FnOnce(&mut dyn BufRead) -> Outcome<T>,
    finish: impl FnOnce(T, i32) -> Outcome<i32>,
) -> Outcome<i32> {
    let inherited = &manifest.sedge.inherit_fds;
    super::caller::inherited_fds(manifest)?;
    let (pipe, writer) = io::pipe().map_err(failed_to("make a pipe"))?;
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 20);
    let (mut near, far) = UnixStream::pair().map_err(failed_to("make a socket"))?;
    if host::fork().map_err(failed_to("start the trace's reader"))?.is_none() {
        drop((writer, near));
        host::block_signals();
        host::release_fds([0].into_iter().chain(inherited.iter().copied()));
        serve(Log { pipe, channel: far, left: None }, read, finish);
    }
    drop((pipe, far));
    let writer: OwnedFd = fcntl_dupfd_cloexec(writer, 3).map_err(failed_to("make a pipe"))?;
    let log_file = Some(format!("/proc/self/fd/{}", writer.as_raw_fd()).into());
    let status = start(&Manifest { log_level: LogLevel::Trace, log_file, ..manifest.clone() })?;
    let mut answer = [0];
    near.write_all(&[status as u8])
        .and_then(|()| near.read_exact(&mut answer))
        .map_err(failed_to("hear from the trace's reader"))?;
    Ok(answer[0].into())
}

fn serve<T>(
    mut log: Log,
    read: impl FnOnce(&mut dyn BufRead) -> Outcome<T>,
    finish: impl FnOnce(T, i32) -> Outcome<i32>,
) -> ! {
    let result = read(&mut BufReader::with_capacity(1 << 16, &mut log));
    let _ = io::copy(&mut log, &mut io::sink());
    let mut status = [0];
    if log.channel.read_exact(&mut status).is_ok() {
        let outcome = result.and_then(|result| finish(result, status[0].into()));
        let status = outcome.unwrap_or_else(|failed| failed.report("sedge", FAILURE));
        host::release_fds([1, 2]);
        let _ = log.channel.write_all(&[status as u8]);
    }
    // An orphan must never find its log full or closed.
    host::release_fds([1, 2]);
    let _ = io::copy(&mut log.pipe, &mut io::sink());
    sedge_pal::process::exit(0)
}
