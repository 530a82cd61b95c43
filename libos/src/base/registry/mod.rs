//! The instance's processes and threads, in memory that all of them share.
//!
//! There is no lock. Each change is one atomic store, so a process that is killed halfway leaves at
//! worst an entry that nobody uses, which is taken back when the table fills up. A guest can write
//! anything here, so every index that is read from it is checked.

mod annex;
mod board;
mod programs;
mod record;
mod tracees;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use sedge_pal::AtomicHostPid;
use zerocopy::FromBytes;

use self::annex::{Annex, Roles};
pub(crate) use self::annex::{Role, Table};
pub use self::board::Board;
pub(crate) use self::record::{GuestLimit, Member, Record};
use self::record::{IdPair, MAX_PROCESSES, pack};
use self::tracees::Answer;
pub(crate) use self::tracees::{Job, Tracee, TraceeFlags, TraceeState, Tracer};
use super::ownership::Ownership;
use super::prelude::*;

/// The parent of orphans.
const INIT: Pid = 1;
/// One more than the highest id, as in `/proc/sys/kernel/pid_max`.
pub(crate) const PID_MAX: Pid = 32768;
/// Where ids start again after `PID_MAX`, as on Linux.
const FIRST_REUSED: Pid = 300;
/// How many processes are remembered after they have been reaped.
const DEPARTED: usize = 4096;
/// The ids in a record that no process has.
const FREE: (Pid, HostPid) = (0, HostPid::NONE);
/// Stands for the host id of a thread that has yet to start.
const NOT_STARTED: HostPid = HostPid::from_raw(-1);

#[derive(FromBytes)]
#[repr(C)]
pub struct Registry {
    pub board: Board,
    /// How many ids have been tried.
    counter: AtomicU64,
    /// Forks wait until this time on the monotonic clock, or until it is cleared.
    forks_held_until: AtomicI64,
    /// A bit for each mount, by its index modulo 64, from which a writable program has been run.
    mounts_with_programs: AtomicU64,
    /// How many programs have been given a dynamic loader, up to a few, and where those make syscalls.
    pub(crate) loads: AtomicU64,
    pub(crate) loader_sites: [AtomicU64; 48],
    /// The highest that the host's `RLIMIT_STACK` has been in any process with an `RLIMIT_AS`.
    pub(crate) highest_stack_limit: AtomicU64,
    /// No record at or above this index has been used.
    records_used: AtomicU32,
    /// Not zero once a thread has had another user or group than the instance's first.
    has_other_ids: AtomicU32,
    /// Not zero once a guest may have set the host name or the domain name.
    pub(crate) is_renamed: AtomicU32,
    /// Not zero once a file that Sedge makes up has been watched.
    pub(crate) has_watches: AtomicU32,
    /// The same for a POSIX message queue that has been polled.
    pub(crate) has_polled_queues: AtomicU32,
    /// The same for an fd that has been passed with a note.
    pub(crate) has_passing_notes: AtomicU32,
    /// The same for a socket that has come in and that another user of the host owns.
    pub(crate) has_foreign_sockets: AtomicU32,
    /// The same for one that has been passed in an envelope.
    pub(crate) has_envelopes: AtomicU32,
    /// Not zero once a thread has been traced, or a process has shared a table with another.
    has_traced: AtomicU32,
    has_shared: AtomicU32,
    /// The host process that adopts the instance's orphans.
    reaper: AtomicHostPid,
    /// The first process's id, and the host's for the group that the instance was started in.
    pub(crate) first_group: IdPair,
    pub(crate) ownership: Ownership,
    /// What guests see of the reaper, unless the first process is [`INIT`]. It is no member.
    pub(crate) init: Record,
    /// Futexes on which IPC objects take turns, and announce their changes.
    pub(crate) ipc_futexes: [AtomicU32; 256],
    /// Which of the guest's mounts some of the host's are, by their ids; see `vfs/likely_origin.rs`.
    pub(crate) host_mounts: [AtomicU64; 512],
    /// How often encrypted files have been written, by a digest of their identity.
    pub(crate) encrypted_changes: [AtomicU64; 256],
    /// How often their journals have all been closed.
    pub(crate) encrypted_rounds: AtomicU64,
    /// How many waits of `FUTEX_WAIT_REQUEUE_PI` have begun and ended, by a digest of their word.
    pub(crate) requeue_waits: [[AtomicU32; 2]; 128],
    /// Processes that were reaped lately, by their host ids. Their sockets and messages outlive them.
    departed: [IdPair; DEPARTED],
    records: [Record; MAX_PROCESSES],
    ids: [AtomicU64; PID_MAX as usize],
    /// Where each thread but a first one has its `ThreadInfo`, in the memory of its process.
    thread_infos: [AtomicU64; PID_MAX as usize],
    /// Those of the processes in `departed`, by the guest's ids.
    departed_roles: [Roles; DEPARTED],
    /// One for each record, and one for `init`.
    annexes: [Annex; MAX_PROCESSES + 1],
    /// A bit for each entry of `tracees` that is in use. These three go by the thread's id.
    traced: [AtomicU64; PID_MAX as usize / 64],
    tracees: [Tracee; PID_MAX as usize],
    answers: [Answer; PID_MAX as usize],
}

sedge_pal::shareable!(Registry {
    board,
    counter,
    forks_held_until,
    mounts_with_programs,
    loads,
    loader_sites,
    highest_stack_limit,
    records_used,
    has_other_ids,
    is_renamed,
    has_watches,
    has_polled_queues,
    has_passing_notes,
    has_foreign_sockets,
    has_envelopes,
    has_traced,
    has_shared,
    reaper,
    first_group,
    ownership,
    init,
    ipc_futexes,
    host_mounts,
    encrypted_changes,
    encrypted_rounds,
    requeue_waits,
    departed,
    records,
    ids,
    thread_infos,
    departed_roles,
    annexes,
    traced,
    tracees,
    answers
});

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
        let first = self.add_process(pal::process::host_pid(), None)?;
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

    /// No record at or above this index has a process. One more may be being claimed.
    fn used(&self) -> usize {
        (self.records_used.load(SeqCst) as usize + 1).min(MAX_PROCESSES)
    }

    /// Every process that exists on the host, zombies included.
    pub(crate) fn members(&'static self) -> impl Iterator<Item = Member> {
        self.born_and_unborn().filter(|member| member.host.is_some())
    }

    /// Also those that are being forked.
    pub(crate) fn born_and_unborn(&'static self) -> impl Iterator<Item = Member> {
        (0..self.used()).filter_map(|index| self.member_at(index))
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
            member.record.creator().is_some_and(|it| !pal::process::remote::has_ended(it))
        };
        for index in 0..self.used() {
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
                && self.tracee(id).is_none()
                && !(count >= PID_MAX as u64 && self.members().any(names_a_group))
                && entry.compare_exchange(old, holder(id).pack(), SeqCst, Relaxed).is_ok()
            {
                return Ok(id);
            }
        }
        Err(EAGAIN)
    }

    pub(crate) fn member_at(&'static self, index: usize) -> Option<Member> {
        let record = self.records.get(index)?;
        let (pid, host) = record.ids.get();
        let host = if host.raw() < 0 { HostPid::NONE } else { host };
        (pid > 0).then_some(Member { pid, host, index, record })
    }

    /// Makes room for a process that `creator` is about to fork. It is invisible until
    /// [`Self::started`].
    pub(crate) fn add_process(
        &'static self,
        creator: HostPid,
        limit: Option<u32>,
    ) -> Result<Member> {
        let unborn = HostPid::from_raw(-creator.raw());
        let limit = limit.map_or(MAX_PROCESSES, |limit| MAX_PROCESSES.min(limit as usize));
        let claim = || {
            let is_claimed = |record: &Record| {
                record.ids.get() == FREE && record.ids.replace(FREE, (-1, unborn))
            };
            self.records[..limit].iter().position(is_claimed)
        };
        let index = claim().or_else(|| self.remove_vanished().then(claim)?);
        let index = index.ok_or_else(|| self.refuse_process())?;
        self.records_used.fetch_max(index as u32 + 1, SeqCst);
        let record = &self.records[index];
        record.other_threads.store(0, Relaxed);
        record.fatal_status.store(0, Relaxed);
        record.trapped_at.iter().for_each(|[place, _]| place.store(0, Relaxed));
        record.has_unlike_threads.store(0, Relaxed);
        self.clear_annex(index);
        let pid = self.allocate(|pid| Holder { host_tid: HostPid::NONE, index, pid });
        record.ids.set(pid.map_or(FREE, |pid| (pid, unborn)));
        Ok(Member { pid: pid?, host: HostPid::NONE, index, record })
    }

    #[cold]
    pub(crate) fn refuse_process(&self) -> Errno {
        self.board.note_refused_process();
        EAGAIN.because("the instance has as many processes and threads as it may")
    }

    /// How many processes and threads there are, with those that are being made. It may count too many
    /// threads in a process that was killed, unless it `looks` at the host.
    pub(crate) fn task_count(&'static self, looks: bool) -> u64 {
        let of = |process: Member| match process.record.other_threads.load(SeqCst) {
            1.. if looks
                && process.host.is_some()
                && pal::process::remote::has_ended(process.host) =>
            {
                1
            }
            others => 1 + u64::from(others),
        };
        self.born_and_unborn().map(of).sum()
    }

    /// Both the parent and the child say this, since either may run first. The child's record is
    /// gone only if its parent was killed, and another fork found the table full meanwhile.
    pub(crate) fn started(&self, member: &Member, host: HostPid) -> Option<Member> {
        let old @ (pid, was) = member.record.ids.get();
        if pid == member.pid && was.raw() < 0 {
            member.record.ids.replace(old, (pid, host));
        }
        (member.record.ids.get() == (member.pid, host)).then_some(Member { host, ..*member })
    }

    pub(crate) fn remove(&self, member: &Member) {
        let old @ (pid, host) = member.record.ids.get();
        if member.host.is_some() {
            self.note_departure(member.index, (member.pid, member.host));
        }
        if pid == member.pid && (host == member.host || host.raw() < 0) {
            member.record.ids.replace(old, FREE);
        }
    }

    /// Frees the records of processes whose parent was killed before it could fork them, or could
    /// say that it had reaped them.
    pub(crate) fn remove_vanished(&'static self) -> bool {
        let is_freed = |&(index, record): &(usize, &Record)| {
            let old @ (_, host) = record.ids.get();
            let is_abandoned = record.creator().is_some_and(pal::process::remote::has_ended);
            let is_gone = host.raw() > 0 && pal::process::group_of(host) == Err(ESRCH);
            if is_gone {
                self.note_departure(index, old);
            }
            (is_abandoned || is_gone) && record.ids.replace(old, FREE)
        };
        self.records[..self.used()].iter().enumerate().filter(is_freed).count() > 0
    }

    /// Gives a thread of `process` an id. It is invisible until [`Self::thread_started`].
    pub(crate) fn add_thread(&'static self, process: &Member) -> Result<Pid> {
        let holder = |_| Holder { host_tid: NOT_STARTED, index: process.index, pid: process.pid };
        self.allocate(holder).inspect(|_| _ = process.record.other_threads.fetch_add(1, SeqCst))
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

    pub(crate) fn remove_thread(&self, process: &Member, tid: Pid) {
        process.record.other_threads.fetch_sub(1, SeqCst);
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

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    /// Above any `pid_max`.
    const KILLED: HostPid = HostPid::from_raw(i32::MAX);

    fn empty() -> &'static Registry {
        Box::leak(Registry::new_box_zeroed().unwrap())
    }

    #[test]
    fn the_record_of_a_fork_whose_parent_was_killed_is_taken_back() {
        let (registry, own) = (empty(), pal::process::host_pid());
        let abandoned = registry.add_process(KILLED, Some(1)).unwrap();
        let next = registry.add_process(own, Some(1)).unwrap();
        assert_eq!(registry.add_process(own, Some(1)).err(), Some(EAGAIN));
        assert!(registry.started(&abandoned, own).is_none());
        assert_eq!(registry.started(&next, own).map(|member| member.pid), Some(2));
        assert_eq!(registry.guest_pid(own), 2);
    }

    #[test]
    fn ids_start_again_above_the_reserved_ones() {
        let counts = [1, PID_MAX - 1, PID_MAX].map(|count| nth_id(count as u64));
        assert_eq!(counts, [1, PID_MAX - 1, FIRST_REUSED]);
    }
}
