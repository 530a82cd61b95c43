//! The parent of the guest's first process, which adopts orphans and is pid 1 of the pid namespace.
//!
//! It tells the supervisor what becomes of the first process, hands that the signals that the
//! supervisor sends, and serves as the wall's broker. It ends every guest if the supervisor ends.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, WaitOptions, WaitStatus};
use sedge_libos::Registry;
use sedge_pal::process::exit;

use super::{failed_to, host};
use crate::output::{FAILURE, Outcome};
use crate::wall::{Broker, Outside, StandIn, Wall};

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
        status: u8,
        is_last: bool,
    },
}

impl Event {
    fn to_bytes(self) -> [u8; 3] {
        match self {
            Self::Continued => [0, 0, 0],
            Self::Stopped { has_moved } => [1, has_moved.into(), 0],
            Self::Ended { status, is_last } => [2, is_last.into(), status],
        }
    }

    fn from_bytes([kind, flag, status]: [u8; 3]) -> Self {
        match kind {
            0 => Self::Continued,
            1 => Self::Stopped { has_moved: flag != 0 },
            _ => Self::Ended { status, is_last: flag != 0 },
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

struct Reaper {
    registry: &'static Registry,
    /// Until it has ended.
    first: Option<Pid>,
    is_first_stopped: bool,
    channel: UnixStream,
    broker: Option<Broker>,
    stand_ins: Vec<StandIn>,
}

/// Forks the first process, in which it calls `start`. Closes every fd but its own and `channel`.
pub fn run(
    wall: Wall,
    registry: &'static Registry,
    mut channel: UnixStream,
    start: impl FnOnce(Wall) -> Outcome<std::convert::Infallible>,
) -> ! {
    let forked = host::adopt_orphans().and_then(|()| host::fork());
    let failed = match forked.map_err(failed_to("start the first process")) {
        Ok(Some(first)) => {
            std::mem::forget(start);
            Reaper::take_over(wall, registry, first, &channel).err()
        }
        Ok(None) => {
            let Err(failed) = start(wall);
            exit(failed.report("sedge", FAILURE) as u8)
        }
        Err(failed) => Some(failed),
    };
    if let Some(failed) = failed {
        let status = failed.report("sedge", FAILURE) as u8;
        let _ = channel.write_all(&Event::Ended { status, is_last: true }.to_bytes());
    }
    host::kill_descendants();
    exit(0)
}

impl Reaper {
    /// Returns when no process is left, or the supervisor has ended.
    fn take_over(
        wall: Wall,
        registry: &'static Registry,
        first: Pid,
        channel: &UnixStream,
    ) -> Outcome<()> {
        // What is sent to the caller's process group must leave someone to clean up.
        let _ = rustix::process::setpgid(None, None);
        let Outside { broker, mut kept, stand_ins } = wall.stay_outside()?;
        // Landlock's rule for this directory lasts only while the kernel keeps its inode.
        kept.extend(std::fs::File::open(format!("/proc/{}", first.as_raw_pid())).map(Into::into));
        let signals = host::Signals::open().map_err(failed_to("watch for signals"))?;
        let own = channel.try_clone().map_err(failed_to("keep the supervisor's socket"))?;
        let fds = [signals.as_fd(), channel.as_fd(), own.as_fd()].into_iter();
        let fds = fds.chain(kept.iter().map(AsFd::as_fd)).chain(broker.iter().map(AsFd::as_fd));
        let fds = fds.chain(stand_ins.iter().flat_map(StandIn::fds));
        let mut fds: Vec<_> = fds.map(|fd| fd.as_raw_fd()).collect();
        fds.sort_unstable();
        // SAFETY: this process ends without returning to the owners of the other fds.
        unsafe { sedge_pal::fd::close_all_but(&fds) };
        let mut this = Self {
            registry,
            first: Some(first),
            is_first_stopped: false,
            channel: own,
            broker,
            stand_ins,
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

    /// Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let mut ending = None;
        let is_any_left = loop {
            match rustix::process::wait(any_child | changes) {
                Ok(Some((child, status))) => ending = ending.or(self.child_changed(child, status)),
                other => break other.is_ok(),
            }
        };
        if let Some(status) = ending {
            self.stand_ins.iter().for_each(StandIn::give_back_offset);
            self.tell(Event::Ended { status, is_last: !is_any_left });
        }
        is_any_left
    }

    /// Gives the exit status if the first process has ended.
    fn child_changed(&mut self, child: Pid, status: WaitStatus) -> Option<u8> {
        let ending =
            status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        if ending.is_some() {
            self.registry.reaped(host::pal_pid(child));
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
        ending.map(|status| status as u8)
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
