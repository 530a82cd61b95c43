//! The launcher's side of [`Command`](crate::Command).
//!
//! The two share a stream socket. The caller writes one [`Request`] as JSON and shuts its side down.
//! The launcher's processes answer with a [`Message`] on each line. No guest ever holds the socket.

use std::ffi::OsString;
use std::io::{IoSlice, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

use super::launcher::Launcher;
use super::options::{Options, Start};
use super::status::{FAILED, exit_code, exit_status};
use crate::error::{Error, Result, failed_to};
use crate::report::{Report, Reporter};

/// The first argument of a `sedge` that is to call [`serve`]. The second is the socket's fd.
pub const SERVE_ARGUMENT: &str = "--serve-launch";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct Request {
    version: String,
    start: Start,
    arguments: Vec<OsString>,
    options: Options,
}

impl Request {
    pub fn new(start: Start, arguments: Vec<OsString>, options: Options) -> Self {
        Self { version: VERSION.into(), start, arguments, options }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Report(Report),
    /// With the first process's wait status.
    Ended(i32),
}

/// A caller that has gone, or does not read, holds nothing up.
fn send(socket: &UnixStream, message: &Message) {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    // The first process is behind the wall, which allows this call and not `sendto`.
    let (parts, flags) = ([IoSlice::new(&line)], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    let _ = rustix::net::sendmsg(socket, &parts, &mut Default::default(), flags);
}

fn prepare(mut socket: &UnixStream, report: Reporter) -> Result<Launcher> {
    fcntl_setfd(socket, FdFlags::CLOEXEC).map_err(failed_to("use the caller's socket"))?;
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).map_err(failed_to("read the caller's request"))?;
    let request = serde_json::from_slice::<Request>(&bytes).ok().filter(|it| it.version == VERSION);
    let Request { start, arguments, options, .. } = request.ok_or(Error::WrongLauncher)?;
    let launcher = Launcher::prepare(start, &arguments, options, report)?;
    match launcher.manifest().sedge.inherit_fds.contains(&socket.as_raw_fd()) {
        true => Err(Error::FdNotOpen(socket.as_raw_fd())),
        false => Ok(launcher),
    }
}

/// Runs the instance that a [`Command`](crate::Command) asks for, and gives this process's exit code.
///
/// # Safety
/// As for [`Launcher::run`].
pub unsafe fn serve(socket: UnixStream) -> i32 {
    let socket: &'static UnixStream = Box::leak(Box::new(socket));
    let report: Reporter = Box::leak(Box::new(|report| send(socket, &Message::Report(report))));
    // SAFETY: passed on to the caller.
    let ran = prepare(socket, report).and_then(|launcher| unsafe { launcher.run() });
    let status = ran.map_err(|error| report(Report::Failed(error))).unwrap_or(exit_status(FAILED));
    send(socket, &Message::Ended(status.into_raw()));
    exit_code(status)
}
