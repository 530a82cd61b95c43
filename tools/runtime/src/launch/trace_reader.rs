//! A process that reads the trace while the instance runs, so that no trace is stored.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use crate::error::{Result, failed_to};
use crate::host;

/// The trace up to the end of the first process. Its orphans may write more.
struct Log {
    pipe: PipeReader,
    channel: UnixStream,
    /// How much is still to be read, once the first process has ended.
    left: Option<u64>,
}

impl Read for Log {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let sources = [Some(self.channel.as_fd()), Some(self.pipe.as_fd())];
        if self.left.is_none() && host::await_any(sources, None)[0] {
            self.left = Some(rustix::io::ioctl_fionread(&self.pipe)?);
        }
        let len = (&self.pipe).take(self.left.unwrap_or(u64::MAX)).read(to)?;
        self.left = self.left.map(|left| left - len as u64);
        Ok(len)
    }
}

/// The front's handle on the process that reads.
pub struct TraceReader {
    pipe: OwnedFd,
    channel: UnixStream,
}

impl TraceReader {
    /// Forks the reader, which lets go of the guest's `inherited` fds.
    pub fn start<T>(
        inherited: &[i32],
        read: impl FnOnce(&mut dyn BufRead) -> T,
        finish: impl FnOnce(T, i32) -> i32,
    ) -> Result<Self> {
        let (pipe, writer) = io::pipe().map_err(failed_to("make a pipe"))?;
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 20);
        let (near, far) = UnixStream::pair().map_err(failed_to("make a socket"))?;
        if host::fork().map_err(failed_to("start the trace's reader"))?.is_none() {
            drop((writer, near));
            host::block_signals();
            host::release_fds([0].into_iter().chain(inherited.iter().copied()));
            serve(Log { pipe, channel: far, left: None }, read, finish);
        }
        Ok(Self { pipe: writer.into(), channel: near })
    }

    /// What to open as the log.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.pipe.as_raw_fd()).into()
    }

    /// Tells the reader the guest's exit code, and gives the one that it answers with.
    pub fn finish(mut self, code: i32) -> Result<i32> {
        let mut answer = [0];
        (self.channel.write_all(&[code as u8]))
            .and_then(|()| self.channel.read_exact(&mut answer))
            .map_err(failed_to("hear from the trace's reader"))?;
        Ok(answer[0].into())
    }
}

fn serve<T>(
    mut log: Log,
    read: impl FnOnce(&mut dyn BufRead) -> T,
    finish: impl FnOnce(T, i32) -> i32,
) -> ! {
    let result = read(&mut BufReader::with_capacity(1 << 16, &mut log));
    let _ = io::copy(&mut log, &mut io::sink());
    let mut code = [0];
    if log.channel.read_exact(&mut code).is_ok() {
        let code = finish(result, code[0].into());
        host::release_fds([1, 2]);
        let _ = log.channel.write_all(&[code as u8]);
    }
    // An orphan must never find its log full or closed.
    host::release_fds([1, 2]);
    let _ = io::copy(&mut log.pipe, &mut io::sink());
    sedge_pal::process::exit(0)
}
