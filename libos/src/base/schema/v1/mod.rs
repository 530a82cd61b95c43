//! The types in which state version 1 differs, and their migration.

pub(super) mod process;

use alloc::collections::{BTreeMap, BTreeSet};

use postcard::to_allocvec;

use crate::base::prelude::*;
use crate::base::schema::{
    self, CpuFeatures, EpollEntry, EventFd, FdTarget, HostObject, Inode, Lock, Pipe, PipeEnd,
    ProcessEntry, Running, Socket, Terminal, TimerFd, Tree,
};

#[derive(Deserialize)]
pub(super) struct Instance {
    cpu: CpuFeatures,
    clocks: [i64; 3],
    id_count: u64,
    trees: Vec<Tree>,
    inodes: Vec<Inode>,
    files: OpenFiles,
    processes: Vec<ProcessEntry<ProcessState>>,
}

#[derive(Deserialize)]
enum ProcessState {
    Zombie(i32),
    /// Its checkpoint is a [`process::Checkpoint`].
    Running(Box<Running>, Vec<(i32, Slot)>),
}

#[derive(Deserialize)]
struct OpenFiles {
    descriptions: Vec<Description>,
    pipes: Vec<Pipe>,
    nonblocking: BTreeSet<i32>,
    terminal: Option<Terminal>,
}

#[derive(Deserialize)]
enum Slot {
    InheritedFd(i32),
    Description(u32),
    /// A pidfd with these flags.
    Process(Pid, u32),
}

#[derive(Deserialize)]
struct Description {
    flags: i32,
    locks: Vec<Lock>,
    object: Object,
}

#[derive(Deserialize)]
enum Object {
    File { inode: u32, offset: i64 },
    Pipe(u32),
    Socket(Socket),
    EventFd(EventFd),
    TimerFd(TimerFd),
    Epoll(Vec<(Slot, i32, u32, u64)>),
}

fn kind(name: &str, state: &impl Serialize) -> Option<HostObject> {
    Some(HostObject::Kind(name.into(), to_allocvec(state).ok()?))
}

impl Slot {
    /// A pidfd is added to `descriptions`.
    fn migrate(self, descriptions: &mut Vec<schema::Description>) -> Option<FdTarget> {
        Some(match self {
            Self::InheritedFd(number) => FdTarget::Inherited(number),
            Self::Description(index) => FdTarget::Description(index),
            Self::Process(pid, flags) => {
                let (flags, object) = (flags as i32, kind("pidfd", &pid)?);
                descriptions.push(schema::Description { flags, locks: Vec::new(), object });
                FdTarget::Description(descriptions.len() as u32 - 1)
            }
        })
    }
}

impl OpenFiles {
    fn migrate(self) -> Option<schema::OpenFiles> {
        let mut pipes = BTreeMap::from_iter((0..).zip(self.pipes));
        // Version 1 refused an entry for a pidfd.
        let entry = |(slot, number, events, data): (Slot, _, _, _)| {
            Some(EpollEntry { target: slot.migrate(&mut Vec::new())?, number, events, data })
        };
        let migrate = |Description { flags, locks, object }| {
            let object = match object {
                Object::File { inode, offset } => HostObject::Inode { inode, offset },
                Object::Pipe(number) => {
                    kind("pipe", &PipeEnd { number, pipe: pipes.remove(&number) })?
                }
                Object::Socket(socket) => kind("socket", &socket)?,
                Object::EventFd(eventfd) => kind("eventfd", &eventfd)?,
                Object::TimerFd(timerfd) => kind("timerfd", &timerfd)?,
                Object::Epoll(entries) => {
                    let entries: Option<Vec<_>> = entries.into_iter().map(entry).collect();
                    kind("epoll instance", &entries?)?
                }
            };
            Some(schema::Description { flags, locks, object })
        };
        let descriptions = self.descriptions.into_iter().map(migrate).collect::<Option<_>>()?;
        Some(schema::OpenFiles {
            descriptions,
            nonblocking: self.nonblocking,
            terminal: self.terminal,
        })
    }
}

fn migrate_process(
    old: ProcessEntry<ProcessState>,
    descriptions: &mut Vec<schema::Description>,
) -> Option<ProcessEntry> {
    let state = match old.state {
        ProcessState::Zombie(status) => schema::ProcessState::Zombie(status),
        ProcessState::Running(mut running, fds) => {
            running.checkpoint = to_allocvec(&process::migrate(&running.checkpoint)?).ok()?;
            let migrate = |(number, slot): (_, Slot)| Some((number, slot.migrate(descriptions)?));
            schema::ProcessState::Running(
                running,
                fds.into_iter().map(migrate).collect::<Option<_>>()?,
            )
        }
    };
    Some(ProcessEntry {
        pid: old.pid,
        parent: old.parent,
        shown_parent: old.shown_parent,
        group: old.group,
        session: old.session,
        exit_signal: old.exit_signal,
        has_executed: old.has_executed,
        ids: old.ids,
        open_files: old.open_files,
        state,
    })
}

/// `None` if the bytes are damaged, or hold what version 1 could not restore either.
pub(crate) fn migrate(bytes: &[u8]) -> Option<schema::Instance> {
    let (old, []) = postcard::take_from_bytes(bytes).ok()? else { return None };
    let Instance { cpu, clocks, id_count, trees, inodes, files, processes } = old;
    let mut files = files.migrate()?;
    let processes = processes.into_iter().map(|old| migrate_process(old, &mut files.descriptions));
    let (processes, fingerprints) = (processes.collect::<Option<_>>()?, BTreeMap::new());
    Some(schema::Instance { cpu, clocks, id_count, trees, inodes, files, processes, fingerprints })
}
