//! The instance's processes and threads, in memory that all of them share.
//!
//! There is no lock. Each change is one atomic store, so a process that is killed halfway leaves at
//! worst an entry that nobody uses, which is taken back when the table fills up. A guest can write
//! anything here, so every index that is read from it is checked.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use sedge_pal::AtomicHostPid;
use zerocopy::FromBytes;

use crate::prelude::*;

/// A guest's process, thread, group or session id.
pub(crate) type Pid = i32;

/// The parent of orphans.
pub(crate) const INIT: Pid = 1;
/// One more than the highest id, as in `/proc/sys/kernel/pid_max`.
pub(crate) const PID_MAX: Pid = 32768;
/// Where ids start again after `PID_MAX`, as on Linux.
const FIRST_REUSED: Pid = 300;
const MAX_PROCESSES: usize = 8192;
/// The ids in a record that no process has.
const FREE: (Pid, HostPid) = (0, HostPid::NONE);
/// Stands for the host id of a thread that has yet to start.
const NOT_STARTED: HostPid = HostPid::from_raw(-1);

#[derive(FromBytes)]
#[repr(C)]
pub struct Registry {
    /// How many ids have been tried.
    counter: AtomicU64,
    /// Forks wait until this time on the monotonic clock, or until it is cleared.
    forks_held_until: AtomicI64,
    /// No record at or above this index has been used.
    records_used: AtomicU32,
    /// The host process that adopts the instance's orphans.
    reaper: AtomicHostPid,
    /// The first process's id, and the host's for the group that the instance was started in.
    pub(crate) first_group: IdPair,
    /// What guests see of the reaper, unless the first process is [`INIT`]. It is no member.
    pub(crate) init: Record,
    /// Futexes on which IPC objects announce their changes.
    pub(crate) ipc_futexes: [AtomicU32; 256],
    /// Processes that were reaped lately, by their host ids. Their sockets and messages outlive them.
    departed: [IdPair; 4096],
    records: [Record; MAX_PROCESSES],
    ids: [AtomicU64; PID_MAX as usize],
}

sedge_pal::shareable!(Registry {
    counter,
    forks_held_until,
    records_used,
    reaper,
    first_group,
    init,
    ipc_futexes,
    departed,
    records,
    ids
});
sedge_pal::shareable!(IdPair { 0 });
sedge_pal::shareable!(Record {
    ids,
    group,
    session,
    parent,
    has_executed,
    uids,
    gids,
    capabilities,
    is_undumpable,
    open_files,
    exhibit
});

/// A process, group or session, by the guest's id and the host's.
#[derive(FromBytes)]
#[repr(transparent)]
pub(crate) struct IdPair(AtomicU64);

fn pack(guest: Pid, host: HostPid) -> u64 {
    u64::from(guest as u32) << 32 | u64::from(host.raw() as u32)
}

impl IdPair {
    #[inline]
    pub fn get(&self) -> (Pid, HostPid) {
        let both = self.0.load(Acquire);
        ((both >> 32) as Pid, HostPid::from_raw(both as i32))
    }

    pub fn set(&self, (guest, host): (Pid, HostPid)) {
        self.0.store(pack(guest, host), Release);
    }

    fn replace(&self, old: (Pid, HostPid), new: (Pid, HostPid)) -> bool {
        self.0.compare_exchange(pack(old.0, old.1), pack(new.0, new.1), SeqCst, Relaxed).is_ok()
    }
}

/// What other processes need to know about a process, from its fork until it is reaped.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Record {
    /// Zero if the record is free. The host's id is zero until the fork has happened.
    ids: IdPair,
    pub group: IdPair,
    pub session: IdPair,
    pub parent: IdPair,
    /// Not zero once it has executed a program.
    pub has_executed: AtomicU32,
    /// Real, effective and saved.
    pub uids: [AtomicU32; 3],
    pub gids: [AtomicU32; 3],
    /// Effective, permitted and inheritable.
    pub capabilities: [AtomicU64; 3],
    pub is_undumpable: AtomicU32,
    /// The soft and hard `RLIMIT_NOFILE`.
    pub open_files: [AtomicU64; 2],
    /// The address of its [`crate::process::exhibit::Exhibit`], in its own memory.
    pub exhibit: AtomicU64,
}

/// A process of the instance, as it was when it was looked up.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub pid: Pid,
    pub host: HostPid,
    pub index: usize,
    pub record: &'static Record,
}

impl Member {
    /// Whether it is pid 1 and runs no guest. Like a kernel thread, it has no memory and no files.
    pub fn is_reaper(&self) -> bool {
        self.index == MAX_PROCESSES
    }
}

/// Who has an id. It is void once the record holds another process, so nobody need clear it.
struct Holder {
    /// Zero for a process's first thread, whose host id is the process's.
    host_tid: HostPid,
    index: usize,
    pid: Pid,
}

impl Holder {
    fn pack(&self) -> u64 {
        pack(self.pid << 16 | self.index as i32, self.host_tid)
    }

    fn unpack(word: u64) -> Self {
        Self {
            host_tid: HostPid::from_raw(word as i32),
            index: usize::from((word >> 32) as u16),
            pid: (word >> 48) as Pid,
        }
    }
}

/// The id to try at this count.
fn nth_id(count: u64) -> Pid {
    let reused = |count| FIRST_REUSED + (count % (PID_MAX - FIRST_REUSED) as u64) as Pid;
    count.checked_sub(PID_MAX as u64).map_or(count as Pid, reused)
}

impl Registry {
    /// The size of the file that holds one. A file of zeros is an empty registry.
    pub const SIZE: usize = size_of::<Self>();

    /// Enters the first process. It leads a group in pid 1's session, and both are the host's
    /// `group` and `session`, which the instance was started in.
    pub(crate) fn add_first_process(
        &'static self,
        as_pid_1: bool,
        reaper: HostPid,
        (group, session): (HostPid, HostPid),
    ) -> Result<Member> {
        self.reaper.store(reaper, Relaxed);
        if !as_pid_1 {
            self.set_id_count(INIT as u64);
            self.init.ids.set((INIT, reaper));
            self.init.group.set((INIT, reaper));
            self.init.session.set((INIT, session));
            self.init.has_executed.store(1, Relaxed);
        }
        let first = self.add_process(None)?;
        self.first_group.set((first.pid, group));
        first.record.parent.set((if as_pid_1 { 0 } else { INIT }, reaper));
        first.record.group.set((first.pid, group));
        first.record.session.set((INIT, session));
        Ok(first)
    }

    pub(crate) fn reaper(&self) -> HostPid {
        self.reaper.load(Relaxed)
    }

    /// Pid 1, unless that is the first process.
    pub(crate) fn shown_reaper(&'static self) -> Option<Member> {
        let (pid, host) = self.init.ids.get();
        (pid == INIT).then_some(Member { pid, host, index: MAX_PROCESSES, record: &self.init })
    }

    /// Has the host process `deputy` count as the process `host`, where it shows as a socket's peer.
    pub fn add_deputy(&'static self, deputy: HostPid, host: HostPid) {
        self.departed[deputy.raw() as usize % self.departed.len()]
            .set((self.guest_pid(host), deputy));
    }

    /// Forgets the process that the caller has reaped.
    pub fn reaped(&'static self, host: HostPid) {
        if let Some(member) = self.by_host(host) {
            self.remove(&member);
        }
    }

    /// The guest and host id of every process.
    pub fn process_ids(&'static self) -> impl Iterator<Item = (Pid, HostPid)> {
        self.members().map(|member| (member.pid, member.host))
    }

    /// The id that a host process had until it was reaped, or 0 if that is not known.
    pub(crate) fn departed_pid(&self, host: HostPid) -> Pid {
        let (pid, was) = self.departed[host.raw() as usize % self.departed.len()].get();
        if was == host { pid } else { 0 }
    }

    pub(crate) fn remove(&self, member: &Member) {
        if member.host.is_some() {
            self.departed[member.host.raw() as usize % self.departed.len()]
                .set((member.pid, member.host));
        }
        member.record.ids.replace((member.pid, member.host), FREE);
    }

    pub(crate) fn member_at(&'static self, index: usize) -> Option<Member> {
        let record = self.records.get(index)?;
        let (pid, host) = record.ids.get();
        (pid > 0 && host.raw() >= 0).then_some(Member { pid, host, index, record })
    }

    /// Every process that exists on the host, zombies included.
    pub(crate) fn members(&'static self) -> impl Iterator<Item = Member> {
        let used = (self.records_used.load(Acquire) as usize).min(MAX_PROCESSES);
        (0..used).filter_map(|index| self.member_at(index)).filter(|member| member.host.is_some())
    }

    pub(crate) fn by_host(&'static self, host: HostPid) -> Option<Member> {
        self.members().find(|member| member.host == host)
    }

    /// The guest's id for a host process, or 0 for one outside the instance.
    pub(crate) fn guest_pid(&'static self, host: HostPid) -> Pid {
        self.by_host(host).map_or(0, |member| member.pid)
    }

    fn holder(&'static self, word: u64) -> Option<(Member, HostPid)> {
        let holder = Holder::unpack(word);
        let member = self.member_at(holder.index).filter(|member| member.pid == holder.pid)?;
        Some((member, if holder.host_tid == HostPid::NONE { member.host } else { holder.host_tid }))
    }

    /// The process that a thread belongs to, and the thread's host id.
    pub(crate) fn thread(&'static self, tid: Pid) -> Result<(Member, HostPid)> {
        let word = self.ids.get(tid as usize).ok_or(ESRCH)?.load(Acquire);
        let reaper = || self.shown_reaper().filter(|_| tid == INIT).map(|init| (init, init.host));
        let found = self.holder(word).or_else(reaper);
        found.filter(|(member, host_tid)| member.host.is_some() && host_tid.is_some()).ok_or(ESRCH)
    }

    /// The process with this id, or the one that has a thread with this id.
    pub(crate) fn process(&'static self, pid: Pid) -> Result<Member> {
        self.thread(pid).map(|(member, _)| member)
    }

    /// The ids of a process's threads.
    pub(crate) fn threads(&'static self, pid: Pid) -> impl Iterator<Item = Pid> {
        let highest = self.counter.load(Relaxed).min(PID_MAX as u64 - 1) as Pid;
        (1..=highest).filter(move |&tid| self.process(tid).is_ok_and(|member| member.pid == pid))
    }

    /// The id that was handed out last.
    pub(crate) fn last_id(&self) -> Pid {
        nth_id(self.counter.load(Relaxed))
    }

    /// The processes of a group.
    pub(crate) fn group(&'static self, group: Pid) -> impl Iterator<Item = Member> {
        self.members().filter(move |member| member.record.group.get().0 == group)
    }

    /// Runs `send` while no fork is under way, so that a signal to many processes misses no child.
    /// Every wait here and in [`Self::are_forks_held`] is bounded, since either side may be killed.
    pub(crate) fn without_forks<T>(&'static self, send: impl FnOnce() -> T) -> T {
        const PATIENCE_NANOSECONDS: i64 = 500_000_000;
        let start = pal::time::clock::monotonic();
        let until = start + 2 * PATIENCE_NANOSECONDS;
        self.forks_held_until.store(until, SeqCst);
        let is_being_forked = |member: Member| {
            member.host == HostPid::NONE
                && !pal::process::remote::has_ended(member.record.parent.get().1)
        };
        for index in 0..(self.records_used.load(SeqCst) as usize).min(MAX_PROCESSES) {
            while self.member_at(index).is_some_and(is_being_forked)
                && pal::time::clock::monotonic() < start + PATIENCE_NANOSECONDS
            {
                pal::thread::yield_now();
            }
        }
        let result = send();
        let _ = self.forks_held_until.compare_exchange(until, 0, SeqCst, Relaxed);
        result
    }

    /// A fork asks this after it has made the child's record, and gives up if so.
    pub(crate) fn are_forks_held(&self) -> bool {
        core::sync::atomic::fence(SeqCst);
        let until = self.forks_held_until.load(SeqCst);
        until != 0 && pal::time::clock::monotonic() < until
    }

    /// Takes the next free id for `holder`, which is given the id to describe itself.
    fn allocate(&'static self, holder: impl Fn(Pid) -> Holder) -> Result<Pid> {
        for _ in 0..PID_MAX {
            let count = self.counter.fetch_add(1, Relaxed).saturating_add(1);
            let id = nth_id(count);
            let names_a_group = |member: Member| {
                member.record.group.get().0 == id || member.record.session.get().0 == id
            };
            let entry = &self.ids[id as usize];
            let old = entry.load(Acquire);
            if self.holder(old).is_none()
                && !(count >= PID_MAX as u64 && self.members().any(names_a_group))
                && entry.compare_exchange(old, holder(id).pack(), SeqCst, Relaxed).is_ok()
            {
                return Ok(id);
            }
        }
        Err(EAGAIN)
    }

    /// Makes room for a process that is about to be forked. It is invisible until [`Self::started`].
    pub(crate) fn add_process(&'static self, limit: Option<u32>) -> Result<Member> {
        const CLAIMED: (Pid, HostPid) = (-1, HostPid::NONE);
        let limit = limit.map_or(MAX_PROCESSES, |limit| MAX_PROCESSES.min(limit as usize));
        let claim = || {
            let is_claimed =
                |record: &Record| record.ids.get() == FREE && record.ids.replace(FREE, CLAIMED);
            self.records[..limit].iter().position(is_claimed)
        };
        let index = claim().or_else(|| self.remove_vanished().then(claim)?).ok_or(EAGAIN)?;
        self.records_used.fetch_max(index as u32 + 1, SeqCst);
        let record = &self.records[index];
        let pid = self.allocate(|pid| Holder { host_tid: HostPid::NONE, index, pid });
        record.ids.set((pid.unwrap_or(0), HostPid::NONE));
        Ok(Member { pid: pid?, host: HostPid::NONE, index, record })
    }

    /// Removes the processes whose reaper was killed before it could say so.
    fn remove_vanished(&'static self) -> bool {
        let vanished =
            self.members().filter(|member| pal::process::group_of(member.host) == Err(ESRCH));
        vanished.inspect(|member| self.remove(member)).count() > 0
    }

    /// Both the parent and the child say this, since either may run first.
    pub(crate) fn started(&self, member: &Member, host: HostPid) -> Member {
        member.record.ids.replace((member.pid, HostPid::NONE), (member.pid, host));
        Member { host, ..*member }
    }

    /// Gives a thread of `process` an id. It is invisible until [`Self::thread_started`].
    pub(crate) fn add_thread(&'static self, process: &Member) -> Result<Pid> {
        self.allocate(|_| Holder { host_tid: NOT_STARTED, index: process.index, pid: process.pid })
    }

    /// Both the thread and its creator say this, since either may run first.
    pub(crate) fn thread_started(&self, process: &Member, tid: Pid, host_tid: HostPid) {
        let holder = |host_tid| Holder { host_tid, index: process.index, pid: process.pid }.pack();
        let _ = self.ids[tid as usize].compare_exchange(
            holder(NOT_STARTED),
            holder(host_tid),
            SeqCst,
            Relaxed,
        );
    }

    pub(crate) fn remove_thread(&self, tid: Pid) {
        self.ids[tid as usize].store(0, Release);
    }

    pub(crate) fn id_count(&self) -> u64 {
        self.counter.load(Relaxed)
    }

    /// The next id to be tried is the one after this count.
    pub(crate) fn set_id_count(&self, count: u64) {
        self.counter.store(count, Relaxed);
    }
}
