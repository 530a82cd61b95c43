//! A sandbox's instance, from its start to its end.
//!
//! The host kills the front when the thread that started it ends, and the supervisor then ends the
//! instance. No guest can hinder that. So a thread is kept for the purpose, which ends only with
//! the whole program, and meanwhile takes what the instance writes.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::child::Child;
use crate::command::Command;
use crate::ending::Reason;
use crate::error::{Error, Result, failed_to};
use crate::host;
use crate::instance::{Instance, ends_within};
use crate::report::Notice;
use crate::text::printable;

/// What is logged beyond this is dropped, until the notices are taken.
const LONGEST_LOG: usize = 1 << 20;

pub struct Keeper {
    pub instance: Instance,
    /// How many commands have started, and have yet to be waited for.
    pub commands: AtomicUsize,
    /// The identities of the pipes that processes in the background hold after their command's end.
    pub leftovers: Mutex<Vec<(u64, u64)>>,
    state: Mutex<State>,
}

struct State {
    child: Child,
    /// Until it has been joined.
    thread: Option<JoinHandle<()>>,
    log: Arc<Mutex<Vec<u8>>>,
    notices: Vec<String>,
    limit: Option<Reason>,
    /// The first process waits on it.
    _stdin: PipeWriter,
}

/// What these mutexes guard stays whole if a thread panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `has_started` when anything comes from stdout. Returns once the front has ended, which
/// holds stderr to the last.
fn drain(streams: [PipeReader; 2], log: &Mutex<Vec<u8>>, has_started: impl FnOnce()) {
    let (mut streams, mut has_started) = (streams.map(Some), Some(has_started));
    let mut buffer = [0; 1 << 14];
    while streams[1].is_some() {
        let ready = host::await_any(streams.each_ref().map(|it| Some(it.as_ref()?.as_fd())), None);
        for index in (0..2).filter(|&index| ready[index]) {
            match streams[index].as_mut().map(|stream| stream.read(&mut buffer)) {
                Some(Ok(1..)) if index == 0 => has_started.take().map_or((), |tell| tell()),
                Some(Ok(len @ 1..)) => {
                    let mut log = lock(log);
                    let room = LONGEST_LOG - log.len();
                    log.extend(&buffer[..len.min(room)]);
                }
                _ => streams[index] = None,
            }
        }
    }
}

/// A line of the log, which a guest can write too.
pub fn message(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line.trim_ascii_end());
    printable(line.strip_prefix("sedge: error: ").unwrap_or(&line))
}

impl State {
    fn collect(&mut self) {
        for notice in self.child.take_notices() {
            if let Notice::Limit(limit) = notice {
                self.limit = Some(limit);
            }
            self.notices.push(notice.to_string());
        }
        let mut log = lock(&self.log);
        let whole = match log.iter().rposition(|&byte| byte == b'\n') {
            _ if log.len() == LONGEST_LOG => log.len(),
            last => last.map_or(0, |last| last + 1),
        };
        self.notices.extend(log[..whole].split_inclusive(|&byte| byte == b'\n').map(message));
        log.drain(..whole);
    }

    /// Waits for an instance that is ending.
    fn finish(&mut self) -> Result<()> {
        let waited = self.child.wait();
        self.thread.take().map(JoinHandle::join);
        self.collect();
        waited.map(drop)
    }
}

impl Keeper {
    /// Returns once the first process has echoed a byte.
    pub fn start(command: Command, notices: Vec<String>) -> Result<Self> {
        let pipe = || io::pipe().map_err(failed_to("make a pipe"));
        let ((input, mut stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        stdin.write_all(b"\n").map_err(failed_to("write to a pipe"))?;
        let command = command.tied().stdin(input).stdout(output).stderr(errors);
        let ((has_spawned, spawned), (has_started, started)) = (mpsc::channel(), mpsc::channel());
        let log = Arc::new(Mutex::default());
        let threads_log = log.clone();
        let keep = move || {
            let _ = has_spawned.send(command.spawn());
            drain([stdout, stderr], &threads_log, move || _ = has_started.send(()));
        };
        let thread = thread::Builder::new().name("sedge sandbox".into()).spawn(keep);
        let thread = Some(thread.map_err(failed_to("start a thread"))?);
        let child = spawned.recv().map_err(|_| Error::WrongLauncher)??;
        let mut state = State { child, thread, log, notices, limit: None, _stdin: stdin };
        if let Some(instance) = started.recv().ok().and_then(|()| state.child.instance()) {
            let (commands, leftovers) = Default::default();
            return Ok(Self { instance, commands, leftovers, state: state.into() });
        }
        state.child.signal(libc::SIGKILL)?;
        state.finish()?;
        Err(match state.notices.is_empty() {
            true => Error::SandboxEnded("it was killed as it started".into()),
            false => Error::Start(state.notices.join("\n")),
        })
    }

    pub fn take_notices(&self) -> Vec<String> {
        let mut state = lock(&self.state);
        state.collect();
        std::mem::take(&mut state.notices)
    }

    /// Ends the instance, unless that has ended, and waits until it is removed.
    pub fn close(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.thread.is_some() {
            self.instance.stop(Duration::ZERO)?;
            // Its listing may have been cleared away, so that nothing was stopped.
            if self.instance.usage().is_ok() {
                state.child.signal(libc::SIGKILL)?;
            }
            state.finish()?;
        }
        Ok(())
    }

    /// The supervisor may answer once more after its reaper has gone, and then no longer.
    pub fn has_ended(&self) -> bool {
        (0..2).any(|_| matches!(self.instance.usage(), Err(Error::Ended(_))))
    }

    /// The error for one who could not reach the instance, or could not save it.
    pub fn explain(&self, error: Error) -> Error {
        if let (Error::Ended(_), Some(supervisor)) = (&error, self.instance.open_supervisor()) {
            ends_within(&supervisor, Duration::from_secs(1));
        }
        if self.has_ended() { self.ended() } else { error }
    }

    /// Why an instance has ended that no longer answers.
    pub fn cause(&self) -> Reason {
        let closed = self.close();
        lock(&self.state).limit.unwrap_or(closed.map_or(Reason::Error, |()| Reason::Closed))
    }

    /// The error for what is asked of such an instance.
    pub fn ended(&self) -> Error {
        Error::SandboxEnded(match self.cause() {
            Reason::Closed => "it was closed or stopped, or its pid 1 was killed".into(),
            Reason::Error => "one of Sedge's own processes has failed".into(),
            limit => Notice::Limit(limit).to_string(),
        })
    }
}
