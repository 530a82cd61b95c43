//! A program on a pseudo-terminal, to be typed at.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};

use super::{Job, give_away};

pub const CTRL_C: &str = "\x03";
pub const CTRL_Z: &str = "\x1a";

pub struct Terminal {
    job: Job,
    master: File,
    /// What has been shown since the last match.
    unread: String,
}

impl Terminal {
    pub fn start(command: Command) -> Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&master)?;
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let path = pty::ptsname(&master, Vec::new())?.into_string()?;
        give_away(path.as_ref())?;
        let slave =
            File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path)?;
        let job = Job::on_terminal(command, slave)?;
        Ok(Self { job, master: master.into(), unread: String::new() })
    }

    /// Types `keys`, then waits for `answer`. It must be something that the echo cannot supply.
    pub fn ask(&mut self, keys: &str, answer: &str) -> Result<()> {
        self.ask_every(Duration::MAX, keys, answer)
    }

    pub fn ask_every(&mut self, interval: Duration, keys: &str, answer: &str) -> Result<()> {
        let Self { job, master, unread } = self;
        master.write_all(keys.as_bytes())?;
        let mut typed = Instant::now();
        let result = job.wait_until(&format!("it showed {answer:?}"), || {
            let mut bytes = Vec::new();
            // This always ends in an error: EAGAIN, or EIO once the program has gone.
            let _ = master.read_to_end(&mut bytes);
            unread.push_str(&String::from_utf8_lossy(&bytes));
            let found = unread.find(answer).map(|at| drop(unread.drain(..at + answer.len())));
            if found.is_none() && typed.elapsed() > interval {
                let _ = master.write_all(keys.as_bytes());
                typed = Instant::now();
            }
            found.is_some()
        });
        result.with_context(|| format!("after {keys:?} the terminal showed {unread:?}"))
    }

    pub fn leave(mut self, keys: &str) -> Result<String> {
        self.master.write_all(keys.as_bytes())?;
        Ok(self.job.finish(Job::PATIENCE)?.status.to_string())
    }
}
