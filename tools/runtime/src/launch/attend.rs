//! The process that the user started for `sedge enter`. It stands in for the program in the instance.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};

use crate::control::Entry;
use crate::error::{Result, failed_to};
use crate::host;
use crate::instance::{Instance, Visit};

/// The caller's terminal passes every key on, until this is dropped.
struct Raw(Termios);

impl Raw {
    fn begin() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// From one stream to another.
struct Outlet(File, File);

impl Outlet {
    /// Returns whether more may come.
    fn copy(&mut self) -> bool {
        let mut bytes = [0; 1 << 16];
        matches!(self.0.read(&mut bytes), Ok(len @ 1..) if self.1.write_all(&bytes[..len]).is_ok())
    }
}

fn duplicate(fd: BorrowedFd<'_>) -> io::Result<File> {
    fd.try_clone_to_owned().map(File::from)
}

fn is_same(a: BorrowedFd<'_>, b: BorrowedFd<'_>) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    identity(a) == identity(b)
}

/// The program's streams, where to feed its input, and where its output is to be fetched.
type Streams = ([Option<OwnedFd>; 3], Option<File>, [Option<Outlet>; 2]);

fn streams(has_terminal: bool) -> io::Result<Streams> {
    let (mut given, mut input, mut outlets): Streams = Default::default();
    for (number, own) in [stdin(), stdout(), stderr()].into_iter().enumerate() {
        given[number] = Some(match number {
            _ if has_terminal && own.is_terminal() => continue,
            _ if Visit::accepts(own) => own.try_clone_to_owned()?,
            2 if is_same(own, stdout())
                && let Some(both) = &given[1] =>
            {
                both.try_clone()?
            }
            0 => {
                let (reader, writer) = io::pipe()?;
                input = Some(OwnedFd::from(writer).into());
                reader.into()
            }
            _ => {
                let (reader, writer) = io::pipe()?;
                outlets[number - 1] = Some(Outlet(OwnedFd::from(reader).into(), duplicate(own)?));
                writer.into()
            }
        });
    }
    Ok((given, input, outlets))
}

/// Runs a program in `instance` on this process's streams, with a terminal if the first two are one.
/// This process blocks every signal for good and passes it on, and should exit afterwards.
pub fn attend(instance: &Instance, mut entry: Entry) -> Result<ExitStatus> {
    let has_terminal = stdin().is_terminal() && stdout().is_terminal();
    let (given, input, outlets) = streams(has_terminal).map_err(failed_to("make a pipe"))?;
    let window =
        termios::tcgetwinsize(stdout()).map_or((24, 80), |size| (size.ws_row, size.ws_col));
    if let Some(kind) = std::env::var_os("TERM").filter(|_| has_terminal) {
        entry.variables.insert(0, ["TERM".into(), kind].join("=".as_ref()));
    }
    let visit = instance.enter(entry, given, window)?;
    relay(&visit, input, outlets).map_err(failed_to("pass the program's streams on"))?;
    Ok(visit.wait())
}

/// Like [`attend`], for an engine that serves the terminal itself. With the rows and columns of a
/// `window`, all three streams are on one. `entered` is called once the program is there, with the master.
pub fn attend_for_engine(
    instance: &Instance,
    entry: Entry,
    window: Option<(u16, u16)>,
    entered: impl FnOnce(Option<File>) -> io::Result<()>,
) -> Result<ExitStatus> {
    let streams = window.map_or_else(|| streams(false), |_| Ok(Streams::default()));
    let (given, input, outlets) = streams.map_err(failed_to("make a pipe"))?;
    host::block_signals();
    let mut visit = instance.enter(entry, given, window.unwrap_or_default())?;
    entered(visit.terminal.take()).map_err(failed_to("hand the terminal over"))?;
    relay(&visit, input, outlets).map_err(failed_to("pass the program's streams on"))?;
    Ok(visit.wait())
}

fn relay(
    visit: &Visit,
    mut input: Option<File>,
    mut outlets: [Option<Outlet>; 2],
) -> io::Result<()> {
    let _raw = visit.terminal.as_ref().map(|_| Raw::begin()).transpose()?;
    host::block_signals();
    let signals = host::Signals::open()?;
    if let Some(master) = &visit.terminal {
        (input, outlets[0]) =
            (Some(master.try_clone()?), Some(Outlet(master.try_clone()?, duplicate(stdout())?)));
    }
    if let Some(input) = input {
        // `io::copy` would splice, and hold the pipe's lock while it waits for a terminal.
        let mut feed = Outlet(duplicate(stdin())?, input);
        std::thread::Builder::new().spawn(move || while feed.copy() {})?;
    }
    // What the program's children write later is not waited for.
    let mut last_turns = 1024;
    while last_turns > 0 {
        let [out, errors] = outlets.each_ref().map(|outlet| outlet.as_ref().map(|it| it.0.as_fd()));
        let [has_ended, has_signal, ..] =
            host::await_any([Some(visit.as_fd()), Some(signals.as_fd()), out, errors], None);
        let ready = host::await_any([out, errors], Some(Duration::ZERO));
        for (outlet, is_ready) in outlets.iter_mut().zip(ready) {
            outlet.take_if(|outlet| is_ready && !outlet.copy());
        }
        last_turns = if ready.contains(&true) {
            last_turns - u32::from(has_ended)
        } else if has_ended {
            0
        } else {
            last_turns
        };
        while let Some(info) = has_signal.then(|| signals.take()).flatten() {
            match (info.ssi_signo as i32, &visit.terminal) {
                (libc::SIGWINCH, Some(master)) => {
                    termios::tcsetwinsize(master, termios::tcgetwinsize(stdout())?)?
                }
                // Nothing would wake it, since it is in no job of the caller's shell.
                (libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU | libc::SIGPIPE, _) => {}
                // What comes from the caller's terminal is for the whole job.
                (signal, _) => visit.signal(signal, info.ssi_code == libc::SI_KERNEL),
            }
        }
    }
    Ok(())
}
