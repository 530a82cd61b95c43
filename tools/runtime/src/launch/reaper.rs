//! The parent of the guest's first process, which adopts orphans and is pid 1 of the pid namespace.
//!
//! It tells the supervisor what becomes of the first process, hands that the signals that the
//! supervisor sends, and serves as the wall's broker. It ends every guest if the supervisor ends.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, WaitOptions, WaitStatus};
use sedge_libos::Registry;
use sedge_pal::process::{FAILURE_STATUS, exit};

use super::status::{FAILED, RawStatus};
use crate::error::{Result, failed_to};
use crate::host;
use crate::report::{Report, Reporter};
use crate::wall::{Broker, ReaperParts, ReopenedFile, Wall};

/// What has become of the first process.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Continued,
    /// The flag says that its group has moved from the caller's to the reaper's.
    Stopped {
        has_moved: bool,
    },
    /// The flag says that no other process is left.
    Ended {
        status: RawStatus,
        is_last: bool,
    },
}

impl Event {
    fn to_bytes(self) -> [u8; 4] {
        match self {
            Self::Continued => [0; 4],
            Self::Stopped { has_moved } => [1, has_moved.into(), 0, 0],
            Self::Ended { status, is_last } => {
                [2, is_last.into(), status as u8, (status >> 8) as u8]
            }
        }
    }

    fn from_bytes([kind, flag, status @ ..]: [u8; 4]) -> Self {
        match kind {
            0 => Self::Continued,
            1 => Self::Stopped { has_moved: flag != 0 },
            _ => Self::Ended { status: RawStatus::from_le_bytes(status), is_last: flag != 0 },
        }
    }
}

/// The supervisor's handle on its reaper. Dropping it ends the instance's processes.
pub struct Handle {
    pub pid: Pid,
    pub channel: UnixStream,
}

impl Handle {
    /// `None` once the reaper has ended.
    pub fn next_event(&mut self) -> Option<Event> {
        let mut bytes = [0; _];
        self.channel.read_exact(&mut bytes).ok().map(|()| Event::from_bytes(bytes))
    }

    pub fn signal_first(&self, signal: u8) {
        let flags = rustix::net::SendFlags::NOSIGNAL | rustix::net::SendFlags::DONTWAIT;
        let _ = rustix::net::send(&self.channel, &[signal], flags);
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        host::kill(self.pid, libc::SIGKILL);
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
        host::kill_descendants();
    }
}

struct Reaper<'a> {
    registry: &'static Registry,
    /// Until it has ended.
    first: Option<Pid>,
    is_first_stopped: bool,
    /// Until it has ended. It is no guest.
    usher: Option<Pid>,
    channel: &'a UnixStream,
    broker: Option<Broker>,
    reopened: Vec<ReopenedFile>,
}

/// Forks the first process, in which it calls `start` with a pipe for the usher's pid.
/// Closes every fd but its own and `channel`.
pub fn run(
    wall: Wall,
    registry: &'static Registry,
    channel: UnixStream,
    report: Reporter,
    start: impl FnOnce(Wall, PipeWriter) -> Result<std::convert::Infallible>,
) -> ! {
    let forked = host::adopt_orphans().and_then(|()| Ok((io::pipe()?, host::fork()?)));
    let failure = match forked.map_err(failed_to("start the first process")) {
        Ok(((usher, writer), Some(first))) => {
            drop(writer);
            std::mem::forget(start);
            Reaper::take_over(wall, registry, (first, usher), &channel).err()
        }
        Ok(((_, writer), None)) => {
            let Err(error) = start(wall, writer);
            report(Report::Failed(error));
            exit(FAILURE_STATUS)
        }
        Err(error) => Some(error),
    };
    if let Some(error) = failure {
        report(Report::Failed(error));
        let _ = (&channel).write_all(&Event::Ended { status: FAILED, is_last: true }.to_bytes());
    }
    host::kill_descendants();
    exit(0)
}

impl<'a> Reaper<'a> {
    /// Returns when no process is left, or the supervisor has ended.
    fn take_over(
        wall: Wall,
        registry: &'static Registry,
        (first, mut usher): (Pid, PipeReader),
        channel: &'a UnixStream,
    ) -> Result<()> {
        // What is sent to the caller's process group must leave someone to clean up.
        let _ = rustix::process::setpgid(None, None);
        let ReaperParts { broker, mut kept, reopened } = wall.stay_outside()?;
        // Landlock's rule for this directory lasts only while the kernel keeps its inode.
        kept.extend(std::fs::File::open(format!("/proc/{}", first.as_raw_pid())).map(Into::into));
        let signals = host::Signals::open().map_err(failed_to("watch for signals"))?;
        let fds = [signals.as_fd(), channel.as_fd(), usher.as_fd()].into_iter();
        let fds =
            fds.chain(kept.iter().map(AsFd::as_fd)).chain(broker.iter().flat_map(Broker::fds));
        let fds = fds.chain(reopened.iter().flat_map(ReopenedFile::fds));
        let mut fds: Vec<_> = fds.map(|fd| fd.as_raw_fd()).collect();
        fds.sort_unstable();
        // SAFETY: this process ends without returning to the owners of the other fds.
        unsafe { sedge_pal::fd::close_all_but(&fds) };
        let mut id = [0; 4];
        let mut this = Self {
            registry,
            usher: usher
                .read_exact(&mut id)
                .ok()
                .and_then(|()| Pid::from_raw(i32::from_ne_bytes(id))),
            first: Some(first),
            is_first_stopped: false,
            channel,
            broker,
            reopened,
        };
        loop {
            let broker = this.broker.as_ref().map(AsFd::as_fd);
            let [has_signal, has_message, has_request] =
                host::await_any([Some(signals.as_fd()), Some(this.channel.as_fd()), broker], None);
            if has_request {
                this.broker.take_if(|broker| !broker.serve(registry));
            }
            while has_signal && signals.take().is_some() {}
            if (has_signal || has_message) && !this.reap() || has_message && this.forward().is_err()
            {
                return Ok(());
            }
        }
    }

    /// Returns whether the instance goes on.
    fn reap(&mut self) -> bool {
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let (mut ending, had_usher) = (None, self.usher.is_some());
        while let Ok(Some((child, status))) = rustix::process::wait(any_child | changes) {
            ending = ending.or(self.child_changed(child, status));
        }
        // Visitors keep no instance alive.
        let has_guests = || host::own_children().into_iter().any(|child| Some(child) != self.usher);
        let goes_on = had_usher == self.usher.is_some() && (self.first.is_some() || has_guests());
        if let Some(usher) = self.usher.filter(|_| !goes_on) {
            host::kill(usher, libc::SIGKILL);
            let _ = rustix::process::waitpid(Some(usher), any_child);
        }
        if let Some(status) = ending {
            self.reopened.iter().for_each(ReopenedFile::give_back_offset);
            self.tell(Event::Ended { status, is_last: !goes_on });
        }
        goes_on
    }

    /// Gives the wait status if the first process has ended.
    fn child_changed(&mut self, child: Pid, status: WaitStatus) -> Option<RawStatus> {
        let ending = (status.exited() || status.signaled()).then(|| status.as_raw() as RawStatus);
        if ending.is_some() {
            self.registry.reaped(host::pal_pid(child));
            self.usher.take_if(|usher| *usher == child);
        }
        if self.first != Some(child) {
            return None;
        }
        let has_moved = self.has_first_moved();
        match (std::mem::replace(&mut self.is_first_stopped, status.stopped()), status.stopped()) {
            (false, true) => self.tell(Event::Stopped { has_moved }),
            (true, false) => self.tell(Event::Continued),
            _ => {}
        }
        self.first.take_if(|_| ending.is_some());
        ending
    }

    fn has_first_moved(&self) -> bool {
        let group = self.first.map(|first| sedge_pal::process::group_of(host::pal_pid(first)));
        group == Some(Ok(sedge_pal::process::host_pid()))
    }

    fn tell(&mut self, event: Event) {
        let _ = self.channel.write_all(&event.to_bytes());
    }

    /// Fails if the supervisor has ended.
    fn forward(&mut self) -> io::Result<()> {
        let mut signal = [0];
        self.channel.read_exact(&mut signal)?;
        match (self.first, signal[0].into()) {
            (Some(_), libc::SIGCONT) if !self.is_first_stopped => {}
            // The caller has continued its own group, which they have left.
            (Some(_), libc::SIGCONT) if self.has_first_moved() => {
                let _ = rustix::process::kill_current_process_group(rustix::process::Signal::CONT);
            }
            (Some(first), signal) => host::kill(first, signal),
            (None, _) => {}
        }
        Ok(())
    }
}
