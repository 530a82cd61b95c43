//! `run` and `exec` without `--detach`: the caller's process waits for the one that it has started.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions};

use crate::signals::{self, Signals};

/// Makes the caller the parent of the processes that its children leave behind.
pub fn adopt_orphans() -> Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .context("cannot adopt orphans")
}

/// `io::copy` would splice, and hold a pipe's lock while it waits for a terminal.
fn copy(mut from: impl Read, mut to: impl Write) {
    let mut bytes = [0; 1 << 14];
    while let Ok(len @ 1..) = from.read(&mut bytes)
        && to.write_all(&bytes[..len]).and_then(|()| to.flush()).is_ok()
    {}
}

fn pass_signals(child: Pid, signals: &Signals, terminal: Option<&File>) -> Result<i32> {
    loop {
        let ended = rustix::process::waitpid(Some(child), WaitOptions::NOHANG);
        if let Some((_, status)) = ended.context("cannot wait for the container's process")? {
            return Ok(sedge_runtime::exit_code(ExitStatus::from_raw(status.as_raw())));
        }
        let caught = signals.next()?;
        match (caught.signal, terminal) {
            (libc::SIGWINCH, Some(master)) => {
                let _ = termios::tcgetwinsize(stdout())
                    .and_then(|it| termios::tcsetwinsize(master, it));
            }
            (libc::SIGCHLD | libc::SIGPIPE, _) if !caught.is_sent => {}
            (signal, _) => signals::send(child, signal),
        }
    }
}

/// Passes signals on, and copies to and from the master of its `terminal`. Gives its exit code.
pub fn attend(child: Pid, signals: &Signals, terminal: Option<File>) -> Result<i32> {
    let Some(master) = terminal else { return pass_signals(child, signals, None) };
    let (input, output) = (master.try_clone()?, master.try_clone()?);
    let before = termios::tcgetattr(stdin()).ok();
    if let Some(mut raw) = before.clone() {
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
    }
    std::thread::spawn(move || copy(io::stdin(), input));
    let (done, is_done) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || (copy(output, io::stdout()), drop(done)));
    let code = pass_signals(child, signals, Some(&master));
    // The end of its session's leader has hung the terminal up.
    let _ = is_done.recv();
    before.inspect(|before| _ = termios::tcsetattr(stdin(), OptionalActions::Drain, before));
    code
}
