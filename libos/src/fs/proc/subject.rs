//! The process or thread that a directory of `/proc` is about, and how to look into it.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use sedge_pal::system::procfs::{HostTask, Source};
use zerocopy::{FromBytes, IntoBytes};

use super::recent::RecentFiles;
use crate::base::credentials::shown::Shown;
use crate::base::prelude::*;
use crate::base::registry::{Member, TraceeState};
use crate::base::span::Span;
use crate::base::text;
use crate::process::proc_info::{ProcInfo, ThreadInfo};
use crate::process::{Task, Thread};
use crate::vfs;
use crate::vfs::{Dentry, FdTable, Label, Which};

/// More than any list or command line holds. It bounds what a stale proc_info makes us allocate.
const LONGEST_SPAN: u64 = 8 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    /// Who is looking.
    pub task: &'a Task,
    pub member: Member,
    pub tid: Pid,
    host_tid: HostPid,
    /// Whether it is under `task/`, where the counts are the thread's alone.
    pub is_thread: bool,
}

fn unreadable(error: Errno) -> Errno {
    if error == EPERM { EACCES } else { ENOENT }
}

impl<'a> Subject<'a> {
    pub fn process(task: &'a Task, tid: Pid) -> Result<Self> {
        let (member, host_tid) = task.registry().thread(tid).or(Err(ENOENT))?;
        Ok(Self { task, member, tid, host_tid, is_thread: false })
    }

    pub fn thread(self, tid: Pid) -> Result<Self> {
        let thread = Self { is_thread: true, ..Self::process(self.task, tid)? };
        if thread.member.pid == self.member.pid { Ok(thread) } else { Err(ENOENT) }
    }

    pub fn threads(self) -> impl Iterator<Item = Pid> {
        let (registry, pid) = (self.task.registry(), self.member.pid);
        let ended = registry.tracees_in(pid).map(|(tid, _)| tid);
        registry.threads(pid).chain(ended.filter(move |&tid| registry.thread(tid).is_err()))
    }

    pub fn thread_count(self) -> u64 {
        match self.task.registry().has_traced() {
            true => self.threads().count() as u64,
            false => 1 + u64::from(self.member.record.other_threads.load(Relaxed)),
        }
    }

    pub fn is_own(self) -> bool {
        self.member.pid == self.task.pid()
    }

    pub fn own_thread(self) -> Option<Arc<Thread>> {
        self.task.threads().get(&self.tid).cloned()
    }

    pub fn host(self) -> HostTask {
        let process = if self.is_own() { HostPid::CURRENT } else { self.member.host };
        let is_process = !self.is_thread && self.tid == self.member.pid;
        HostTask { process, thread: (!is_process).then_some(self.host_tid) }
    }

    pub fn file(self, name: &str) -> Source<'_> {
        Source::Task(self.host(), name)
    }

    /// The host's `stat`, `statm` or `status`.
    pub fn record(self, name: &'static str) -> Result<Vec<u8>> {
        self.task.subsystem::<RecentFiles>().read((self.host(), name))
    }

    pub fn credentials(self) -> Shown {
        self.task.credentials_of(&self.member, self.tid)
    }

    /// Who owns one of its entries, as in Linux's `task_dump_owner`.
    pub fn owner(self, mode: u32) -> (u32, u32) {
        let is_dumpable = self.member.record.is_undumpable.load(Relaxed) == 0;
        let Shown { uid, gid, .. } = self.credentials();
        let is_own = is_dumpable || mode == libc::S_IFDIR | 0o555;
        if is_own { (uid.effective, gid.effective) } else { (0, 0) }
    }

    /// A stopped process or a zombie has not noticed that its parent has ended.
    pub fn parent(self, host_parent: HostPid) -> Pid {
        match self.member.record.parent.get() {
            _ if self.member.is_reaper() => 0,
            (parent, host) if host == host_parent => parent,
            (lost, _) => self
                .task
                .registry()
                .by_host(host_parent)
                .map_or(Pid::from(lost != 1), |adopter| adopter.pid),
        }
    }

    /// The letter and the words for its state, if the LibOS holds it stopped.
    pub fn stop(self) -> Option<&'static str> {
        let registry = self.task.registry();
        let is_gone = || pal::process::remote::has_ended(self.member.host);
        let state = match registry.tracee(self.tid).map(|tracee| tracee.state()) {
            Some(TraceeState::Stopped | TraceeState::Listening) => "t (tracing stop)",
            None if registry.has_traced()
                && registry.annex(&self.member).job.stop_signal() != 0 =>
            {
                "T (stopped)"
            }
            _ => return None,
        };
        (!is_gone()).then_some(state)
    }

    pub fn has_ended(self) -> bool {
        !self.member.is_reaper() && self.try_proc_info().err() == Some(ENOENT)
    }

    pub fn may_inspect(self) -> bool {
        crate::process::remote::may_inspect(self.task, &self.member, self.tid, true)
    }

    pub fn inspected(self) -> Result<Self> {
        if self.may_inspect() { Ok(self) } else { Err(EACCES) }
    }

    /// Gives `ENOENT` if the process has no memory any more.
    fn peek_into(self, address: u64, to: &mut [u8]) -> Result<()> {
        self.task.peek_into(&self.member, self.tid, address, to).map_err(unreadable)
    }

    /// The same for several places at once.
    pub fn peek_all<const N: usize>(self, parts: [(u64, &mut [u8]); N]) -> Result<()> {
        if self.is_own() || self.member.is_reaper() {
            return parts.into_iter().try_for_each(|(address, to)| self.peek_into(address, to));
        }
        pal::process::remote::peek_all(self.host_tid, parts).map_err(unreadable)
    }

    pub fn thread_info(self) -> Result<ThreadInfo> {
        self.task.thread_info(&self.member, self.tid).map_err(unreadable)
    }

    /// Whether it has the caller's fd table.
    fn has_own_fds(self) -> bool {
        self.is_own()
            && self.thread_info().is_ok_and(|it| it.fd_labels == self.task.fd_table().labels())
    }

    /// The label of its working directory or root, or `None` if that is the caller's.
    fn directory_label(self, which: Which) -> Result<Option<Label>> {
        let labels = self.thread_info()?.directory_labels;
        let is_own = self.is_own() && labels == self.task.fs_context().labels();
        (!is_own).then(|| Ok(self.peek::<[Label; 2]>(labels)?[which as usize])).transpose()
    }

    pub fn peek<T: FromBytes + IntoBytes>(self, address: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.peek_into(address, value.as_mut_bytes()).map(|()| value)
    }

    /// The items in `span`, or none if they cannot be read.
    pub fn items<T: FromBytes + IntoBytes + Clone>(self, span: Span) -> Vec<T> {
        let len = span.end.saturating_sub(span.start).min(LONGEST_SPAN) as usize;
        let mut items = vec![T::new_zeroed(); len / size_of::<T>()];
        self.peek_into(span.start, items.as_mut_bytes()).map(|()| items).unwrap_or_default()
    }

    pub fn try_proc_info(self) -> Result<ProcInfo> {
        self.peek(self.member.record.proc_info.load(Acquire))
    }

    /// All zero for a zombie.
    pub fn proc_info(self) -> ProcInfo {
        self.try_proc_info().unwrap_or_default()
    }

    /// The open fds, in order.
    pub fn fds(self) -> Result<Vec<(Fd, Label)>> {
        match self.thread_info() {
            Err(ENOENT) => Ok(Vec::new()),
            info => {
                FdTable::read_labels(info?.fd_labels, |address, to| self.peek_into(address, to))
            }
        }
    }

    pub fn fd(self, fd: Fd) -> Result<Label> {
        FdTable::read_label(self.thread_info()?.fd_labels, fd, |address, to| {
            self.peek_into(address, to)
        })
    }

    pub fn status_flags(self, fd: Fd) -> Result<u32> {
        if self.has_own_fds() {
            return self.task.file(fd).or(Err(ENOENT))?.host.status_flags();
        }
        let info = Source::FdInfo(self.host(), self.fd(fd)?.host_fd()).read()?;
        let flags = text::lines(&info)
            .find_map(|line| str::from_utf8(line.strip_prefix(b"flags:\t")?).ok());
        flags.and_then(|flags| u32::from_str_radix(flags, 8).ok()).ok_or(EIO)
    }

    pub fn fd_node(self, fd: Fd) -> Result<Dentry> {
        if self.has_own_fds() {
            self.task.file(fd).or(Err(ENOENT)).map(Dentry::from)
        } else {
            self.reach(self.fd(fd)?)
        }
    }

    pub fn directory(self) -> Result<Dentry> {
        match self.directory_label(Which::Working)? {
            None => vfs::start(self.task, Fd::AT_FDCWD),
            Some(label) => self.reach(label),
        }
    }

    pub fn root(self) -> Result<Dentry> {
        let changed = match (!self.member.is_reaper())
            .then(|| self.directory_label(Which::Root))
            .transpose()?
        {
            Some(None) => vfs::changed_root(self.task),
            label => {
                label.flatten().filter(Label::is_set).map(|label| self.reach(label)).transpose()?
            }
        };
        Ok(changed.unwrap_or_else(|| self.task.mounts().root().dentry.clone()))
    }

    pub fn executable(self) -> Result<Dentry> {
        match self.is_own() {
            true => self.task.executable().cloned().map(Dentry::from).ok_or(ENOENT),
            false => self.reach(self.try_proc_info()?.executable),
        }
    }

    /// One of another process's files.
    fn reach(self, label: Label) -> Result<Dentry> {
        let host = || Source::Fd(self.host(), label.host_fd()).open(libc::O_PATH);
        label.dentry(&self.items(label.description), host)
    }
}
