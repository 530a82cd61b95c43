//! A sandbox's instance, from its start to its end.
//!
//! The host kills the front when the thread that started it ends, and the supervisor then ends the
//! instance. No guest can hinder that. So a thread is kept for the purpose, which ends only with
//! the whole program, and meanwhile takes what the instance writes.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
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

/// How long a supervisor may take to end, once it has stopped answering.
const MOMENT: Duration = Duration::from_secs(1);

pub struct Keeper {
    pub instance: Instance,
    /// How many commands have started, and have yet to be waited for.
    pub commands: AtomicUsize,
    /// The identities of the pipes that processes in the background hold after their command's end.
    pub leftovers: Mutex<Vec<(u64, u64)>>,
    /// Its pidfd, which needs neither a free fd nor the instance's listing when the time comes.
    supervisor: OwnedFd,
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

/// Adds what comes from stderr to the log. Gives `None` once the front has ended, which holds
/// stderr to the last, and else whether anything came from stdout.
fn take_output(streams: &mut [Option<PipeReader>; 2], log: &Mutex<Vec<u8>>) -> Option<bool> {
    let ready = host::await_any(streams.each_ref().map(|it| Some(it.as_ref()?.as_fd())), None);
    let mut buffer = [0; 1 << 14];
    if ready[1] {
        let len = streams[1].as_mut()?.read(&mut buffer).ok().filter(|&len| len > 0)?;
        let mut log = lock(log);
        let room = LONGEST_LOG - log.len();
        log.extend(&buffer[..len.min(room)]);
    }
    streams[0].take_if(|stdout| ready[0] && !matches!(stdout.read(&mut buffer), Ok(1..)));
    Some(ready[0] && streams[0].is_some())
}

/// Passes on the first lines of the log, as far as they are no errors or warnings.
fn take_progress(log: &mut Vec<u8>, progress: &mut impl FnMut(String)) {
    while let Some(end) = log.iter().position(|&byte| byte == b'\n')
        && let Some(line) = log[..end].strip_prefix(b"sedge: ")
        && !(line.starts_with(b"error: ") || line.starts_with(b"warning: "))
    {
        progress(message(line));
        log.drain(..=end);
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
    pub fn start(
        command: Command,
        notices: Vec<String>,
        mut progress: impl FnMut(String),
    ) -> Result<Self> {
        let pipe = || io::pipe().map_err(failed_to("make a pipe"));
        let ((input, mut stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        stdin.write_all(b"\n").map_err(failed_to("write to a pipe"))?;
        let command = command.tied().stdin(input).stdout(output).stderr(errors);
        let ((has_spawned, spawned), (hand_over, handed)) = (mpsc::channel(), mpsc::channel());
        let log = Arc::new(Mutex::default());
        let threads_log = log.clone();
        let keep = move || {
            let _ = has_spawned.send(command.spawn());
            if let Ok(mut streams) = handed.recv() {
                while take_output(&mut streams, &threads_log).is_some() {}
            }
        };
        let thread = thread::Builder::new().name("sedge sandbox".into()).spawn(keep);
        let thread = Some(thread.map_err(failed_to("start a thread"))?);
        let mut streams = [Some(stdout), Some(stderr)];
        let has_echoed = std::iter::from_fn(|| take_output(&mut streams, &log)).any(|has_echoed| {
            take_progress(&mut lock(&log), &mut progress);
            has_echoed
        });
        let _ = hand_over.send(streams);
        let child = spawned.recv().map_err(|_| Error::WrongLauncher)??;
        let mut state = State { child, thread, log, notices, limit: None, _stdin: stdin };
        if let Some(instance) = state.child.instance().filter(|_| has_echoed)
            && let Some(supervisor) = instance.open_supervisor()
        {
            let (commands, leftovers) = Default::default();
            return Ok(Self { instance, commands, leftovers, supervisor, state: state.into() });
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
            self.instance.kill_by(&self.supervisor)?;
            state.finish()?;
        }
        Ok(())
    }

    /// The supervisor may answer once more after its reaper has gone, and then no longer.
    pub fn has_ended(&self) -> bool {
        (0..2).any(|_| self.instance.usage().is_err()) && ends_within(&self.supervisor, MOMENT)
    }

    /// The error for one who could not reach the instance, or could not save it.
    pub fn explain(&self, error: Error) -> Error {
        let is_gone = matches!(error, Error::Ended(_)) && ends_within(&self.supervisor, MOMENT);
        if is_gone || self.has_ended() { self.ended() } else { error }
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
