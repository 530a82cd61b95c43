//! The process that outlives every guest process. It acts on nothing that a guest can write: it
//! only copies the log, and strikes the processes that it reaps from the registry. It leaves
//! the reading of a crash dump to a child.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, WaitStatus};
use sedge_libos::Registry;
use sedge_manifest::Orphans;
use sedge_pal::process::exit;

use super::directory::InstanceDirectory;
use super::{FirstProcess, create_registry, failed_to, host, instances};
use crate::crash::Inbox;
use crate::output::{FAILURE, Outcome, tell};
use crate::snapshot::Post;
use crate::wall::Wall;

const KILLED: u8 = 128 + libc::SIGKILL as u8;

struct Supervisor {
    registry: &'static Registry,
    first: Pid,
    is_first_stopped: bool,
    /// The first process's exit status, once it has one.
    status: Option<u8>,
    front: Option<Pid>,
    /// To the front, until that has been told the status.
    channel: Option<UnixStream>,
    relay: Option<File>,
    crashes: Option<Inbox>,
}

pub fn run(
    first: FirstProcess<'_>,
    directory: InstanceDirectory,
    mut channel: UnixStream,
    relay: Option<OwnedFd>,
    mut post: Post<'_>,
) -> ! {
    let (manifest, front) = (first.manifest, rustix::process::getppid());
    let _listed = directory.announce(&instances::name_of(manifest));
    let crashes = Inbox::open(&directory.shared_path(), &manifest.fs);
    let (registry, first) = start(first, &directory).unwrap_or_else(|failed| {
        let _ = channel.write_all(&[failed.report("sedge", FAILURE) as u8, 0]);
        exit(FAILURE as u8)
    });
    // What is sent to the caller's process group must leave someone to clean up.
    let _ = rustix::process::setpgid(None, None);
    host::release_fds([0, 1].into_iter().chain(manifest.sedge.inherit_fds.iter().copied()));
    post.open();
    directory.sweep_others();

    let relay =
        relay.filter(|relay| rustix::io::ioctl_fionbio(relay, true).is_ok()).map(File::from);
    let mut supervisor = Supervisor {
        registry,
        first,
        is_first_stopped: false,
        status: None,
        front,
        channel: Some(channel),
        relay,
        crashes,
    };
    let deadline =
        manifest.sedge.limits.wall_time.and_then(|limit| Instant::now().checked_add(limit));
    if let Err(failed) = supervisor.watch(deadline, manifest.sedge.orphans, &post) {
        supervisor.status = Some(failed.report("sedge", FAILURE) as u8);
    }
    host::kill_descendants();
    drop(directory);
    supervisor.release_front(true);
    exit(0)
}

fn start(
    first: FirstProcess<'_>,
    directory: &InstanceDirectory,
) -> Outcome<(&'static Registry, Pid)> {
    let (file, registry) = create_registry(directory)?;
    registry.set_supervisor(rustix::process::getpid().as_raw_pid());
    host::adopt_orphans().map_err(failed_to("adopt orphans"))?;
    let mut wall = Wall::new(first.manifest, &first.config, directory.shared_path())?;
    match wall.fork().map_err(failed_to("start the first process"))? {
        Some(child) => Ok((registry, child)),
        None => {
            let Err(failed) = first.start(directory, file, wall);
            exit(failed.report("sedge", FAILURE) as u8)
        }
    }
}

impl Supervisor {
    /// Returns when whatever is left of the instance is to be killed.
    fn watch(
        &mut self,
        deadline: Option<Instant>,
        orphans: Orphans,
        post: &Post<'_>,
    ) -> Outcome<()> {
        let signals = host::Signals::open().map_err(failed_to("watch for signals"))?;
        loop {
            while let Some(info) = signals.take() {
                post.heed(&info);
                if [libc::SIGTERM, libc::SIGINT].contains(&(info.ssi_signo as i32))
                    && self.status.is_some()
                    || info.ssi_signo as i32 == instances::KILL_REQUEST.as_raw()
                {
                    return Ok(());
                }
            }
            if !self.reap() || self.status.is_some() && orphans == Orphans::Kill {
                return Ok(());
            }
            if self.status.is_some() {
                self.release_front(false);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                host::kill_descendants();
                tell("sedge: the instance has reached sedge.limits.wall_time, and is killed");
                return Ok(());
            }
            let sources = [
                self.channel.as_ref().map(AsFd::as_fd),
                Some(signals.as_fd()),
                self.relay.as_ref().map(AsFd::as_fd),
                self.crashes.as_ref().map(AsFd::as_fd),
            ];
            let mut fds: Vec<_> = sources
                .into_iter()
                .flatten()
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            let _ = poll(&mut fds, left.and_then(|left| left.try_into().ok()).as_ref());
            let front_has_spoken = self.channel.is_some() && !fds[0].revents().is_empty();
            self.copy_log();
            if front_has_spoken && !self.forward_signal() {
                return Ok(());
            }
        }
    }

    /// Returns whether any guest process is left.
    fn reap(&mut self) -> bool {
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        loop {
            match rustix::process::wait(
                any_child | WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED,
            ) {
                Ok(Some((child, status))) => self.child_changed(child, status),
                other => return other.is_ok(),
            }
        }
    }

    fn child_changed(&mut self, child: Pid, status: WaitStatus) {
        let ending =
            status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        if ending.is_some() {
            self.registry.reaped(child.as_raw_pid());
        }
        if child != self.first || self.status.is_some() {
            return;
        }
        self.status = ending.map(|status| status as u8);
        // The front stops and goes on with the first process, so that a shell's job control works.
        let was_stopped = std::mem::replace(&mut self.is_first_stopped, status.stopped());
        if let Some(front) = self.front.filter(|&front| rustix::process::getppid() == Some(front))
            && was_stopped != self.is_first_stopped
        {
            host::kill(front, if was_stopped { libc::SIGCONT } else { libc::SIGSTOP });
        }
    }

    /// Returns whether the front is still there.
    fn forward_signal(&mut self) -> bool {
        let mut signal = [0];
        let is_there =
            self.channel.as_mut().is_some_and(|channel| channel.read_exact(&mut signal).is_ok());
        let signal = i32::from(signal[0]);
        if is_there
            && self.reap()
            && self.status.is_none()
            && (signal != libc::SIGCONT || self.is_first_stopped)
        {
            host::kill(self.first, signal);
        }
        is_there
    }

    /// Also reports crashes.
    fn copy_log(&mut self) {
        const PIPE_SIZE: u64 = 1 << 16;
        if let Some(relay) = &self.relay {
            let mut bytes = Vec::new();
            let is_at_end =
                relay.take(PIPE_SIZE).read_to_end(&mut bytes).is_ok() && bytes.is_empty();
            let _ = io::stderr().write_all(&bytes);
            self.relay.take_if(|_| is_at_end);
        }
        self.crashes.iter_mut().for_each(Inbox::report);
    }

    /// Gives the front the exit status, and lets go of the caller's stderr.
    fn release_front(&mut self, is_over: bool) {
        if let Some(mut channel) = self.channel.take() {
            self.copy_log();
            host::release_fds([2]);
            let _ = channel.write_all(&[self.status.unwrap_or(KILLED), is_over.into()]);
        }
    }
}
