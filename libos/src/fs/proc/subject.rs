//! The process or thread that a directory of `/proc` is about, and how to look into it.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use sedge_pal::memory::PAGE;
use sedge_pal::system::procfs::{HostTask, Source};
use zerocopy::{FromBytes, IntoBytes};

use crate::base::abi::signal::{Action, Handler};
use crate::base::credentials::shown::Shown;
use crate::base::prelude::*;
use crate::base::registry::{Member, TraceeState};
use crate::base::span::Span;
use crate::base::text;
use crate::memory::MemoryInfo;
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

#[derive(Default)]
pub(crate) struct Signals {
    pub pending: u64,
    pub shared_pending: u64,
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

/// What the host's list of mappings does not tell.
pub(crate) struct SpecialMappings {
    /// Sedge's own, in order.
    pub hidden: Vec<Range<u64>>,
    pub heap: Range<u64>,
    pub vdso: Range<u64>,
    pub stack: u64,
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

    pub fn credentials(self) -> Shown {
        self.task.credentials_of(&self.member, self.tid)
    }

    pub fn groups(self) -> Vec<u32> {
        self.task.groups_of(&self.member, self.tid)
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

    pub fn signals(self) -> Signals {
        let ProcInfo { process_signals: [actions, shared], .. } = self.proc_info();
        let Ok(actions) = self.peek::<[Action; 64]>(actions) else { return Signals::default() };
        let set = |is_in: fn(Handler) -> bool| {
            (0..64).filter(|&bit| is_in(actions[bit].handler)).map(|bit| 1 << bit).sum()
        };
        let word = |address| self.peek(address).unwrap_or(0);
        let [blocked, pending] = self.thread_info().map_or([0; 2], |info| info.signals.map(word));
        Signals {
            pending,
            shared_pending: word(shared),
            blocked,
            ignored: set(|handler| handler == Handler::IGNORE),
            caught: set(|handler| handler != Handler::IGNORE && handler != Handler::DEFAULT),
        }
    }

    /// The host's `maps` or `smaps`, and what is needed to make the guest's of it.
    pub fn memory_map(self, file: &str) -> Result<(Vec<u8>, SpecialMappings)> {
        // Pools only ever come, so one that is in the text is also in the list that is read after it.
        let host = if self.member.is_reaper() { Vec::new() } else { self.file(file).read()? };
        let proc_info = if host.is_empty() { self.proc_info() } else { self.try_proc_info()? };
        let memory: MemoryInfo = match self.is_own() {
            true => self.task.memory().lock().info,
            false => self.peek(proc_info.memory).unwrap_or_default(),
        };
        let pools = self
            .items::<u64>(memory.pools)
            .into_iter()
            .map(|pool| pool..pool.saturating_add(crate::memory::patch::POOL));
        let mut hidden: Vec<_> =
            proc_info.reserved.map(Span::range).into_iter().chain(pools).collect();
        hidden.sort_unstable_by_key(|range| range.start);
        let vdso = self
            .items::<[u64; 2]>(proc_info.auxiliary)
            .into_iter()
            .find(|[key, _]| *key == libc::AT_SYSINFO_EHDR);
        let vdso = vdso.map_or(0..0, |[_, start]| start..start.saturating_add(PAGE));
        Ok((
            host,
            SpecialMappings {
                hidden,
                heap: memory.heap.range(),
                vdso,
                stack: proc_info.stack_start,
            },
        ))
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
