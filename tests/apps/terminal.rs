//! Interactive programs, typed at through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use sedge_tests::workload::{Job, Runner, Stage, give_away};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Terminal {
    job: Job,
    master: File,
    /// What has been shown since the last match.
    unread: String,
}

impl Terminal {
    fn start(command: Command) -> Result<Self> {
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
    fn ask(&mut self, keys: &str, answer: &str) -> Result<()> {
        self.ask_every(Duration::MAX, keys, answer)
    }

    fn ask_every(&mut self, interval: Duration, keys: &str, answer: &str) -> Result<()> {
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

    fn leave(mut self, keys: &str) -> Result<String> {
        self.master.write_all(keys.as_bytes())?;
        Ok(self.job.finish(Job::PATIENCE)?.status.to_string())
    }
}

pub fn python(runner: &Runner) -> Result<String> {
    const PROMPT: &str = ">>> ";
    let stage = Stage::of("python")?;
    let mut terminal = Terminal::start(runner.command(&stage, "python", &[])?)?;
    terminal.ask("", PROMPT)?;
    terminal.ask("import os; 6 * 7, os.isatty(0)\n", "(42, True)")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("print('busy'.upper()); exec('while True: pass')\n", "BUSY")?;
    terminal.ask(CTRL_C, "KeyboardInterrupt")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("half a line", "half a line")?;
    // Python misses a SIGINT that comes between echoing a key and waiting for the next.
    terminal.ask_every(Duration::from_secs(5), CTRL_C, "KeyboardInterrupt")?;
    terminal.ask("", PROMPT)?;
    terminal.leave("exit(3)\n")
}

pub fn bash(runner: &Runner) -> Result<String> {
    const PROMPT: &str = "ready> ";
    let stage = Stage::of("bash")?;
    stage.write("reader", "echo reading; read -r line; echo \"got $line\"")?;
    let mut terminal = Terminal::start(runner.command(&stage, "bash", &["--norc"])?)?;
    terminal.ask("PS1='ready''> '\n", PROMPT)?;

    terminal.ask("sh reader\n", "reading")?;
    terminal.ask(CTRL_Z, "Stopped")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("echo status $?\n", "status 148")?;
    terminal.ask("", PROMPT)?;
    // In the background, its read of the terminal stops it again.
    terminal.ask("bg; wait %1; echo status $?\n", "status 149")?;
    terminal.ask("", PROMPT)?;
    terminal.ask("fg\n", "sh reader")?;
    terminal.ask("this\n", "got this")?;
    terminal.ask("", PROMPT)?;

    terminal.ask("echo waiting | cat - /dev/tty | sed -u 's/w/W/'\n", "Waiting")?;
    terminal.ask(CTRL_C, PROMPT)?;
    terminal.ask("echo status $?\n", "status 130")?;
    terminal.ask("", PROMPT)?;
    terminal.leave("exit 3\n")
}
