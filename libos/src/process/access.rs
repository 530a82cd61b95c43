//! What a task lets the layers above see and change of its process, by topic.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::Registers;
use sedge_pal::sync::MutexGuard;

use super::attributes::{Attributes, Layout};
use super::log_state::LogState;
use super::subsystem::{Halt, Subsystem};
use super::task::Task;
use super::thread::{Thread, ThreadImage};
use super::usage::EarlierUsage;
use crate::base::abi::signal::SigSet;
use crate::base::config::{Config, ForkMemory};
use crate::base::inode_table::InodeTable;
use crate::base::instance::Instance;
use crate::base::ownership::Uses;
use crate::base::prelude::*;
use crate::base::registry::Registry;
use crate::base::rundir::RunDir;
use crate::base::state::State;
use crate::base::uts::UtsName;
use crate::memory::{Memory, patch};
use crate::signal::timers::Timers;
use crate::signal::{ProcessSignals, ThreadSignals};
use crate::vfs::{Dentry, File, Files, Listings, Mounts, Reserved, StatCache, Which};

/// The instance.
impl Task {
    #[inline]
    pub fn instance(&self) -> &'static Instance {
        &self.process.world.instance
    }

    #[inline]
    pub fn config(&self) -> &'static Config {
        &self.instance().config
    }

    #[inline]
    pub fn rundir(&self) -> &'static RunDir {
        &self.instance().rundir
    }

    #[inline]
    pub fn registry(&self) -> &'static Registry {
        self.process.registry
    }

    #[inline]
    pub fn inodes(&self) -> &'static InodeTable {
        &self.instance().inodes
    }

    #[inline]
    pub fn mounts(&self) -> &'static Mounts {
        &self.process.world.mounts
    }

    pub fn uts_name(&self, which: UtsName) -> pal::system::machine::Name {
        let may_be_given =
            self.registry().is_renamed.load(SeqCst) != 0 || self.snapshot_file() != (0, 0);
        let given = may_be_given.then(|| which.given(self.instance())).flatten();
        given.unwrap_or_else(|| which.first(self.instance()))
    }
}

/// Files.
impl Task {
    #[inline]
    pub fn files(&self) -> Files<'_> {
        Files { table: self.tables.get().files, limit: &self.member().record.open_files[0] }
    }

    /// The open file behind `fd`. It stays open while the result lives.
    #[inline]
    pub fn file(&self, fd: Fd) -> Result<Arc<File>> {
        self.tables.get().files.get(fd)
    }

    #[inline]
    pub fn stat_cache(&self) -> &StatCache {
        &self.process.stat_cache
    }

    pub fn listings(&self) -> &Listings {
        &self.process.listings
    }

    /// Gives an fd to a file that has come from another process.
    pub fn install_received(&self, fd: Reserved<'_>, file: File, close_on_exec: bool) -> Fd {
        let file = Arc::new(file);
        let fd = fd.install_shared(file.clone(), close_on_exec);
        file.operations().received(self, &file);
        fd
    }

    pub fn set_directory(&self, dentry: Dentry) {
        self.tables.get().directory.set(Which::Working, Some(dentry));
        self.forget_directory();
    }

    pub fn set_root(&self, dentry: Dentry) {
        self.registry().ownership.note(Uses::CHROOT);
        self.tables.get().directory.set(Which::Root, Some(dentry));
        self.forget_directory();
    }
}

/// The program and its memory.
impl Task {
    #[inline]
    pub fn memory(&self) -> &'static Memory {
        self.process.memory
    }

    /// Whether the memory is another process's, as after vfork.
    #[inline]
    pub fn borrows_memory(&self) -> bool {
        self.process.borrows_memory
    }

    /// Whether a child may still be using the memory.
    #[inline]
    pub fn lends_memory(&self) -> bool {
        self.process.borrowers.load(SeqCst) != 0
    }

    /// `None` only until the first program is loaded.
    #[inline]
    pub fn executable(&self) -> Option<&Arc<File>> {
        self.process.executable.as_ref()
    }

    /// As the log shows it.
    #[inline]
    pub fn program_name(&self) -> &str {
        &self.process.name
    }

    /// The auxiliary vector, without its end.
    pub fn auxiliary_vector(&self) -> Vec<[u64; 2]> {
        self.attributes().layout.auxiliary.clone()
    }

    pub fn layout(&self) -> Layout {
        self.attributes().layout.clone()
    }

    pub fn set_layout(&self, layout: Layout) {
        let mut attributes = self.attributes();
        attributes.layout = layout;
        self.process.proc_info.lock().update(&attributes);
    }

    /// Moves a thread that is in a trampoline to the same point in the guest's own code.
    pub fn leave_trampoline(&self, registers: &mut Registers) {
        if self.config().patch_syscalls {
            patch::leave_trampoline(self.memory(), registers);
        }
    }

    /// Where a thread waits while another copies the memory for a fork.
    #[inline]
    pub fn wait_until_copied(&self) {
        if self.config().fork_memory == ForkMemory::Copy {
            drop(self.memory().lock());
        }
    }
}

/// Ids and other attributes.
impl Task {
    #[inline]
    pub fn pid(&self) -> Pid {
        self.member().pid
    }

    #[inline]
    pub fn tid(&self) -> Pid {
        self.thread.tid
    }

    fn attributes(&self) -> MutexGuard<'_, Attributes> {
        self.process.parts.attributes.lock()
    }

    pub fn personality(&self) -> u32 {
        self.attributes().personality
    }

    /// Returns the one that it had.
    pub fn set_personality(&self, personality: u32) -> u32 {
        let mut attributes = self.attributes();
        let old = core::mem::replace(&mut attributes.personality, personality);
        self.process.proc_info.lock().update(&attributes);
        old
    }

    pub fn set_login_uid(&self, uid: Option<u32>) {
        let mut attributes = self.attributes();
        attributes.login_uid = uid;
        self.process.proc_info.lock().update(&attributes);
    }

    /// What `PR_SET_PDEATHSIG` asked for, or 0.
    pub fn parent_death_signal(&self) -> i32 {
        self.attributes().parent_death_signal
    }

    pub fn set_parent_death_signal(&self, signal: i32) {
        self.attributes().parent_death_signal = signal;
    }

    /// The device and inode of the snapshot that the instance was restored from, or zeros.
    pub fn snapshot_file(&self) -> (u64, u64) {
        self.attributes().snapshot_file
    }

    /// That of its children for `RUSAGE_CHILDREN`, and else the process's own.
    pub fn earlier_usage(&self, who: i32) -> EarlierUsage {
        let Attributes { used, used_by_children, .. } = &*self.attributes();
        if who == libc::RUSAGE_CHILDREN { used_by_children } else { used }.clone()
    }
}

/// Threads and their signals.
impl Task {
    #[inline]
    pub fn thread(&self) -> &Arc<Thread> {
        &self.thread
    }

    #[inline]
    pub fn threads(&self) -> MutexGuard<'_, BTreeMap<Pid, Arc<Thread>>> {
        self.process.threads.lock()
    }

    #[inline]
    pub fn thread_count(&self) -> u32 {
        self.process.thread_count.load(SeqCst)
    }

    #[inline]
    pub fn has_other_threads(&self) -> bool {
        self.thread_count() > 1
    }

    #[inline]
    pub fn thread_signals(&self) -> &ThreadSignals {
        &self.thread.signals
    }

    #[inline]
    pub fn process_signals(&self) -> &ProcessSignals {
        &self.process.parts.signals
    }

    #[inline]
    pub fn timers(&self) -> MutexGuard<'_, Timers> {
        self.process.parts.timers.lock()
    }

    /// Has `thread`, which may be this one, look at its signals.
    pub fn wake(&self, thread: &Thread) {
        match thread.host_tid.load(SeqCst) {
            _ if thread.tid == self.tid() => pal::thread::want_attention(),
            host_tid if host_tid.is_some() => pal::signal::kick(self.member().host, host_tid),
            _ => {}
        }
    }

    /// Whether another thread is executing a program, or ending the threads one by one.
    #[inline]
    pub fn must_exit(&self) -> bool {
        let executing = self.process.executing_thread.load(SeqCst);
        executing != 0 && executing != self.tid() as u32
    }

    /// The thread that is ending the process, if one is.
    pub fn ending_thread(&self) -> Option<Pid> {
        Some(self.process.ending_thread.load(SeqCst) as Pid).filter(|&tid| tid != 0)
    }

    /// The thread as it is now.
    pub fn thread_image(&self) -> ThreadImage {
        let (thread, signals) = (&self.thread, self.thread_signals());
        ThreadImage {
            mask: signals.mask(),
            pending: signals.pending.list(),
            alt_stack: self.own_signals().alt_stack.get(),
            clear_on_exit: thread.clear_on_exit(),
            name: thread.name(),
            used: thread.used.clone(),
            credentials: self.credentials().clone(),
            seccomp: thread.seccomp(),
        }
    }
}

/// What other layers keep in the process.
impl Task {
    #[inline]
    pub fn log_state(&self) -> &LogState {
        &self.process.parts.log
    }

    /// It is made if the process has none yet.
    pub fn subsystem<S: Subsystem + State + Default>(&self) -> &S {
        self.process.parts.subsystems.get()
    }

    /// Those that the process has.
    #[inline]
    pub fn subsystems(&self) -> impl Iterator<Item = &dyn Subsystem> {
        self.process.parts.subsystems.iter()
    }

    /// Sends every thread's calls past [`crate::paging`] from now on.
    pub fn expect_deferred_pages(&self) {
        self.threads().values().for_each(|it| it.set_observer(super::Observers::PAGER, true));
    }

    /// See [`Subsystem::load_pages`].
    pub fn load_pages(&self, pages: &core::ops::Range<u64>) -> Result<bool> {
        let mut all = self.subsystems().filter(|_| !pages.is_empty());
        all.try_fold(false, |any, subsystem| Ok(subsystem.load_pages(self, pages)? || any))
    }

    /// Call it after a change to the queues, holding no lock. `added` is what has just been queued.
    #[inline]
    pub fn signals_changed(&self, added: SigSet) {
        self.subsystems().for_each(|subsystem| subsystem.signals_changed(self, added));
    }

    /// Lets a subsystem hold the thread, and returns whether one has. No lock is held.
    #[inline]
    pub fn pause(&self, at: Halt) -> bool {
        self.subsystems().any(|subsystem| subsystem.pause(self, at))
    }
}
