//! The process that outlives every guest process. While one lives, it takes only counts from what a guest
//! can write. It copies the log, and leaves the reading of a crash dump to a child.

use std::fs::File;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use sedge_libos::Board;
use sedge_manifest::{LogLevel, Orphans};
use sedge_pal::process::{FAILURE_STATUS, exit};

use super::bookkeeper::{self, Bookkeeper};
use super::detach::Detached;
use super::first_process::{FirstProcess, Links, create_registry};
use super::overlays::Overlays;
use super::reaper::{self, Event};
use super::status::{FAILED, KILLED, RawStatus};
use super::terminal;
use crate::control::{self, Answer, Ask, Listener, LiveOverlay};
use crate::crash::CrashReporter;
use crate::ending::Reason;
use crate::error::{Error, Result, failed_to};
use crate::gateway::Gateway;
use crate::instance::{Instance, InstanceDirectory, KILL_REQUEST};
use crate::quota::{Account, Cgroup, Meter, Monitor};
use crate::report::{Notice, Report, Reporter};
use crate::snapshot::SnapshotService;
use crate::wall::Forked;
use crate::{host, rights};

/// How soon an instance is listed again after a clean-up of its directory.
const RELISTING: Duration = Duration::from_secs(2);

/// The supervisor's ways to whoever started the instance.
pub struct Outside {
    /// To the front, until that has been told the status.
    pub channel: Option<UnixStream>,
    /// The log, if it is to be copied to stderr.
    pub relay: Option<File>,
    pub books: Bookkeeper,
    pub detached: Option<Detached>,
}

struct Supervisor<'a> {
    /// Until the instance's processes are killed.
    reaper: Option<reaper::Handle>,
    /// The reaper's process group, and the one that Sedge was started in.
    groups: (i32, i32),
    /// Whether the first process has stopped in the reaper's group.
    has_moved: bool,
    /// The first process's wait status, once it has one.
    status: Option<RawStatus>,
    /// Whether something else than a kill of one of Sedge's processes has ended it.
    has_cause: bool,
    has_failed: bool,
    front: Option<Pid>,
    outside: &'a mut Outside,
    control: Listener,
    overlays: Vec<LiveOverlay>,
    /// To the usher.
    door: OwnedFd,
    board: &'static Board,
    monitor: Monitor,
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
    mut outside: Outside,
) -> ! {
    let (manifest, report) = (first.manifest, first.report);
    let mut supervisor = match Supervisor::start(first, &mut directory, &mut outside) {
        Ok(supervisor) => supervisor,
        Err(error) => {
            outside.detached.iter().for_each(Detached::take_stderr);
            report(Report::Failed(error));
            let _ = outside.books.write(&outside.books.report(FAILED, None, true));
            drop(directory);
            outside.channel.iter_mut().for_each(|front| answer(front, FAILED, false));
            exit(FAILURE_STATUS)
        }
    };
    // What is sent to the caller's process group must leave someone to clean up.
    let _ = rustix::process::setpgid(None, None);
    host::release_fds([0, 1].into_iter().chain(manifest.sedge.inherit_fds.iter().copied()));
    supervisor.outside.detached.iter().for_each(Detached::take_stderr);
    supervisor.snapshots.start();
    Instance::sweep();

    let deadline =
        manifest.sedge.limits.wall_time.and_then(|limit| Instant::now().checked_add(limit));
    let watched = supervisor.watch(deadline, manifest.sedge.orphans, &mut directory);
    let account = supervisor.end_processes(matches!(watched, Ok(true)));
    for error in [watched.err(), overlays.finish().err()].into_iter().flatten() {
        supervisor.fail(error);
    }
    supervisor.close_books(&account, true);
    drop(directory);
    supervisor.outside.books.tell_waiters(supervisor.status.unwrap_or(KILLED));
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
    fn start(
        first: FirstProcess<'a>,
        directory: &mut InstanceDirectory,
        outside: &'a mut Outside,
    ) -> Result<Self> {
        let (manifest, report, front) = (first.manifest, first.report, rustix::process::getppid());
        let callers_group =
            sedge_pal::process::group_of(sedge_pal::HostPid::CURRENT).unwrap_or_default().raw();
        let (file, registry) = create_registry()?;
        host::adopt_orphans().map_err(failed_to("adopt orphans"))?;
        let mut wall = first.wall(directory)?;
        let cgroup = Cgroup::make(&manifest.sedge.limits, directory);
        let (channel, reapers_end) = UnixStream::pair().map_err(failed_to("make a socket"))?;
        let (door, ushers_end) = rights::pair().map_err(failed_to("make a socket"))?;
        // The guest starts once this process and the reaper have closed the writing end.
        let (gate, is_unready) = io::pipe().map_err(failed_to("make a pipe"))?;
        let Forked::Parent(pid, shared, parts) =
            wall.fork().map_err(failed_to("start the reaper"))?
        else {
            drop(channel);
            reaper::run(wall, registry, reapers_end, report, |wall, reaper| {
                drop(is_unready);
                let (registry, cgroup) = ((file, registry), cgroup.as_ref());
                first.start(
                    directory,
                    wall,
                    Links { registry, cgroup, gate, door: ushers_end, reaper },
                )
            })
        };
        let reaper = reaper::Handle { pid, channel };
        let FirstProcess { config, inherited, restored, options, log, .. } = &first;
        let mut snapshots =
            SnapshotService::new(manifest, config, inherited, public_path(&shared), report);
        restored.iter().try_for_each(|restored| snapshots.watch(restored))?;
        options.snapshot_to.iter().try_for_each(|path| snapshots.listen(path))?;
        let control =
            Listener::open(&directory.short_id()).map_err(failed_to("open the control socket"))?;
        directory.announce(manifest, public_path(&file))?;
        if !parts.is_empty() {
            let refusals =
                Arc::new(bookkeeper::refusals(manifest, log, options.log_format, report));
            let gateway = Gateway::new(manifest, parts, wall.has_namespaces(), refusals.clone())?;
            gateway.start().map_err(failed_to("start the gateway"))?;
            outside.books.refusals = Some(refusals);
        }
        let inside = wall.has_namespaces().then(|| public_path(&shared));
        let meter = Meter::new(pid, &config.mounts, directory.shared_path(), inside.as_deref());
        let monitor = Monitor::new(
            meter,
            &registry.board,
            &manifest.sedge.limits,
            cgroup,
            wall.has_user_namespace(),
        );
        let interval = [(outside.books.has_file(), 100), (outside.detached.is_some(), 1000)]
            .into_iter()
            .find(|it| it.0);
        monitor
            .start(interval.map(|it| Duration::from_millis(it.1)))
            .map_err(failed_to("start the monitor"))?;
        Ok(Self {
            reaper: Some(reaper),
            groups: (pid.as_raw_pid(), callers_group),
            has_moved: false,
            status: None,
            has_cause: false,
            has_failed: false,
            front,
            outside,
            control,
            overlays: LiveOverlay::all(config),
            door,
            board: &registry.board,
            monitor,
            crashes: CrashReporter::open(&public_path(&shared), &manifest.fs, report),
            report,
            snapshots,
            warns_of_lost_storage: !wall.has_namespaces() && manifest.log_level != LogLevel::None,
            _kept: [shared, file],
        })
    }

    fn fail(&mut self, error: Error) {
        (self.report)(Report::Failed(error));
        (self.status, self.has_failed) = (Some(FAILED), true);
    }

    /// Returns when whatever is left of the instance is to be killed, and says whether its time is up.
    fn watch(
        &mut self,
        deadline: Option<Instant>,
        orphans: Orphans,
        directory: &mut InstanceDirectory,
    ) -> Result<bool> {
        let signals = host::Signals::open().map_err(failed_to("watch for signals"))?;
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return Ok(true);
            }
            let Outside { channel, relay, detached, .. } = &self.outside;
            let sources = [
                self.reaper.as_ref().map(AsFd::as_fd),
                channel.as_ref().map(AsFd::as_fd),
                Some(self.control.as_fd()),
                Some(signals.as_fd()),
                relay.as_ref().map(AsFd::as_fd),
                detached.as_ref().and_then(Detached::output),
                self.crashes.as_ref().map(AsFd::as_fd),
            ];
            let is_awaited = detached.as_ref().is_some_and(Detached::is_awaited);
            let patience = if is_awaited { Duration::from_millis(1) } else { RELISTING };
            let [has_event, front_has_spoken, has_client, ..] =
                host::await_any(sources, Some(left.map_or(patience, |left| left.min(patience))));
            if let Some(storage) = directory.check().filter(|_| self.warns_of_lost_storage) {
                (self.report)(Report::Notice(Notice::StorageRemoved(storage.into())));
            }
            self.copy_log();
            if has_client {
                self.serve_client();
            }
            if has_event && !self.take_event(orphans)
                || front_has_spoken && self.outside.channel.is_some() && !self.forward_signal()
            {
                return Ok(false);
            }
            while let Some(info) = signals.take() {
                self.snapshots.handle_signal(&info);
                if [libc::SIGTERM, libc::SIGINT].contains(&(info.ssi_signo as i32))
                    && self.status.is_some()
                    || info.ssi_signo as i32 == KILL_REQUEST.as_raw()
                {
                    self.has_cause = true;
                    return Ok(false);
                }
            }
        }
    }

    fn serve_client(&mut self) {
        match self.control.accept() {
            Some((client, Ask::Usage, _)) => {
                let (total, each) = self.monitor.usage();
                let _ = control::in_memfd(&each)
                    .and_then(|each| control::send(client, &Answer::Usage(total), &[each.as_fd()]));
            }
            Some((client, Ask::Overlays, _)) => {
                let _ = control::in_memfd(&self.overlays)
                    .and_then(|all| control::send(client, &Answer::Overlays, &[all.as_fd()]));
            }
            Some((client, Ask::Wait, _)) => self.outside.books.add_waiter(client),
            Some((client, Ask::Enter, fds)) => {
                let fds: Vec<_> = [&client].into_iter().chain(&fds).map(AsFd::as_fd).collect();
                // Without its usher the instance is ending, which the client learns by the silence.
                if let Err(error) = control::send(&self.door, &Ask::Enter, &fds)
                    && ![BrokenPipe, ConnectionReset].contains(&error.kind())
                {
                    let _ = control::send(&client, &Answer::Refused(error.to_string()), &[]);
                }
            }
            None => {}
        }
    }

    fn has_books(&self) -> bool {
        self.outside.books.has_file() || self.outside.detached.is_some()
    }

    /// Kills what is left, and gives what it has all used.
    fn end_processes(&mut self, is_out_of_time: bool) -> Account {
        let mut account = self.monitor.account(self.has_books(), true);
        self.reaper = None;
        account.settle();
        if is_out_of_time && account.killed_for.is_none() {
            account.killed_for = Some(Reason::Time);
            account.limits_reached.push(Reason::Time);
        }
        if let Some(limit) = account.killed_for {
            self.has_cause = true;
            self.status.take_if(|_| self.outside.channel.is_some());
            self.copy_log();
            (self.report)(Report::Notice(Notice::Limit(limit)));
        }
        account
    }

    fn close_books(&mut self, account: &Account, is_over: bool) {
        if !self.has_books() {
            return;
        }
        self.copy_log();
        let text = self.outside.books.report(
            self.status.unwrap_or(KILLED),
            Some((account, self.board)),
            self.has_failed,
        );
        let kept = match self.outside.detached.as_ref().filter(|_| is_over) {
            Some(detached) if self.has_cause || self.status.is_some() => {
                detached.record.finish(&text)
            }
            other => {
                other.inspect(|detached| detached.record.discard());
                Ok(())
            }
        };
        if let Err(error) = self.outside.books.write(&text).and(kept) {
            self.fail(error);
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
                let account = self.monitor.account(self.has_books(), false);
                if account.killed_for.is_some() {
                    return false;
                }
                self.close_books(&account, false);
                self.release_front(false);
            }
        }
        true
    }

    /// Returns whether the front is still there.
    fn forward_signal(&mut self) -> bool {
        let mut signal = [0];
        let is_there = self
            .outside
            .channel
            .as_mut()
            .is_some_and(|channel| channel.read_exact(&mut signal).is_ok());
        if i32::from(signal[0]) == libc::SIGCONT && std::mem::take(&mut self.has_moved) {
            terminal::hand_over(self.groups.1, self.groups.0);
        }
        self.reaper.iter().filter(|_| is_there).for_each(|reaper| reaper.signal_first(signal[0]));
        is_there
    }

    /// Also reports crashes.
    fn copy_log(&mut self) {
        self.outside
            .detached
            .iter_mut()
            .for_each(|detached| detached.serve(self.board.has_started()));
        self.outside.relay.take_if(|relay| !host::relay(relay));
        self.crashes.iter_mut().for_each(CrashReporter::report);
    }

    /// Gives the front the exit status, and lets go of the caller's stderr and terminal.
    fn release_front(&mut self, is_over: bool) {
        if let Some(mut channel) = self.outside.channel.take() {
            self.copy_log();
            host::release_fds(self.outside.detached.is_none().then_some(2));
            terminal::hand_over(self.groups.0, self.groups.1);
            answer(&mut channel, self.status.unwrap_or(KILLED), is_over);
        }
    }
}
