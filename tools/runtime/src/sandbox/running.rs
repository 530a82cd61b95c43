//! A command while it runs: its streams, its limits, and its end.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::guest;
use super::job::{Finished, Job};
use super::keeper::{Keeper, lock};
use crate::ending::Reason;
use crate::error::{Result, failed_to};
use crate::host;
use crate::instance::Visit;

/// How long to wait for what takes a moment, unless a guest hinders it.
const GRACE: Duration = Duration::from_secs(10);

/// Where output comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Fd 1.
    Stdout,
    /// Fd 2.
    Stderr,
}

/// A command that has started. Dropping it kills the command, unless that has ended.
///
/// What it leaves in the background goes on, and what that writes afterwards is dropped.
pub struct Running {
    /// The command's stdin. It sees the end of that when this is dropped.
    pub stdin: Option<PipeWriter>,
    outputs: [Option<PipeReader>; 2],
    /// Once it has ended, how much of its output each pipe still holds.
    left: Option<[u64; 2]>,
    /// How much more it may write.
    room: u64,
    /// Which is tried first, so that neither starves the other.
    turn: usize,
    buffer: Vec<u8>,
    control: Control,
}

/// Signals or kills a command from any thread.
#[derive(Clone)]
pub struct Control(Arc<Target>);

struct Target {
    visit: Visit,
    keeper: Arc<Keeper>,
    killed_for: OnceLock<Reason>,
    /// Held during a kill, so that nobody hears of the end before the children are gone too.
    killing: Mutex<()>,
}

impl Control {
    /// Sends a signal to the command's process group, unless the command has ended.
    pub fn signal(&self, signal: i32) {
        self.0.visit.signal(signal, true);
    }

    /// Kills the command and its children, unless it has ended, and returns when they are gone.
    pub fn kill(&self) {
        self.kill_for(Reason::Signal);
    }

    fn kill_for(&self, reason: Reason) {
        let _killing = lock(&self.0.killing);
        if !self.ends_within(Duration::ZERO) {
            self.0.killed_for.get_or_init(|| reason);
            self.0.keeper.instance.kill_visit(&self.0.visit);
        }
    }

    fn ends_within(&self, time: Duration) -> bool {
        crate::instance::ends_within(&self.0.visit, time)
    }
}

impl Running {
    pub(super) fn start(keeper: &Arc<Keeper>, job: &Job, ids: Option<(u32, u32)>) -> Result<Self> {
        let (entry, start) = (job.entry(ids)?, Instant::now());
        let pipe = || io::pipe().map_err(failed_to("make a pipe"));
        let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        let streams = [input.into(), output.into(), OwnedFd::from(errors)].map(Some);
        let visit = keeper.instance.enter(entry, streams, (0, 0));
        let visit = visit.map_err(|error| keeper.explain(error))?;
        keeper.commands.fetch_add(1, Relaxed);
        let (killed_for, killing) = Default::default();
        let this = Self {
            stdin: Some(stdin),
            outputs: [Some(stdout), Some(stderr)],
            left: None,
            room: job.max_output,
            turn: 0,
            buffer: vec![0; 1 << 16],
            control: Control(Arc::new(Target {
                visit,
                keeper: keeper.clone(),
                killed_for,
                killing,
            })),
        };
        if let Some(timeout) = job.timeout {
            let control = this.control();
            let watch = move || {
                control.ends_within(timeout.saturating_sub(start.elapsed()));
                control.kill_for(Reason::Timeout)
            };
            thread::Builder::new().spawn(watch).map_err(failed_to("start a thread"))?;
        }
        Ok(this)
    }

    /// A handle for another thread.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Gives all its input to a command that writes nothing meanwhile. If it stops reading, its
    /// status says why.
    pub(super) fn feed(&mut self, mut input: &[u8]) {
        let Some(stdin) = self.stdin.take() else { return };
        let _ = rustix::io::ioctl_fionbio(&stdin, true);
        while !input.is_empty() {
            let visit = &self.control.0.visit;
            let mut both = [PollFd::new(&stdin, PollFlags::OUT), PollFd::new(visit, PollFlags::IN)];
            let _ = poll(&mut both, None);
            if both[0].revents().contains(PollFlags::ERR) || !both[1].revents().is_empty() {
                return;
            }
            input = &input[rustix::io::write(&stdin, input).unwrap_or(0)..];
        }
    }

    /// Waits for the next piece of output. `None` once the command has ended and all has been given.
    pub fn read(&mut self) -> Option<(Stream, &[u8])> {
        loop {
            let index = self.await_output()?;
            let most = self.left.map_or(u64::MAX, |left| left[index]);
            let read = self.outputs[index].as_mut()?.take(most).read(&mut self.buffer);
            let Ok(len @ 1..) = read.map(|len| len as u64) else {
                self.outputs[index] = None;
                continue;
            };
            self.left.iter_mut().for_each(|left| left[index] -= len);
            if len > self.room {
                self.control.kill_for(Reason::MaxOutput);
                self.control.0.killed_for.get_or_init(|| Reason::MaxOutput);
            }
            let len = len.min(self.room);
            (self.room, self.turn) = (self.room - len, 1 - index);
            if len > 0 {
                return Some((
                    [Stream::Stdout, Stream::Stderr][index],
                    &self.buffer[..len as usize],
                ));
            }
        }
    }

    /// Which pipe can be read.
    fn await_output(&mut self) -> Option<usize> {
        let order = [self.turn, 1 - self.turn];
        while self.left.is_none() {
            let pipes = self.outputs.each_ref().map(|pipe| pipe.as_ref().map(AsFd::as_fd));
            let end = Some(self.control.0.visit.as_fd());
            let ready = host::await_any([pipes[0], pipes[1], end], None);
            if ready[2] {
                let unread = |pipe| rustix::io::ioctl_fionread(pipe).ok();
                self.left = Some(pipes.map(|pipe| pipe.and_then(unread).unwrap_or(0)));
            } else if let Some(index) = order.into_iter().find(|&index| ready[index]) {
                return Some(index);
            }
        }
        order.into_iter().find(|&index| {
            // Another process could have opened the pipe again, and taken the bytes.
            let pipe = self.outputs[index].as_ref().map(AsFd::as_fd);
            self.left.is_some_and(|left| left[index] > 0)
                && host::await_any([pipe], Some(Duration::ZERO))[0]
        })
    }

    /// Closes `stdin`, waits for the command's end, and collects the rest of its output.
    pub fn wait(self) -> Finished {
        let keeper = self.control.0.keeper.clone();
        let mut finished = self.finish();
        if finished.reason == Reason::Signal && finished.status.signal() == Some(libc::SIGKILL) {
            // A limit kills one process after another, and the reaper last. The supervisor answers
            // once all have the signal, and a command that ends shows whether that has taken effect.
            let _ = keeper.instance.usage();
            let probe = Job::new([guest::PATH, guest::ECHO]).current_dir("/").timeout(GRACE);
            let _ = Self::start(&keeper, &probe, None).map(Self::finish);
            if keeper.has_ended() {
                finished.reason = keeper.cause();
            }
        }
        finished
    }

    fn finish(mut self) -> Finished {
        self.stdin = None;
        let mut collected = [Vec::new(), Vec::new()];
        while let Some((stream, bytes)) = self.read() {
            collected[stream as usize].extend(bytes);
        }
        let Target { visit, killed_for, killing, .. } = &*self.control.0;
        let (_killing, [stdout, stderr]) = (lock(killing), collected);
        let status = visit.take_status();
        let reason = match (killed_for.get(), status.signal()) {
            (Some(Reason::MaxOutput), _) => Reason::MaxOutput,
            (_, None) => Reason::Exit,
            (reason, Some(_)) => reason.copied().unwrap_or(Reason::Signal),
        };
        Finished { status, reason, stdout, stderr }
    }
}

/// Reads a pipe for as long as anyone holds its other end, who would otherwise die of `SIGPIPE`.
fn discard(mut pipe: PipeReader, keeper: Arc<Keeper>) {
    let mut watched = [PollFd::new(&pipe, PollFlags::empty())];
    let has_hung_up = poll(&mut watched, Some(&Default::default())) == Ok(1);
    let Some(stat) = rustix::fs::fstat(&pipe).ok().filter(|_| !has_hung_up) else { return };
    let identity = (stat.st_dev, stat.st_ino);
    lock(&keeper.leftovers).push(identity);
    let _ = thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut pipe, &mut io::sink());
        lock(&keeper.leftovers).retain(|&other| other != identity);
    });
}

impl Drop for Running {
    fn drop(&mut self) {
        self.control.kill();
        // It counts as a visitor until it has been reaped.
        self.control.ends_within(GRACE);
        let keeper = &self.control.0.keeper;
        for pipe in self.outputs.iter_mut().filter_map(Option::take) {
            discard(pipe, keeper.clone());
        }
        keeper.commands.fetch_sub(1, Relaxed);
    }
}
