//! The process that outlives every guest process. While one lives, it acts on nothing that a guest
//! can write: it only copies the log, and leaves the reading of a crash dump to a child.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use sedge_manifest::{LogLevel, Orphans};
use sedge_pal::process::{FAILURE_STATUS, exit};

use super::first_process::{FirstProcess, create_registry};
use super::overlays::Overlays;
use super::reaper::{self, Event};
use super::status::{FAILED, KILLED, RawStatus};
use super::terminal;
use crate::crash::CrashReporter;
use crate::error::{Result, failed_to};
use crate::host;
use crate::instance::{InstanceDirectory, KILL_REQUEST};
use crate::report::{Notice, Report, Reporter};
use crate::snapshot::SnapshotService;
use crate::wall::Forked;

/// How soon an instance is listed again after a clean-up of its directory.
const RELISTING: Duration = Duration::from_secs(2);

struct Supervisor<'a> {
    /// Until the instance's processes are killed.
    reaper: Option<reaper::Handle>,
    /// The reaper's process group, and the one that Sedge was started in.
    groups: (i32, i32),
    /// Whether the first process has stopped in the reaper's group.
    has_moved: bool,
    /// The first process's wait status, once it has one.
    status: Option<RawStatus>,
    front: Option<Pid>,
    /// To the front, until that has been told the status.
    channel: Option<UnixStream>,
    relay: Option<File>,
    crashes: Option<CrashReporter>,
    report: Reporter,
    snapshots: SnapshotService<'a>,
    /// With namespaces, the guest loses nothing with its directory on the host.
    warns_of_lost_storage: bool,
    /// The LibOS's directory and the registry, which others reach through this process.
    _kept: [OwnedFd; 2],
}

pub fn run(
    first: FirstProcess<'_>,
    overlays: Overlays,
    mut directory: InstanceDirectory,
    mut channel: UnixStream,
    relay: Option<OwnedFd>,
) -> ! {
    let (manifest, report) = (first.manifest, first.report);
    let mut supervisor = Supervisor::start(first, &mut directory).unwrap_or_else(|error| {
        report(Report::Failed(error));
        answer(&mut channel, FAILED, false);
        exit(FAILURE_STATUS)
    });
    // What is sent to the caller's process group must leave someone to clean up.
    let _ = rustix::process::setpgid(None, None);
    host::release_fds([0, 1].into_iter().chain(manifest.sedge.inherit_fds.iter().copied()));
    supervisor.snapshots.start();
    directory.sweep_others();

    supervisor.channel = Some(channel);
    supervisor.relay =
        relay.filter(|relay| rustix::io::ioctl_fionbio(relay, true).is_ok()).map(File::from);
    let deadline =
        manifest.sedge.limits.wall_time.and_then(|limit| Instant::now().checked_add(limit));
    if let Err(error) = supervisor.watch(deadline, manifest.sedge.orphans, &mut directory) {
        report(Report::Failed(error));
        supervisor.status = Some(FAILED);
    }
    supervisor.reaper = None;
    if let Err(error) = overlays.finish() {
        report(Report::Failed(error));
        supervisor.status = Some(FAILED);
    }
    drop(directory);
    supervisor.release_front(true);
    exit(0)
}

fn answer(front: &mut UnixStream, status: RawStatus, is_over: bool) {
    let [low, high] = status.to_le_bytes();
    let _ = front.write_all(&[low, high, is_over.into()]);
}

/// A path by which this user's processes reach one of this process's fds.
fn public_path(fd: &OwnedFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), fd.as_raw_fd()).into()
}

impl<'a> Supervisor<'a> {
    fn start(first: FirstProcess<'a>, directory: &mut InstanceDirectory) -> Result<Self> {
        let (manifest, report, front) = (first.manifest, first.report, rustix::process::getppid());
        let callers_group =
            sedge_pal::process::group_of(sedge_pal::HostPid::CURRENT).unwrap_or_default().raw();
        let (file, registry) = create_registry()?;
        host::adopt_orphans().map_err(failed_to("adopt orphans"))?;
        let mut wall = first.wall(directory)?;
        let (channel, reapers_end) = UnixStream::pair().map_err(failed_to("make a socket"))?;
        // The guest starts once this process and the reaper have closed the writing end.
        let (gate, is_unready) = io::pipe().map_err(failed_to("make a pipe"))?;
        let Forked::Parent(pid, shared) = wall.fork().map_err(failed_to("start the reaper"))?
        else {
            drop(channel);
            reaper::run(wall, registry, reapers_end, report, |wall| {
                drop(is_unready);
                first.start(directory, file, wall, gate)
            })
        };
        let reaper = reaper::Handle { pid, channel };
        let FirstProcess { config, inherited, restored, options, .. } = &first;
        let mut snapshots =
            SnapshotService::new(manifest, config, inherited, public_path(&shared), report);
        restored.iter().try_for_each(|restored| snapshots.watch(restored))?;
        options.snapshot_to.iter().try_for_each(|path| snapshots.listen(path))?;
        directory.announce(manifest, public_path(&file));
        Ok(Self {
            reaper: Some(reaper),
            groups: (pid.as_raw_pid(), callers_group),
            has_moved: false,
            status: None,
            front,
            channel: None,
            relay: None,
            crashes: CrashReporter::open(&public_path(&shared), &manifest.fs, report),
            report,
            snapshots,
            warns_of_lost_storage: !wall.has_namespaces() && manifest.log_level != LogLevel::None,
            _kept: [shared, file],
        })
    }

    /// Returns when whatever is left of the instance is to be killed.
    fn watch(
        &mut self,
        deadline: Option<Instant>,
        orphans: Orphans,
        directory: &mut InstanceDirectory,
    ) -> Result<()> {
        let signals = host::Signals::open().map_err(failed_to("watch for signals"))?;
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                self.reaper = None;
                (self.report)(Report::Notice(Notice::WallTime));
                return Ok(());
            }
            let sources = [
                self.reaper.as_ref().map(AsFd::as_fd),
                self.channel.as_ref().map(AsFd::as_fd),
                Some(signals.as_fd()),
                self.relay.as_ref().map(AsFd::as_fd),
                self.crashes.as_ref().map(AsFd::as_fd),
            ];
            let patience = left.map_or(RELISTING, |left| left.min(RELISTING));
            let [has_event, front_has_spoken, ..] = host::await_any(sources, Some(patience));
            if let Some(storage) = directory.check().filter(|_| self.warns_of_lost_storage) {
                (self.report)(Report::Notice(Notice::StorageRemoved(storage.into())));
            }
            self.copy_log();
            if has_event && !self.take_event(orphans)
                || front_has_spoken && self.channel.is_some() && !self.forward_signal()
            {
                return Ok(());
            }
            while let Some(info) = signals.take() {
                self.snapshots.handle_signal(&info);
                if [libc::SIGTERM, libc::SIGINT].contains(&(info.ssi_signo as i32))
                    && self.status.is_some()
                    || info.ssi_signo as i32 == KILL_REQUEST.as_raw()
                {
                    return Ok(());
                }
            }
        }
    }

    /// Returns whether the instance goes on.
    fn take_event(&mut self, orphans: Orphans) -> bool {
        // The front stops and goes on with the first process, so that a shell's job control works.
        let signal_front = |signal| {
            let front = self.front.filter(|&front| rustix::process::getppid() == Some(front));
            front.inspect(|&front| host::kill(front, signal));
        };
        match self.reaper.as_mut().and_then(reaper::Handle::next_event) {
            None => return false,
            Some(Event::Continued) => signal_front(libc::SIGCONT),
            Some(Event::Stopped { has_moved }) => {
                signal_front(libc::SIGSTOP);
                self.has_moved = has_moved;
            }
            Some(Event::Ended { status, is_last }) => {
                self.status = Some(status);
                if is_last || orphans == Orphans::Kill {
                    return false;
                }
                self.release_front(false);
            }
        }
        true
    }

    /// Returns whether the front is still there.
    fn forward_signal(&mut self) -> bool {
        let mut signal = [0];
        let is_there =
            self.channel.as_mut().is_some_and(|channel| channel.read_exact(&mut signal).is_ok());
        if i32::from(signal[0]) == libc::SIGCONT && std::mem::take(&mut self.has_moved) {
            terminal::hand_over(self.groups.1, self.groups.0);
        }
        self.reaper.iter().filter(|_| is_there).for_each(|reaper| reaper.signal_first(signal[0]));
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
        self.crashes.iter_mut().for_each(CrashReporter::report);
    }

    /// Gives the front the exit status, and lets go of the caller's stderr and terminal.
    fn release_front(&mut self, is_over: bool) {
        if let Some(mut channel) = self.channel.take() {
            self.copy_log();
            host::release_fds([2]);
            terminal::hand_over(self.groups.0, self.groups.1);
            answer(&mut channel, self.status.unwrap_or(KILLED), is_over);
        }
    }
}
