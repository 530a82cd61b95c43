//! Serves a [`Sandbox`] and its copies to the Python package, which has started this process.
//!
//! Each sandbox has a stream socket, and the first one's is stdin. On that the client sends the
//! settings and gets an answer. From then on it only passes fds there, each a new connection for one
//! request. That of a `fork` goes on as the copy's socket. To close a sandbox, the client shuts its
//! side down. This process ends with the last sandbox, or with the client.

mod command;
mod queue;
mod wire;

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, getppid, pidfd_open};
use sedge_runtime::changes::ChangedOverlay;
use sedge_runtime::launcher::{raise_open_files, receive_with_fds};
use sedge_runtime::sandbox::{MAX_OUTPUT, Sandbox, Settings};
use serde::Deserialize;
use serde_json::{Value, json};
use wire::Answer;

use crate::changes::{diff, listing};
use crate::output::{FAILURE, Failed};

/// The only argument of a `sedge` that is to call [`serve`].
pub const SERVE_ARGUMENT: &str = "--serve-sandbox";

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Run(command::Request),
    Read(OsString),
    /// The content follows.
    Write(OsString),
    Diff,
    Patch,
    /// The settings follow.
    Fork,
}

/// Each open sandbox and each request holds it, so its pipe is at its end once none is left.
type Presence = Arc<PipeWriter>;

/// Gives this process's exit code.
pub fn serve() -> i32 {
    let failed = |error| Failed::from(format!("cannot serve a sandbox: {error}"));
    serve_until_unused().map_or_else(|error| failed(error).report("sedge", FAILURE), |()| 0)
}

fn serve_until_unused() -> io::Result<()> {
    // SAFETY: sets no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    raise_open_files();
    // The sockets alone would not tell of the client's end, since its forks hold them too.
    let client = getppid().map(|parent| pidfd_open(parent, PidfdFlags::empty())).transpose()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (launcher, (is_unused, presence)) = (std::env::current_exe()?, io::pipe()?);
    thread::Builder::new().spawn(move || {
        let progress = |line: String| wire::send(&socket, wire::NOTICE, line.as_bytes());
        let start = |given| {
            Ok(Sandbox::start_with_progress(
                &Settings { launcher: Some(launcher), ..given },
                progress,
            )?)
        };
        host(&socket, wire::settings(&socket).and_then(start), &presence.into());
    })?;
    let ends = client.iter().map(AsFd::as_fd).chain([is_unused.as_fd()]);
    let mut ends = Vec::from_iter(ends.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    Ok(rustix::io::retry_on_intr(|| poll(&mut ends, None)).map(drop)?)
}

/// Returns when the client has closed the sandbox.
fn host(socket: &UnixStream, started: Answer<Sandbox>, presence: &Presence) {
    match started.map(Arc::new) {
        Err(failure) => wire::answer(socket, Vec::new(), Err(failure)),
        Ok(sandbox) => {
            let instance = sandbox.instance();
            let about = json!({"id": instance.id, "name": instance.name});
            wire::answer(socket, sandbox.take_notices(), Ok(about));
            while let Ok(([_], fds)) = receive_with_fds(socket, &mut [0]) {
                for client in fds.into_iter().map(UnixStream::from) {
                    let (sandbox, presence) = (sandbox.clone(), presence.clone());
                    // Without the thread the connection is closed, and the client raises an error.
                    let _ =
                        thread::Builder::new().spawn(move || attend(sandbox, &client, &presence));
                }
            }
            let closed = sandbox.close().map(|()| Value::Null);
            wire::answer(socket, sandbox.take_notices(), closed.map_err(Into::into));
        }
    }
    // Stdin is another fd of the first socket.
    let _ = socket.shutdown(Shutdown::Both);
}

/// Answers one request.
fn attend(sandbox: Arc<Sandbox>, client: &UnixStream, presence: &Presence) {
    let request = wire::expect(client, wire::REQUEST).and_then(|text| {
        Ok(serde_json::from_slice(&text).map_err(|error| format!("bad request: {error}"))?)
    });
    let give = |bytes: Vec<u8>| {
        wire::send(client, wire::STDOUT, &bytes);
        Value::Null
    };
    let answer = match request {
        Ok(Request::Run(request)) => command::run(&sandbox, client, request),
        Ok(Request::Read(path)) => sandbox.read(path).map(give).map_err(Into::into),
        Ok(Request::Write(path)) => wire::expect(client, wire::INPUT)
            .and_then(|content| Ok(sandbox.write(path, content).map(|()| Value::Null)?)),
        Ok(Request::Diff) => list(&sandbox),
        Ok(Request::Patch) => patch(&sandbox, client).map(give),
        Ok(Request::Fork) => {
            let copy = wire::settings(client).and_then(|settings| Ok(sandbox.fork(&settings)?));
            drop(sandbox);
            return host(client, copy, presence);
        }
        Err(failure) => Err(failure),
    };
    wire::answer(client, sandbox.take_notices(), answer);
}

/// Keeps a guest's changes from filling the memory.
struct Capped(Vec<u8>);

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > MAX_OUTPUT {
            return Err(io::Error::other("the patch has over 1 GiB; keep the changes in a store"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For the host's directories alone.
fn patch(sandbox: &Sandbox, client: &UnixStream) -> Answer<Vec<u8>> {
    let (mut all, mut patch) = (sandbox.diff()?, Capped(Vec::new()));
    all.retain(|overlay| overlay.directory.is_some());
    let remark = &mut |text: String| wire::send(client, wire::NOTICE, text.as_bytes());
    Ok(diff::patch(all, &mut patch, false, remark).map(|()| patch.0)?)
}

/// For each change, its line of `sedge diff` and its object of `sedge diff --json`.
fn list(sandbox: &Sandbox) -> Answer {
    let mut list = Vec::new();
    for overlay @ ChangedOverlay { path, directory, view, changes } in &sandbox.diff()? {
        for change in changes {
            let both = listing::line(view, path, change).and_then(|line| {
                Ok(json!([line, listing::object(view, path, directory.as_deref(), change)?]))
            });
            list.extend(
                overlay.unless_outdated(change, both).map_err(diff::unread(overlay, change))?,
            );
        }
    }
    Ok(list.into())
}
