//! The host's open files. Each is described once, however many fds of however many processes share
//! it, and is built again under the same host numbers.

mod collect;
mod rebuild;

use alloc::collections::{BTreeMap, BTreeSet};

use sedge_pal::file::fcntl::{LockCommand, RecordLock};
use sedge_pal::time::clock::Timespec;
use zerocopy::FromZeros;

pub(crate) use self::collect::Collector;
use super::pipes::Pipe;
use super::sockets::SavedSocket;
use super::terminal::Terminal;
use crate::base::prelude::*;
use crate::base::state::{About, Outcome, quoted};

/// What a process says about one of its host fds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Holding {
    pub number: i32,
    /// The guest's number, unless it is the working directory or the program.
    pub fd: Option<i32>,
    /// It was not opened in any mount.
    pub is_unplaced: bool,
    /// The host's `fdinfo`.
    pub info: String,
}

/// What a host fd of a process stands for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Slot {
    /// Whatever the launcher passes in under this number.
    InheritedFd(i32),
    Description(u32),
    /// A pidfd with these flags. It is opened once its process is there.
    Process(Pid, u32),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lock {
    is_exclusive: bool,
    /// The start and length, or `None` for `flock`.
    range: Option<(i64, i64)>,
}

impl Lock {
    /// The locks of these kinds in a text of `fdinfo`.
    pub fn parse(info: &str, kinds: &[&str]) -> Vec<Self> {
        let parse = |line: &str| {
            let words: Vec<_> = line.strip_prefix("lock:")?.split_ascii_whitespace().collect();
            let [_, kind, _, access, .., start, end] = words[..] else { return None };
            let start: i64 = start.parse().ok()?;
            let range = (start, end.parse().map_or(0, |end: i64| end - start + 1));
            let lock =
                Self { is_exclusive: access == "WRITE", range: (kind != "FLOCK").then_some(range) };
            kinds.contains(&kind).then_some(lock)
        };
        info.lines().filter_map(parse).collect()
    }

    pub fn take(self, fd: &HostFd, command: LockCommand) -> Outcome<()> {
        let (whole, kind) = if self.is_exclusive {
            (libc::LOCK_EX, libc::F_WRLCK)
        } else {
            (libc::LOCK_SH, libc::F_RDLCK)
        };
        let taken = match self.range {
            None => fd.lock_whole((whole | libc::LOCK_NB) as u32),
            Some((start, len)) => fd.lock_record(
                command,
                &mut RecordLock { kind: kind as i16, start, len, ..RecordLock::new_zeroed() },
            ),
        };
        taken.about(format_args!("cannot lock {} again", quoted(&fd.host_name()?)))
    }
}

#[derive(Serialize, Deserialize)]
enum What {
    File {
        object: u32,
        offset: i64,
    },
    Pipe(u32),
    Socket(SavedSocket),
    Counter {
        count: u64,
        is_semaphore: bool,
    },
    Timer {
        clock: i32,
        ticks: i64,
        flags: u32,
        left: i64,
        interval: Timespec,
        end: i64,
    },
    /// Each entry's target, the host number that it was added under, its events and its data.
    Epoll(Vec<(Slot, i32, u32, u64)>),
}

#[derive(Serialize, Deserialize)]
struct Description {
    flags: i32,
    locks: Vec<Lock>,
    what: What,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Table {
    descriptions: Vec<Description>,
    pipes: Vec<Pipe>,
    /// The inherited fds that the guest expects never to block.
    impatient: BTreeSet<i32>,
    pub terminal: Option<Terminal>,
}

impl Table {
    /// The object, flags and offset of each open file.
    pub fn files(&self) -> impl Iterator<Item = (u32, i32, i64)> {
        self.descriptions.iter().filter_map(|description| match description.what {
            What::File { object, offset } => Some((object, description.flags, offset)),
            _ => None,
        })
    }

    /// What a slot is, for people. `object` names an object by its index.
    pub fn summary(&self, slot: Slot, object: impl Fn(u32) -> String) -> String {
        let index = match slot {
            Slot::InheritedFd(number) => return format!("fd {number} of the launcher"),
            Slot::Process(pid, _) => return format!("pidfd of process {pid}"),
            Slot::Description(index) => index as usize,
        };
        match &self.descriptions[index].what {
            What::File { object: index, offset } => {
                format!("{} at offset {offset}", object(*index))
            }
            What::Pipe(pipe) => {
                format!("pipe {pipe}, {} bytes unread", self.pipes[*pipe as usize].unread())
            }
            What::Socket(socket) => socket.summary(),
            What::Counter { count, .. } => format!("eventfd, count {count}"),
            What::Timer { .. } => "timerfd or signalfd".into(),
            What::Epoll(entries) => format!("epoll, {} entries", entries.len()),
        }
    }
}

impl Slot {
    pub fn find<'a>(
        self,
        opened: &'a [HostFd],
        inherited_fds: &'a BTreeMap<i32, HostFd>,
    ) -> Result<&'a HostFd> {
        match self {
            Self::InheritedFd(number) => inherited_fds.get(&number),
            Self::Description(index) => opened.get(index as usize),
            Self::Process(..) => None,
        }
        .ok_or(EBADF)
    }
}
