//! A running command with deadlines, which takes its descendants with it when it is dropped.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, PidfdFlags, Signal};
use tempfile::NamedTempFile;

use super::give_away;
use super::host::{self, Usage};

/// A command in a session of its own, whose output goes to files.
pub struct Job {
    child: Child,
    exit: OwnedFd,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
}

/// What a [`Job`] left behind.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Job {
    /// How long a step may take before it counts as a hang, even on a loaded machine.
    pub const PATIENCE: Duration = Duration::from_secs(180);

    /// Starts `command` with a pipe as its input.
    pub fn spawn(command: Command) -> Result<Self> {
        Self::start(command, None)
    }

    /// Starts `command` with `terminal` as its controlling terminal and its fds 0 to 2.
    pub fn on_terminal(command: Command, terminal: File) -> Result<Self> {
        Self::start(command, Some(terminal))
    }

    /// Runs `command` to its end, which must be a success.
    pub fn run(command: Command) -> Result<Finished> {
        Self::spawn(command)?.succeed()
    }

    fn start(mut command: Command, terminal: Option<File>) -> Result<Self> {
        let (stdout, stderr) = (output_file()?, output_file()?);
        let controlling = terminal.is_some();
        match terminal {
            Some(tty) => command.stdin(tty.try_clone()?).stdout(tty.try_clone()?).stderr(tty),
            None => command
                .stdin(Stdio::piped())
                .stdout(stdout.as_file().try_clone()?)
                .stderr(stderr.as_file().try_clone()?),
        };
        // SAFETY: the closure makes only async-signal-safe calls, and installs no handler.
        unsafe {
            command.pre_exec(move || {
                // A shell has its background jobs ignore these.
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                process::setsid()?;
                // Ctrl-C at the caller's terminal cannot reach the new session.
                process::set_parent_process_death_signal(Some(Signal::TERM))?;
                if controlling {
                    process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                }
                Ok(())
            });
        }
        let started = Instant::now();
        let child =
            command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let exit = process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        Ok(Self { child, exit, stdout, stderr, started })
    }

    pub fn pid(&self) -> i32 {
        Pid::from_child(&self.child).as_raw_pid()
    }

    /// Writes to the job's input.
    pub fn send(&mut self, text: &str) -> Result<()> {
        Ok(self.child.stdin.as_mut().context("the job has no input")?.write_all(text.as_bytes())?)
    }

    /// Asks the job's first process to end.
    pub fn terminate(&self) -> Result<()> {
        Ok(process::pidfd_send_signal(&self.exit, Signal::TERM)?)
    }

    /// Waits up to `timeout`, and tells whether the first process has exited.
    pub fn exits_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        let mut fds = [PollFd::new(&self.exit, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref())) == Ok(1)
    }

    /// Waits for `ready`, and fails if the job exits or hangs first.
    pub fn wait_until(&self, what: &str, mut ready: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + Self::PATIENCE;
        while !ready() {
            let exited = self.exits_within(Duration::from_millis(10));
            ensure!(!exited || ready(), "exited before {what}{}", self.last_words());
            ensure!(Instant::now() < deadline, "timed out before {what}{}", self.last_words());
        }
        Ok(())
    }

    /// The job's output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// The job's error output so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// The end of the job's output, to follow an error message.
    pub fn last_words(&self) -> String {
        let mut text = String::new();
        for (name, file) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let output = contents(file);
            for line in output.lines().skip(output.lines().count().saturating_sub(15)) {
                text += &format!("\n{name}: {line}");
            }
        }
        text
    }

    /// Closes the job's input and waits for its first process.
    pub fn finish(&mut self, timeout: Duration) -> Result<Finished> {
        drop(self.child.stdin.take());
        ensure!(self.exits_within(timeout), "timed out after {timeout:?}{}", self.last_words());
        let elapsed = self.started.elapsed();
        let status = self.child.wait()?;
        Ok(Finished { status, stdout: self.stdout(), stderr: self.stderr(), elapsed })
    }

    /// Like [`Job::finish`], but any exit status other than 0 is an error.
    pub fn succeed(&mut self) -> Result<Finished> {
        let finished = self.finish(Self::PATIENCE)?;
        ensure!(finished.status.success(), "{}{}", finished.status, self.last_words());
        Ok(finished)
    }

    /// What each host process of the job holds.
    pub fn usage(&self) -> Result<Vec<Usage>> {
        host::tree(self.pid()).into_iter().filter_map(|pid| Usage::of(pid).transpose()).collect()
    }

    /// The CPU time of all the job's processes so far.
    pub fn cpu_seconds(&self) -> f64 {
        host::tree(self.pid()).into_iter().map(host::cpu_seconds).sum()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Once the first process is reaped, its pid may be someone else's.
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        let processes: Vec<OwnedFd> = host::tree(self.pid())
            .into_iter()
            .filter_map(|pid| process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok())
            .collect();
        // SIGTERM first lets a server remove its shared memory.
        for signal in [Signal::TERM, Signal::KILL] {
            for process in &processes {
                let _ = process::pidfd_send_signal(process, signal);
            }
            self.exits_within(Duration::from_secs(2));
        }
        let _ = self.child.try_wait();
    }
}

/// The job owns the file, so that it can reopen `/dev/stdout`.
fn output_file() -> Result<NamedTempFile> {
    let file = tempfile::Builder::new().prefix("sedge-output-").append(true).tempfile()?;
    give_away(file.path())?;
    Ok(file)
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).into_owned()
}
