//! Describes the open files of a stopped instance.

use alloc::collections::BTreeMap;

use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;
use sedge_pal::file::poll::{EpollChange, EpollEvent};
use sedge_pal::guest::Sink;
use sedge_pal::time::clock::{self, Timespec};
use sedge_pal::time::timer::Itimerspec;
use zerocopy::IntoBytes;

use super::{Description, Holding, Lock, Slot, Table, What};
use crate::base::prelude::*;
use crate::base::state::{About, Outcome, quoted, refuse};
use crate::memory::image::PageWriter;
use crate::process::Task;
use crate::snapshot::objects::{Ledger, Object};
use crate::snapshot::pipes::Pipe;
use crate::snapshot::sockets::SavedSocket;
use crate::snapshot::terminal::Terminal;
use crate::snapshot::wire::InheritedFd;
use crate::snapshot::{fd_info, field, number};

/// Fills a [`Table`] from the fds of every process.
pub(crate) struct Collector<'a> {
    task: &'a Task,
    inherited_fds: &'a [InheritedFd],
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
    pub fn new(task: &'a Task, inherited_fds: &'a [InheritedFd]) -> Self {
        let (table, seen, pipes, slots, epolls) = Default::default();
        Self { task, inherited_fds, table, seen, pipes, slots, epolls }
    }

    /// Several inherited fds may be one file, as a terminal is. That may have been opened again by name.
    fn inherited_fd(&self, holding: &Holding, stat: &Stat, flags: i32) -> Option<i32> {
        const TERMINAL_MAJOR: u32 = 136;
        let may_be = holding.is_unplaced || libc::major(stat.special_device) == TERMINAL_MAJOR;
        let usual = i32::from(flags & libc::O_ACCMODE != libc::O_RDONLY);
        let same = self
            .inherited_fds
            .iter()
            .filter(|inherited_fd| inherited_fd.1 == stat.identity() && may_be);
        same.map(|inherited_fd| inherited_fd.0)
            .max_by_key(|&number| (Some(number) == holding.fd, number == usual))
    }

    fn process_behind(&self, pidfd: &HostFd, flags: i32) -> Outcome<Slot> {
        match pal::process::remote::pidfd_target(pidfd)
            .map(|host| self.task.registry().by_host(host))
        {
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
        let slot = if let Some(number) = self.inherited_fd(holding, &stat, flags) {
            if flags & libc::O_NONBLOCK != 0 {
                self.table.impatient.insert(number);
            }
            self.table.terminal =
                self.table.terminal.take().or_else(|| Terminal::save(self.task, number, &fd));
            Slot::InheritedFd(number)
        } else if field(&holding.info, "Pid").is_some() {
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
                (_, Some(b"[eventfd]")) => counter(&fd, info)?,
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
        let inherited_fd = held.iter().copied().find(|slot| matches!(slot, Slot::InheritedFd(_)));
        let target = inherited_fd.or(found.map(|known| Slot::Description(known.1)))?;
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

fn counter(fd: &HostFd, info: &str) -> Result<What> {
    let count = number(info, "eventfd-count", 16)?;
    if let Ok(shown) = number(info, "eventfd-semaphore", 10) {
        return Ok(What::Counter { count, is_semaphore: shown != 0 });
    }
    // Linux before 6.5 does not show the kind. Of a count above 1, a read takes 1 only from a
    // semaphore. All who hold it have halted, so none of this sleeps.
    let add = |value: u64| if value == 0 { Ok(()) } else { fd.write_all(value.as_bytes()) };
    let take = || {
        let mut value = 0_u64;
        while let Err(error) = fd.read(Sink::own(value.as_mut_bytes())) {
            if !error.is_interruption() {
                return Err(error);
            }
            pal::thread::take_attention();
        }
        Ok(value)
    };
    let raised = count.max(2);
    add(raised - count)?;
    let taken = take()?;
    match count.checked_sub(raised - taken) {
        Some(missing) => add(missing)?,
        None => take().map(drop)?,
    }
    Ok(What::Counter { count, is_semaphore: taken == 1 })
}

fn timer(fd: &HostFd) -> Outcome<What> {
    loop {
        // Asking for the schedule brings the count of ticks up to date.
        let Itimerspec { value, interval } = fd.timer_schedule()?;
        let info = fd_info(fd.number())?;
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
