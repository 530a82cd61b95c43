//! `run` and `exec` without `--detach`: the caller's process waits for the one that it has started.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, OptionalActions};

use crate::host;
use crate::signals::{self, Signals};

/// Makes the caller the parent of the processes that its children leave behind.
pub fn adopt_orphans() -> Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .context("cannot adopt orphans")
}

/// Says whether more may come. `io::copy` would splice, and hold a pipe's lock while it waits for a terminal.
fn copy_some(mut from: impl Read, mut to: impl Write) -> bool {
    let mut bytes = [0; 1 << 14];
    let Ok(len @ 1..) = from.read(&mut bytes) else { return false };
    to.write_all(&bytes[..len]).and_then(|()| to.flush()).is_ok()
}

/// Once `end` can be read, it copies only what has been written. A process that stays in the
/// background may hold the terminal for ever, and keep it full.
fn copy_output(master: &File, end: &PipeReader) {
    const LAST_PIECES: usize = 1024;
    while host::await_any([master.as_fd(), end.as_fd()], None) == [true, false] {
        if !copy_some(master, io::stdout()) {
            return;
        }
    }
    let has_more = || host::await_any([master.as_fd()], Some(Duration::ZERO)) == [true];
    (0..LAST_PIECES).all(|_| has_more() && copy_some(master, io::stdout()));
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
    let (input, (end, is_running)) = (master.try_clone()?, io::pipe()?);
    let before = termios::tcgetattr(stdin()).ok();
    if let Some(mut raw) = before.clone() {
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
    }
    std::thread::spawn(move || while copy_some(io::stdin(), &input) {});
    let code = std::thread::scope(|scope| {
        let _is_running = is_running;
        scope.spawn(|| copy_output(&master, &end));
        pass_signals(child, signals, Some(&master))
    });
    before.inspect(|before| _ = termios::tcsetattr(stdin(), OptionalActions::Drain, before));
    code
}
