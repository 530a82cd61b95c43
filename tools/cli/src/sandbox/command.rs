//! Carries one command's streams, signals and status over its connection.

use std::ffi::OsString;
use std::io::PipeWriter;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Duration;

use sedge_runtime::sandbox::{Control, Job, Sandbox, Stream};
use serde::Deserialize;
use serde_json::json;

use super::queue::Queue;
use super::wire::{self, Answer};

#[derive(Deserialize)]
pub struct Request {
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    cwd: Option<OsString>,
    user: Option<String>,
    timeout: Option<f64>,
    max_output: Option<i64>,
}

impl Request {
    fn job(self) -> Answer<Job> {
        let Self { words, env, cwd, user, timeout, max_output } = self;
        let time = |seconds| {
            Duration::try_from_secs_f64(seconds).map_err(|error| format!("timeout: {error}"))
        };
        let job = env.into_iter().fold(Job::new(words), |job, (name, value)| job.env(name, value));
        let job = cwd.into_iter().fold(job, Job::current_dir);
        let job = user.into_iter().fold(job, Job::user);
        let size = |bytes| u64::try_from(bytes).map_err(|_| String::from("max_output is negative"));
        let job = max_output.map(size).transpose()?.into_iter().fold(job, Job::max_output);
        Ok(timeout.map(time).transpose()?.into_iter().fold(job, Job::timeout))
    }
}

/// A client that shuts its side down has the command killed.
pub fn run(sandbox: &Sandbox, client: &UnixStream, request: Request) -> Answer {
    let mut running = sandbox.spawn(request.job()?)?;
    let (stdin, control) = (running.stdin.take(), running.control());
    // Output is queued, so that a command goes on while nobody reads. `max_output` bounds the queue.
    let (queue, forward) = Queue::to(client);
    let finished = thread::scope(|scope| {
        let failed = |error| format!("cannot start a thread: {error}");
        thread::Builder::new().spawn_scoped(scope, forward).map_err(failed)?;
        let listen = || listen(client, stdin, control);
        thread::Builder::new().spawn_scoped(scope, listen).map_err(failed)?;
        wire::send(client, wire::STARTED, &[]);
        while let Some((stream, bytes)) = running.read() {
            let kind = if stream == Stream::Stdout { wire::STDOUT } else { wire::STDERR };
            queue.push(&[&wire::head(kind, bytes), bytes]);
        }
        drop(queue);
        let _ = client.shutdown(Shutdown::Read);
        Answer::Ok(running.wait())
    })?;
    let returncode = finished.status.code().or(finished.status.signal().map(|signal| -signal));
    Ok(json!({"returncode": returncode, "reason": finished.reason}))
}

/// Input is queued, so a client can write any amount before it reads, and a signal never waits.
fn listen(client: &UnixStream, mut stdin: Option<PipeWriter>, control: Control) {
    let mut queue = None;
    while let Some((kind, content)) = wire::receive(client) {
        match (kind, &content[..]) {
            (wire::SIGNAL, &[signal]) if i32::from(signal) == libc::SIGKILL => control.kill(),
            (wire::SIGNAL, &[signal]) => control.signal(signal.into()),
            (wire::INPUT, []) => (stdin, queue) = (None, None),
            (wire::INPUT, _) => {
                if let Some(stdin) = stdin.take() {
                    let (new, feed) = Queue::to(stdin);
                    let Ok(_) = thread::Builder::new().spawn(feed) else { break };
                    queue = Some(new);
                }
                queue.iter().for_each(|queue| queue.push(&[&content]));
            }
            _ => break,
        }
    }
    control.kill();
}
