//! The host's open files. Each is described once, however many fds of however many processes share
//! it, and is built again under the same host numbers.

use alloc::collections::{BTreeMap, BTreeSet};

use sedge_pal::clock::{self, Timespec};
use sedge_pal::control::{Control, LockCommand, RecordLock};
use sedge_pal::fd::Stat;
use sedge_pal::poll::{EpollChange, EpollEvent};
use sedge_pal::timer::Schedule;
use zerocopy::{FromZeros, IntoBytes};

use super::objects::{Ledger, Object};
use super::pipes::Pipe;
use super::process::held;
use super::sockets::SavedSocket;
use super::terminal::Terminal;
use super::wire::Inlet;
use super::{About, Outcome, number, quoted, refuse};
use crate::memory::image::PageWriter;
use crate::prelude::*;

/// What a process says about one of its host fds.
#[derive(Serialize, Deserialize)]
pub(super) struct Holding {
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
pub(super) enum Slot {
    /// Whatever the launcher passes in under this number.
    Inlet(i32),
    Description(u32),
    /// A pidfd with these flags. It is opened once its process is there.
    Process(Pid, u32),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Lock {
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
pub(super) struct Table {
    descriptions: Vec<Description>,
    pipes: Vec<Pipe>,
    /// The inlets that the guest expects never to block.
    impatient: BTreeSet<i32>,
    pub terminal: Option<Terminal>,
}

/// Fills a [`Table`] from the fds of every process.
pub(super) struct Collector<'a> {
    task: &'a Task,
    inlets: &'a [Inlet],
    table: Table,
    /// An fd on each description, by its file's device and inode.
    seen: BTreeMap<(u64, u64), Vec<(HostFd, u32)>>,
    pipes: BTreeMap<(u64, u64), u32>,
    /// By host number and inode.
    slots: BTreeMap<(i32, u64), Vec<Slot>>,
    /// Each epoll description with a process that holds it, and its `fdinfo`.
    epolls: Vec<(u32, Pid, String)>,
}

const PIDFD_FLAGS: u32 = libc::PIDFD_NONBLOCK | libc::PIDFD_THREAD;

/// Whether two fds on one file share their offset and flags.
fn are_one(first: &HostFd, second: &HostFd) -> Result<bool> {
    match (first.is_duplicate_of(second), first.status_flags()?) {
        (Err(_), flags)
            if flags & libc::O_PATH as u32 != 0 || flags != second.status_flags()? =>
        {
            Ok(false)
        }
        // An older host cannot be asked, but a change to one shows in the other.
        (Err(_), flags) => {
            first.control(Control::SetStatusFlags, u64::from(flags ^ libc::O_NONBLOCK as u32))?;
            let shown = second.status_flags();
            first.control(Control::SetStatusFlags, flags.into())?;
            Ok(shown? != flags)
        }
        (answer, _) => answer,
    }
}

impl<'a> Collector<'a> {
    pub fn new(task: &'a Task, inlets: &'a [Inlet]) -> Self {
        let (table, seen, pipes, slots, epolls) = Default::default();
        Self { task, inlets, table, seen, pipes, slots, epolls }
    }

    /// Several inlets may be one file, as a terminal is. That may have been opened again by name.
    fn inlet(&self, holding: &Holding, stat: &Stat, flags: i32) -> Option<i32> {
        const TERMINAL_MAJOR: u32 = 136;
        let may_be = holding.is_unplaced || libc::major(stat.special_device) == TERMINAL_MAJOR;
        let usual = i32::from(flags & libc::O_ACCMODE != libc::O_RDONLY);
        let same = self.inlets.iter().filter(|inlet| inlet.1 == stat.identity() && may_be);
        same.map(|inlet| inlet.0)
            .max_by_key(|&number| (Some(number) == holding.fd, number == usual))
    }

    fn process_behind(&self, pidfd: &HostFd, flags: i32) -> Outcome<Slot> {
        match pal::peer::target(pidfd).map(|host| self.task.registry().by_host(host)) {
            Ok(Some(member)) => Ok(Slot::Process(member.pid, flags as u32 & PIDFD_FLAGS)),
            _ => refuse("a pidfd of a thread, or of a process that is gone, cannot be saved"),
        }
    }

    /// `directory` is the working directory of the process.
    pub fn add(
        &mut self,
        (pid, directory): (Pid, &[u8]),
        holding: &Holding,
        fd: HostFd,
        (ledger, pages): (&mut Ledger, &mut PageWriter<'_>),
    ) -> Outcome<Slot> {
        let (stat, flags) = (fd.stat()?, fd.status_flags()? as i32);
        let known = self.seen.get(&stat.identity()).into_iter().flatten();
        let known = known
            .into_iter()
            .find(|(other, _)| are_one(other, &fd) == Ok(true))
            .map(|known| known.1);
        let slot = if let Some(number) = self.inlet(holding, &stat, flags) {
            if flags & libc::O_NONBLOCK != 0 {
                self.table.impatient.insert(number);
            }
            self.table.terminal =
                self.table.terminal.take().or_else(|| Terminal::save(self.task, number, &fd));
            Slot::Inlet(number)
        } else if super::field(&holding.info, "Pid").is_some() {
            self.process_behind(&fd, flags)?
        } else if let Some(index) = known {
            Slot::Description(index)
        } else {
            let (index, info) = (self.table.descriptions.len() as u32, &holding.info[..]);
            if !Lock::parse(info, &["LEASE"]).is_empty() {
                return refuse("a file with a lease cannot be saved");
            }
            let name = fd.host_name()?;
            let what = match (stat.file_type(), name.strip_prefix(b"anon_inode:")) {
                (_, Some(b"[eventpoll]")) => {
                    self.epolls.push((index, pid, info.into()));
                    What::Epoll(Vec::new())
                }
                (_, Some(b"[eventfd]")) => What::Counter {
                    count: number(info, "eventfd-count", 16)?,
                    is_semaphore: number(info, "eventfd-semaphore", 10)
                        .about("this host does not show an eventfd's kind")?
                        != 0,
                },
                (_, Some(b"[timerfd]")) => timer(&fd)?,
                (_, Some(b"inotify")) => return refuse("an inotify instance cannot be saved"),
                (_, Some(b"[perf_event]")) => return refuse("a perf event cannot be saved"),
                (_, Some(kind)) => {
                    return refuse(format_args!(
                        "an fd of the kind {} cannot be saved",
                        quoted(kind)
                    ));
                }
                (libc::S_IFSOCK, _) if flags & libc::O_PATH == 0 => {
                    What::Socket(SavedSocket::save(self.task, &fd, info, directory)?)
                }
                (libc::S_IFIFO, _) if flags & libc::O_PATH == 0 => {
                    if !self.pipes.contains_key(&stat.identity()) {
                        let is_named = name.starts_with(b"/") && stat.links > 0;
                        let fifo =
                            is_named.then(|| ledger.of_fd(self.task, &fd, pages)).transpose()?;
                        self.pipes.insert(stat.identity(), self.table.pipes.len() as u32);
                        self.table.pipes.push(Pipe::save(&fd, fifo)?);
                    }
                    let pipe = self.pipes[&stat.identity()];
                    self.table.pipes[pipe as usize].has_packets |= flags & libc::O_DIRECT != 0;
                    What::Pipe(pipe)
                }
                _ => {
                    let object = ledger.of_fd(self.task, &fd, pages)?;
                    let offset = number(info, "pos", 10)? as i64;
                    check_reopening(&ledger.objects[object as usize], &fd, flags, offset)
                        .about(ledger.objects[object as usize].name(self.task))?;
                    What::File { object, offset }
                }
            };
            self.table.descriptions.push(Description {
                flags: flags & !libc::O_ASYNC,
                locks: Lock::parse(info, &["FLOCK", "OFDLCK"]),
                what,
            });
            self.seen.entry(stat.identity()).or_default().push((fd, index));
            Slot::Description(index)
        };
        self.slots.entry((holding.number, stat.inode)).or_default().push(slot);
        Ok(slot)
    }

    /// Ties epoll entries to their targets, and sockets to their peers.
    pub fn finish(mut self) -> Outcome<Table> {
        let mut by_inode = BTreeMap::<u64, Vec<_>>::new();
        for (identity, known) in &self.seen {
            by_inode.entry(identity.1).or_default().extend(known);
        }
        for (index, pid, info) in &self.epolls {
            let epoll = by_inode.values().flatten().find(|known| known.1 == *index).ok_or(EIO)?;
            let lines = info.lines().filter(|line| line.starts_with("tfd:"));
            let entry = |line| self.epoll_entry(&epoll.0, &by_inode, line);
            let Some(entries) = lines.map(entry).collect() else {
                return refuse(format_args!(
                    "process {pid} has an epoll entry for a pidfd, or for a file that no fd leads to"
                ));
            };
            self.table.descriptions[*index as usize].what = What::Epoll(entries);
        }
        let mut ends = BTreeMap::<_, Vec<u32>>::new();
        for (fd, index) in self.seen.values().flatten() {
            if let What::Socket(socket) = &self.table.descriptions[*index as usize].what
                && let Some(names) = socket.names(fd)?
            {
                ends.entry(names).or_default().push(*index);
            }
        }
        for ((own, peer), indexes) in &ends {
            // A peer that no process holds has been closed, or is outside the instance.
            let Some(peers) = ends.get(&(peer.clone(), own.clone())) else { continue };
            let ([index], [peer]) = (&indexes[..], &peers[..]) else {
                return refuse("several connections of Unix sockets have the same two names");
            };
            if let What::Socket(socket) = &mut self.table.descriptions[*index as usize].what {
                socket.set_peer(*peer);
            }
        }
        Ok(self.table)
    }

    fn epoll_entry(
        &self,
        epoll: &HostFd,
        by_inode: &BTreeMap<u64, Vec<&(HostFd, u32)>>,
        line: &str,
    ) -> Option<(Slot, i32, u32, u64)> {
        let value = |key, radix| {
            let word = line.split_once(key)?.1.split_ascii_whitespace().next()?;
            u64::from_str_radix(word, radix).ok()
        };
        let (number, inode) = (value("tfd:", 10)? as i32, value("ino:", 16)?);
        let held = self.slots.get(&(number, inode)).map_or(&[][..], Vec::as_slice);
        // An entry outlives its fd, and both ends of a pipe and all eventfds have one inode.
        let is_listed = |target: &HostFd| {
            let event = EpollEvent { events: 0, data: 0 };
            let change =
                |operation| EpollChange { epoll, operation, target, event }.apply_as(number);
            change(libc::EPOLL_CTL_ADD).and_then(|()| change(libc::EPOLL_CTL_DEL)) == Err(EEXIST)
        };
        let found = match by_inode.get(&inode).map_or(&[][..], Vec::as_slice) {
            [only] => Some(only),
            alike => {
                let is_likely =
                    |known: &&&(HostFd, u32)| held.contains(&Slot::Description(known.1));
                alike.iter().filter(is_likely).chain(alike).find(|known| is_listed(&known.0))
            }
        };
        let inlet = held.iter().copied().find(|slot| matches!(slot, Slot::Inlet(_)));
        let target = inlet.or(found.map(|known| Slot::Description(known.1)))?;
        Some((target, number, value("events:", 16)? as u32, value("data:", 16)?))
    }
}

/// Refuses now what a restore would fail on, or get wrong.
fn check_reopening(object: &Object, fd: &HostFd, flags: i32, offset: i64) -> Outcome<()> {
    const END_OF_LISTING: i64 = i32::MAX as i64;
    let rights = match flags & libc::O_ACCMODE {
        libc::O_RDONLY => libc::R_OK,
        libc::O_WRONLY => libc::W_OK,
        _ => libc::R_OK | libc::W_OK,
    };
    match object {
        _ if flags & libc::O_PATH != 0 => Ok(()),
        Object::OnHost { .. } => {
            fd.check_access(rights as u32).about("it could not be opened again")
        }
        Object::InMemory { .. }
            if fd.stat()?.file_type() == libc::S_IFDIR && (1..END_OF_LISTING).contains(&offset) =>
        {
            refuse("a directory of a tmpfs that is half read cannot be saved")
        }
        _ => Ok(()),
    }
}

fn timer(fd: &HostFd) -> Outcome<What> {
    loop {
        // Asking for the schedule brings the count of ticks up to date.
        let Schedule { value, interval } = fd.timer_schedule()?;
        let info = super::fd_info(fd.number())?;
        let (clock, ticks) =
            (number(&info, "clockid", 10)? as i32, number(&info, "ticks", 10)? as i64);
        let (left, again) = (value.as_nanoseconds(), fd.timer_schedule()?.value);
        let is_steady = again <= value && (again == Timespec::ZERO) == (left == 0);
        if is_steady || (1..1_000_000).contains(&interval.as_nanoseconds()) {
            let (flags, end) = (
                number(&info, "settime flags", 8)? as u32,
                clock::now(clock)?.as_nanoseconds().saturating_add(left),
            );
            return Ok(What::Timer { clock, ticks, flags, left, interval, end });
        }
    }
}

impl Table {
    /// Opens every description, in order. The clocks have their offsets, and the host fds below
    /// `ceiling` are free to be overwritten.
    pub fn restore(
        &self,
        task: &Task,
        objects: &[HostFd],
        inlets: &BTreeMap<i32, HostFd>,
        ceiling: i32,
    ) -> Outcome<Vec<HostFd>> {
        for inlet in self.impatient.iter().filter_map(|number| inlets.get(number)) {
            // A terminal's flags are also those of the shell that it comes from.
            if inlet.stat()?.file_type() != libc::S_IFCHR {
                let flags = inlet.status_flags()? | libc::O_NONBLOCK as u32;
                inlet.control(Control::SetStatusFlags, flags.into())?;
            }
        }
        let pipes = self.pipes.iter().map(|pipe| pipe.restore(objects));
        let mut pipes = pipes.collect::<Result<Vec<_>>>().about("a pipe")?;
        let (mut opened, mut peers) = (Vec::new(), BTreeMap::new());
        for (index, Description { flags, locks, what }) in (0..).zip(&self.descriptions) {
            let fd = match what {
                What::File { object, offset } => {
                    let object = objects.get(*object as usize).ok_or(EIO)?;
                    let fd = object.reopen_own(flags & !(libc::O_NOFOLLOW | libc::O_TMPFILE));
                    let fd = fd.about(quoted(&object.host_name()?))?;
                    if *offset != 0 {
                        // ext4 cannot rewind a directory whose first read was at its end.
                        let _ = fd.entry_names();
                        fd.seek(*offset, libc::SEEK_SET as u32)?;
                    }
                    fd
                }
                What::Pipe(pipe) => {
                    pipes.get_mut(*pipe as usize).ok_or(EIO)?.open(flags & libc::O_ACCMODE)?
                }
                What::Socket(_) if peers.contains_key(&index) => peers.remove(&index).ok_or(EIO)?,
                What::Socket(socket) => {
                    let peer = socket.peer().and_then(|peer| {
                        match &self.descriptions.get(peer as usize)?.what {
                            What::Socket(peer) => Some(peer),
                            _ => None,
                        }
                    });
                    let (fd, other) = socket.restore(task, peer)?;
                    peers.extend(socket.peer().zip(other));
                    fd
                }
                What::Counter { count, is_semaphore } => {
                    let fd = pal::poll::new_counter(
                        0,
                        if *is_semaphore { libc::EFD_SEMAPHORE as u32 } else { 0 },
                    )?;
                    fd.write_all(count.as_bytes()).map(|()| fd)?
                }
                &What::Timer { clock, ticks, flags, left, interval, end } => {
                    let is_dated = flags & libc::TFD_TIMER_ABSTIME as u32 != 0;
                    let next = if is_dated || clock::offset(clock) != 0 {
                        end
                    } else {
                        clock::now(clock)?.as_nanoseconds().saturating_add(left)
                    };
                    // Ticks that have not been read come from a first expiry in the past.
                    let first = match (left, ticks) {
                        (0, 0) => 0,
                        (0, _) => 1,
                        _ => next
                            .saturating_sub(ticks.saturating_mul(interval.as_nanoseconds()))
                            .max(1),
                    };
                    let fd = pal::timer::timer_file(clock, false)?;
                    let value = clock::to_host(clock, Timespec::from_nanoseconds(first));
                    fd.set_timer_schedule(
                        flags | libc::TFD_TIMER_ABSTIME as u32,
                        &Schedule { value, interval },
                    )?;
                    fd
                }
                What::Epoll(_) => pal::poll::new_epoll()?,
            };
            if !matches!(what, What::File { .. }) {
                fd.control(Control::SetStatusFlags, *flags as u64)?;
            }
            locks.iter().try_for_each(|lock| lock.take(&fd, LockCommand::SetOpenFile))?;
            opened.push(fd);
        }
        for (epoll, description) in opened.iter().zip(&self.descriptions) {
            let What::Epoll(entries) = &description.what else { continue };
            let add = |&(slot, number, events, data): &(Slot, i32, u32, u64)| {
                let (target, event) = (slot.find(&opened, inlets)?, EpollEvent { events, data });
                let change = EpollChange { epoll, operation: libc::EPOLL_CTL_ADD, target, event };
                let added = match number < ceiling {
                    true => target
                        .copy_to(number)
                        .and_then(|()| EpollChange { target: &held(number), ..change }.apply()),
                    false => change.apply_as(number),
                };
                match added {
                    // The new standard input may be a file, which epoll does not take.
                    Err(EPERM) if matches!(slot, Slot::Inlet(_)) => Ok(()),
                    added => added.about("an epoll entry"),
                }
            };
            // A one-shot entry that has fired lacks even this event, which adding gives to all.
            let is_spent = |entry: &&(_, _, u32, _)| entry.2 & libc::EPOLLHUP as u32 == 0;
            entries.iter().filter(is_spent).try_for_each(add)?;
            for _ in entries.iter().filter(is_spent) {
                epoll.discard_event()?;
            }
            entries.iter().filter(|entry| !is_spent(entry)).try_for_each(add)?;
        }
        Ok(opened)
    }

    /// What a slot is, for people. `object` names an object by its index.
    pub fn summary(&self, slot: Slot, object: impl Fn(u32) -> String) -> String {
        let index = match slot {
            Slot::Inlet(number) => return format!("fd {number} of the launcher"),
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
        inlets: &'a BTreeMap<i32, HostFd>,
    ) -> Result<&'a HostFd> {
        match self {
            Self::Inlet(number) => inlets.get(&number),
            Self::Description(index) => opened.get(index as usize),
            Self::Process(..) => None,
        }
        .ok_or(EBADF)
    }
}
