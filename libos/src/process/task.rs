//! A process, and one of its threads as that thread sees it.

use alloc::collections::BTreeMap;
use core::any::Any;
use core::cell::{Cell, OnceCell, RefCell};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::attributes::Attributes;
use super::call::CallState;
use super::counted::{Counted, Spares};
use super::log_state::LogState;
use super::proc_info::{ProcInfo, ThreadInfo};
use super::subsystem::Subsystems;
use super::thread::{Observers, Thread, ThreadImage};
use crate::base::abi::signal::AltStack;
use crate::base::caller::Caller;
use crate::base::config::{Config, LogLevel};
use crate::base::credentials::Credentials;
use crate::base::inode_table::InodeTable;
use crate::base::instance::Instance;
use crate::base::ownership::Ownership;
use crate::base::prelude::*;
use crate::base::registry::{Member, Registry};
use crate::base::rundir::RunDir;
use crate::base::span::address_of;
use crate::base::state::State;
use crate::memory::{Memory, seeds};
use crate::signal::timers::Timers;
use crate::signal::{ProcessSignals, TaskSignals};
use crate::vfs::passing::Peer;
use crate::vfs::{
    Context, FdTable, File, FsContext, Listings, Mounts, StatCache, WorkingDirectory,
};

/// What is the same for every process of an instance.
#[derive(Serialize, Deserialize)]
pub(crate) struct World {
    pub instance: Instance,
    pub mounts: Mounts,
}

state! {
    /// The state that each process has for itself. A field added here is in every checkpoint and
    /// snapshot, as its [`State`] says.
    Parts, PartsImage {
        signals: ProcessSignals,
        timers: Mutex<Timers>,
        attributes: Mutex<Attributes>,
        log: LogState,
        subsystems: Subsystems,
    }
}

/// It is built from a checkpoint, and lives until the heap is thrown away.
pub(super) struct Process {
    pub(super) world: &'static World,
    pub(super) registry: &'static Registry,
    pub(super) parts: Parts,
    pub(super) spare_files: Spares<FdTable>,
    pub(super) spare_directories: Spares<FsContext>,
    pub(super) stat_cache: StatCache,
    pub(super) listings: Listings,
    /// The program's base name, as the log shows it.
    pub(super) name: String,
    /// For `/proc/self/exe`. `None` only until the first program is loaded.
    pub(super) executable: Option<Arc<File>>,
    pub(super) memory: &'static Memory,
    /// Whether the memory is another process's, as after vfork.
    pub(super) borrows_memory: bool,
    /// How many children may still be using this process's memory.
    pub(super) borrowers: AtomicU32,
    pub(super) proc_info: Mutex<ProcInfo>,
    pub(super) threads: Mutex<BTreeMap<Pid, Arc<Thread>>>,
    /// How many threads there are. It is a futex, which `execve` waits on.
    pub(super) thread_count: AtomicU32,
    /// The thread that is ending all others in order to execute a program or to exit, or 0.
    pub(super) executing_thread: AtomicU32,
    /// The first thread that has begun to end the process, or 0.
    pub(super) ending_thread: AtomicU32,
}

/// What a thread may share with others, or have for itself.
#[derive(Clone, Copy)]
pub(super) struct Tables {
    pub files: &'static Counted<FdTable>,
    pub directory: &'static Counted<FsContext>,
}

/// Linux's `task_work`.
type Work = Box<dyn FnOnce(&Task) + Send>;

/// A guest thread. Every handler is given one.
pub(crate) struct Task {
    pub(super) process: Arc<Process>,
    /// The part that the process's other threads can see.
    pub(super) thread: Arc<Thread>,
    pub(super) credentials: RefCell<Credentials>,
    /// Linux's `PF_NPROC_EXCEEDED`.
    pub(super) has_joined_full_user: Cell<bool>,
    pub(super) tables: Cell<Tables>,
    member: Member,
    signals: TaskSignals,
    call: CallState,
    random: seeds::ThreadState,
    /// What `ptrace` keeps for the thread.
    traced: OnceCell<Box<dyn Any + Send>>,
    work: Cell<Option<Work>>,
    directory: Cell<Option<Arc<WorkingDirectory>>>,
    is_exiting: Cell<bool>,
}

impl Caller for Task {
    #[inline]
    fn config(&self) -> &'static Config {
        Task::config(self)
    }

    #[inline]
    fn ownership(&self) -> &'static Ownership {
        &self.registry().ownership
    }

    #[inline]
    fn inode_table(&self) -> Option<&'static InodeTable> {
        Some(self.inodes())
    }

    fn credentials(&self, look: &mut dyn FnMut(&Credentials)) {
        self.with_credentials(look);
    }
}

impl Peer for Task {
    fn registry(&self) -> &Registry {
        Task::registry(self)
    }

    fn rundir(&self) -> &RunDir {
        Task::rundir(self)
    }
}

impl Context for Task {
    #[inline]
    fn mounts(&self) -> &'static Mounts {
        Task::mounts(self)
    }

    #[inline]
    fn file(&self, fd: Fd) -> Result<Arc<File>> {
        Task::file(self, fd)
    }

    #[inline]
    fn working_directory(&self) -> Arc<WorkingDirectory> {
        let directory = match self.directory.take() {
            Some(known) if self.is_current(&known) => known,
            _ => self
                .tables
                .get()
                .directory
                .view(&self.mounts().root().dentry, self.has_other_threads()),
        };
        self.directory.set(Some(directory.clone()));
        directory
    }

    #[inline]
    fn is_current(&self, directory: &WorkingDirectory) -> bool {
        self.tables.get().directory.is_current(directory)
    }
}

impl Task {
    /// A thread that the caller has yet to enter in the list of its process's.
    pub(super) fn new(
        process: Arc<Process>,
        member: Member,
        tid: Pid,
        image: ThreadImage,
        tables: Tables,
    ) -> Self {
        Self::with_thread(
            process,
            member,
            image.alt_stack,
            Arc::new(Thread::new(tid, image)),
            tables,
        )
    }

    fn with_thread(
        process: Arc<Process>,
        member: Member,
        alt_stack: AltStack,
        thread: Arc<Thread>,
        tables: Tables,
    ) -> Self {
        let (config, signals) = (&process.world.instance.config, TaskSignals::default());
        signals.alt_stack.set(alt_stack);
        let credentials = RefCell::new(thread.credentials.lock().clone());
        if config.log_level >= LogLevel::Debug || !config.mocked_syscalls.is_empty() {
            thread.set_observer(Observers::LOG, true);
        }
        let mut info = thread.info.lock();
        *info = ThreadInfo {
            credentials: address_of(&thread.shown),
            signals: thread.signals.addresses(),
            fd_labels: tables.files.labels(),
            directory_labels: tables.directory.labels(),
            robust_list: address_of(&thread.robust_list),
            ..*info
        };
        drop(info);
        Self {
            tables: Cell::new(tables),
            traced: OnceCell::new(),
            process,
            thread,
            credentials,
            has_joined_full_user: Cell::new(false),
            member,
            signals,
            call: CallState::default(),
            random: Default::default(),
            work: Cell::new(None),
            directory: Cell::new(None),
            is_exiting: Cell::new(false),
        }
    }

    /// The one thread of a new process.
    pub(super) fn first(
        process: Arc<Process>,
        member: Member,
        image: ThreadImage,
        tables: Tables,
    ) -> Self {
        let task = Self::new(process, member, member.pid, image, tables);
        task.publish();
        task
    }

    /// Becomes what [`Self::first`] would make. It allocates nothing, since in a forked child each
    /// page of the heap that is written costs a fault.
    pub(super) fn renew(&mut self, member: Member, image: ThreadImage) {
        self.process.threads.lock().pop_first();
        let (alt_stack, thread) = (image.alt_stack, Thread::new(member.pid, image));
        match Arc::get_mut(&mut self.thread) {
            Some(old) => *old = thread,
            None => self.thread = Arc::new(thread),
        }
        let (process, thread) = (self.process.clone(), self.thread.clone());
        let new = Self::with_thread(process, member, alt_stack, thread, self.tables.get());
        *self = Self { directory: Cell::new(self.directory.take()), ..new };
        self.publish();
    }

    /// Shows a process's first thread to the other processes of its instance.
    fn publish(&self) {
        let Self { process, thread, member, .. } = self;
        thread.host_tid.store(member.host, Relaxed);
        member.record.credentials.set(thread.shown.get());
        process.threads.lock().insert(member.pid, thread.clone());
        thread.info.lock().registers = pal::cpu::registers_address();
        process.proc_info.lock().first_thread = thread.info.data_ptr() as u64;
        member.record.proc_info.store(process.proc_info.data_ptr() as u64, Release);
        pal::process::remote::allow_peeking(process.registry.reaper());
    }

    /// The task that a lower layer knows as its caller.
    #[inline]
    pub fn of(caller: &dyn Caller) -> &Self {
        (caller as &dyn Any).downcast_ref().expect("only a task calls what needs one")
    }

    /// Has the thread itself run `work` before it next goes to the guest.
    pub fn add_work(&self, work: impl FnOnce(&Task) + Send + 'static) {
        self.work.set(Some(Box::new(work)));
    }

    #[inline]
    pub fn run_work(&self) {
        if let Some(work) = self.work.take() {
            work(self);
        }
    }

    /// Lets go of the working directory, which has just changed.
    pub fn forget_directory(&self) {
        self.directory.set(None);
    }

    pub(super) fn set_tables(&self, tables: Tables) {
        let mut info = self.thread.info.lock();
        (info.fd_labels, info.directory_labels) =
            (tables.files.labels(), tables.directory.labels());
        self.tables.set(tables);
        self.forget_directory();
    }

    /// Ends the thread when its handler returns.
    pub(super) fn exit_on_return(&self, status: u8) {
        self.is_exiting.set(true);
        pal::thread::exit_on_return(status);
    }

    pub fn is_exiting(&self) -> bool {
        self.is_exiting.get()
    }

    #[inline]
    pub fn is_observed_by(&self, observers: Observers) -> bool {
        self.thread.observers().intersects(observers)
    }

    /// Whether it has noticed that it has a tracer.
    #[inline]
    pub fn is_traced(&self) -> bool {
        self.is_observed_by(Observers::TRACER)
    }

    /// It is made on first use, and always of the same type.
    pub fn ptrace_state<T: Any + Send + Default>(&self) -> &T {
        let state = self.traced.get_or_init(|| Box::new(T::default()));
        state.downcast_ref().expect("only ptrace keeps state here")
    }

    #[inline]
    pub fn call(&self) -> &CallState {
        &self.call
    }

    #[inline]
    pub fn random_state(&self) -> &seeds::ThreadState {
        &self.random
    }

    /// Its process, as the registry has it.
    #[inline]
    pub fn member(&self) -> Member {
        self.member
    }

    #[inline]
    pub fn own_signals(&self) -> &TaskSignals {
        &self.signals
    }
}
