//! Finds, enters and stops this user's running instances, from outside.

mod directory;
mod listing;
mod records;
mod removal;
mod visit;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::slice;
use std::time::{Duration, Instant};

pub(crate) use directory::{InstanceDirectory, Scratch, is_in_memory, make_private};
pub(crate) use listing::name_of;
use listing::{COMMAND, REGISTRY};
pub(crate) use records::OpenRecord;
pub use records::Record;
pub use removal::remove_tree;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use sedge_libos::{Board, Registry};
use sedge_pal::HostPid;
use sedge_pal::system::task::TaskStatus;
pub use visit::Visit;

use crate::control::{self, Answer, Ask, Entry, LiveOverlay};
use crate::ending::Usage;
use crate::error::{Error, Result, failed_to};
use crate::host;

/// Makes a supervisor kill its instance.
pub(crate) const KILL_REQUEST: Signal = Signal::USR1;

/// A running instance of this user's.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Eight hexadecimal digits.
    pub id: String,
    /// `sedge.name`, or else the manifest's file name without its endings, or for `sedge exec` the program's.
    pub name: String,
    directory: PathBuf,
    pub(crate) supervisor: Pid,
}

/// A guest process, which the host confirms to be the instance's.
#[derive(Clone, Debug)]
pub struct Process {
    /// As the guest knows it.
    pub pid: i32,
    /// As the caller knows it.
    pub host_pid: i32,
    /// As `ps` shows it.
    pub state: char,
    /// Its program's name, which the guest can choose.
    pub name: String,
}

impl Instance {
    /// The oldest first.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<_> = directory::entries(&directory::base()).filter_map(Self::at).collect();
        all.sort_by_cached_key(|one| one.directory.join(COMMAND).metadata().ok()?.modified().ok());
        all
    }

    pub(crate) fn at(directory: PathBuf) -> Option<Self> {
        let (supervisor, name) = listing::read(&directory)?;
        Some(Self { id: directory.file_name()?.to_str()?.to_owned(), name, directory, supervisor })
    }

    /// The one instance with this id or name, or else with an id that begins so.
    pub fn find(wanted: &str) -> Result<Self> {
        let (mut found, mut others): (Vec<_>, Vec<_>) =
            Self::all().into_iter().partition(|one| one.id == wanted || one.name == wanted);
        if found.is_empty() && !wanted.is_empty() {
            found.extend(others.extract_if(.., |one| one.id.starts_with(wanted)));
        }
        match found.len() {
            0 => Err(Error::NoSuchInstance(wanted.into())),
            1 => Ok(found.remove(0)),
            _ => {
                let ids = found.into_iter().map(|one| one.id);
                Err(Error::AmbiguousInstance(wanted.into(), ids.collect()))
            }
        }
    }

    /// Removes what instances have left whose supervisor was killed. Each start does that too.
    pub fn sweep() {
        directory::sweep();
        records::sweep();
    }

    fn ask(&self, ask: &Ask, fds: &[BorrowedFd<'_>]) -> Result<OwnedFd> {
        control::ask(&self.id, self.supervisor, ask, fds).map_err(|error| {
            match self.open_supervisor() {
                Some(_) if self.is_listed() => {
                    failed_to("reach the instance from another network namespace or release")(error)
                }
                _ => Error::Ended(self.name.clone()),
            }
        })
    }

    /// What all its processes and files use now, and what each of [`Self::processes`] does, by host pid.
    pub fn usage(&self) -> Result<(Usage, HashMap<i32, Usage>)> {
        match control::receive(self.ask(&Ask::Usage, &[])?) {
            Some((Answer::Usage(total), mut fds)) if !fds.is_empty() => {
                let each = control::from_memfd(fds.remove(0));
                Ok((total, each.map_err(failed_to("hear from the supervisor"))?))
            }
            _ => Err(Error::Ended(self.name.clone())),
        }
    }

    /// Each of its overlays.
    pub(crate) fn overlays(&self) -> Result<Vec<LiveOverlay>> {
        match control::receive(self.ask(&Ask::Overlays, &[])?) {
            Some((Answer::Overlays, mut fds)) if !fds.is_empty() => {
                control::from_memfd(fds.remove(0)).map_err(failed_to("hear from the supervisor"))
            }
            _ => Err(Error::Ended(self.name.clone())),
        }
    }

    /// Waits until none of its processes is left, and gives the status of the first.
    pub fn wait(&self) -> Result<ExitStatus> {
        match control::receive(self.ask(&Ask::Wait, &[])?) {
            Some((Answer::Ended(status), _)) => Ok(ExitStatus::from_raw(status)),
            _ => Err(Error::Ended(self.name.clone())),
        }
    }

    /// Starts a program in it. Each of the three `streams` is an end of a pipe, or else lies on a new
    /// terminal with this many rows and columns. No other file may get behind the wall this way.
    pub fn enter(
        &self,
        entry: Entry,
        streams: [Option<OwnedFd>; 3],
        window: (u16, u16),
    ) -> Result<Visit> {
        Visit::start(entry, streams, window, &self.name, |fds| self.ask(&Ask::Enter, fds))
    }

    /// Sends SIGTERM to every process, kills those that outlast `grace`, and waits for the clean-up.
    pub fn stop(&self, grace: Duration) -> Result<()> {
        let Some(supervisor) = self.open_supervisor() else { return Ok(()) };
        if !grace.is_zero() {
            for process in self.processes() {
                if let Some(handle) = Pid::from_raw(process.host_pid).and_then(|it| self.open(it)) {
                    let _ = pidfd_send_signal(&handle, Signal::TERM);
                    if process.state == 'T' {
                        let _ = pidfd_send_signal(&handle, Signal::CONT);
                    }
                }
            }
        }
        if ends_within(&supervisor, grace) {
            return Ok(());
        }
        self.kill_by(&supervisor)
    }

    /// Has the supervisor behind this pidfd kill the instance, and waits for the clean-up.
    pub(crate) fn kill_by(&self, supervisor: &OwnedFd) -> Result<()> {
        let _ = pidfd_send_signal(supervisor, KILL_REQUEST);
        match ends_within(supervisor, Duration::from_secs(60)) {
            true => Ok(()),
            false => Err(Error::NotStopped(self.id.clone())),
        }
    }

    /// This ends before the instance's files are removed, and they go before its supervisor does.
    pub(crate) fn is_listed(&self) -> bool {
        self.directory.join(COMMAND).exists()
    }

    /// A handle on the supervisor, which becomes readable when the instance has ended.
    pub(crate) fn open_supervisor(&self) -> Option<OwnedFd> {
        let handle = pidfd_open(self.supervisor, PidfdFlags::empty()).ok()?;
        (Self::at(self.directory.clone())?.supervisor == self.supervisor).then_some(handle)
    }

    /// By guest pid. A guest can write the registry, so it only names processes that the host finds.
    pub fn processes(&self) -> Vec<Process> {
        let guest_pids = self.guest_pids().unwrap_or_default();
        let (mut processes, mut parents) = (Vec::new(), host::children_of(self.supervisor));
        while let Some(parent) = parents.pop() {
            for host in host::children_of(parent) {
                let Some(TaskStatus { name, state, inner_id, .. }) = host::status(host) else {
                    continue;
                };
                processes.extend(guest_pids.get(&inner_id).map(|&pid| Process {
                    pid,
                    host_pid: host.as_raw_pid(),
                    state: state.0,
                    name,
                }));
                parents.push(host);
            }
        }
        processes.sort_by_key(|process| process.pid);
        processes
    }

    /// Kills a visitor, all in its session, and all that descend from any of those. Returns when
    /// they have ended. That leaves only daemons, which have a session of their own and no parent.
    pub fn kill_visit(&self, visit: &Visit) {
        // Another guest process could keep waking them.
        let deadline = Instant::now() + Duration::from_secs(10);
        let mut sessions = HashSet::from_iter(visit.host_pid());
        let (mut seen, mut stopped, mut quiet_turns) = (HashSet::new(), Vec::new(), 0);
        // All are stopped first, since a process that ends takes the way to its children with it.
        // A turn can miss one while some other process ends, so it takes two to find that none is left.
        while quiet_turns < 2 {
            let count = stopped.len();
            self.walk_sessions(&mut sessions, |process| {
                if let Some(handle) =
                    (!seen.contains(&process)).then(|| self.open(process)).flatten()
                {
                    let _ = pidfd_send_signal(handle, Signal::STOP);
                    seen.insert(process);
                    stopped.push(process);
                }
            });
            let is_late = Instant::now() > deadline;
            quiet_turns = if stopped.len() == count || is_late { quiet_turns + 1 } else { 0 };
            if quiet_turns == 2 && !stopped.is_empty() {
                for handle in stopped.drain(..).rev().filter_map(|process| self.open(process)) {
                    let _ = pidfd_send_signal(&handle, Signal::KILL);
                    ends_within(&handle, deadline.saturating_duration_since(Instant::now()));
                }
                quiet_turns = 1 + u8::from(is_late);
            }
        }
    }

    /// Meets each process of these sessions and each that descends from one, parents first, and
    /// adds their sessions.
    fn walk_sessions(&self, sessions: &mut HashSet<Pid>, mut meet: impl FnMut(Pid)) {
        let mut parents = vec![(self.supervisor, false)];
        while let Some((parent, is_meant)) = parents.pop() {
            for child in host::children_of(parent) {
                let Ok(session) = rustix::process::getsid(Some(child)) else { continue };
                let is_meant = is_meant || sessions.contains(&session);
                parents.push((child, is_meant));
                if is_meant {
                    sessions.insert(session);
                    meet(child);
                }
            }
        }
    }

    /// A pidfd of one of its processes. The pid may have changed hands before that was open.
    fn open(&self, process: Pid) -> Option<OwnedFd> {
        pidfd_open(process, PidfdFlags::empty()).ok().filter(|_| self.holds(process))
    }

    /// Whether a host process is a guest's. Those descend from the supervisor's child, the reaper.
    fn holds(&self, process: Pid) -> bool {
        let parent = host::parent_of(process);
        parent.is_some_and(|parent| host::descends_from(parent, self.supervisor))
    }

    /// A copy of what lies at `offset` in its registry. A mapping would fault if a guest shortened the file.
    ///
    /// # Safety
    /// Any bytes are a valid `T`.
    unsafe fn read_registry<T>(&self, offset: usize) -> Option<Box<T>> {
        let mut copy = Box::<T>::new_zeroed();
        // SAFETY: the box holds that many zeros.
        let bytes = unsafe { slice::from_raw_parts_mut(copy.as_mut_ptr().cast(), size_of::<T>()) };
        let file = File::open(self.directory.join(REGISTRY)).ok()?;
        file.read_exact_at(bytes, offset as u64).ok()?;
        // SAFETY: the caller vouches for any bytes.
        Some(unsafe { copy.assume_init() })
    }

    /// Whether its first program has been loaded, and so can be about to handle signals.
    pub fn has_started(&self) -> bool {
        // SAFETY: any bytes are a valid board.
        let board = unsafe { self.read_registry::<Board>(std::mem::offset_of!(Registry, board)) };
        board.is_some_and(|board| board.has_started())
    }

    /// By the ids in the instance's pid namespace.
    fn guest_pids(&self) -> Option<HashMap<HostPid, i32>> {
        // SAFETY: any bytes are a valid registry.
        let copy = unsafe { self.read_registry::<Registry>(0) }?;
        // SAFETY: the copy outlives this reference, and the result does not refer to it.
        let registry: &'static Registry = unsafe { &*std::ptr::from_ref(&*copy) };
        Some(registry.process_ids().map(|(pid, inner_id)| (inner_id, pid)).collect())
    }
}

/// Whether the process behind a pidfd ends in time.
pub(crate) fn ends_within(process: &impl AsFd, time: Duration) -> bool {
    let start = Instant::now();
    loop {
        let left = time.saturating_sub(start.elapsed());
        let [has_ended] = host::await_any([Some(process.as_fd())], Some(left));
        if has_ended || left.is_zero() {
            return has_ended;
        }
    }
}
