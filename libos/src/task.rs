//! A guest thread, as its own host thread sees it. Every handler is given one.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::signal::Fault;
use sedge_pal::thread::Reply;

use crate::config::{Config, LogLevel};
use crate::prelude::*;
use crate::process::{Process, Thread, copy};
use crate::registry::Registry;
use crate::snapshot::{self, thread::Halt};
use crate::start::Beginning;
use crate::vfs::{Node, WorkingDirectory};
use crate::world::World;
use crate::{patch, signal, syscall, trace};

pub(crate) struct Task {
    pub process: Arc<Process>,
    /// The part that the process's other threads can see.
    pub thread: Arc<Thread>,
    pub signals: signal::TaskSignals,
    pub snapshot: snapshot::thread::TaskState,
    /// The program's base name, as the log shows it.
    pub program_name: Arc<str>,
    /// Whether calls are traced, counted or mocked.
    pub is_observed: bool,
    /// What is left to do on the thread itself before its first instruction.
    pub beginning: Cell<Option<Box<Beginning>>>,
    /// The count of patches at which this thread last retried a faulting instruction.
    pub retried_at: Cell<u64>,
    directory: Cell<Option<Arc<WorkingDirectory>>>,
    is_exiting: Cell<bool>,
}

impl Task {
    pub fn new(process: Arc<Process>, thread: Arc<Thread>, program_name: Arc<str>) -> Self {
        let config: &Config = &{ process.world }.config;
        Self {
            process,
            thread,
            signals: signal::TaskSignals::default(),
            snapshot: Default::default(),
            program_name,
            is_observed: config.log_level >= LogLevel::Debug || !config.mocked_syscalls.is_empty(),
            beginning: Cell::new(None),
            retried_at: Cell::new(0),
            directory: Cell::new(None),
            is_exiting: Cell::new(false),
        }
    }

    #[inline]
    pub fn pid(&self) -> Pid {
        self.process.member.pid
    }

    #[inline]
    pub fn tid(&self) -> Pid {
        self.thread.tid
    }

    #[inline]
    pub fn world(&self) -> &'static World {
        self.process.world
    }

    #[inline]
    pub fn config(&self) -> &'static Config {
        &self.process.world.config
    }

    #[inline]
    pub fn registry(&self) -> &'static Registry {
        self.process.registry
    }

    /// The open file behind `fd`. It stays open while the result lives.
    #[inline]
    pub fn file(&self, fd: Fd) -> Result<Arc<File>> {
        self.process.files.get(fd)
    }

    /// The working directory, through a reference of this thread's own.
    #[inline]
    pub fn directory(&self) -> Arc<WorkingDirectory> {
        let directory = match self.directory.take() {
            Some(known) if known.is_current(self) => known,
            _ => WorkingDirectory::of(self),
        };
        self.directory.set(Some(directory.clone()));
        directory
    }

    pub fn set_directory(&self, node: Node) {
        self.directory.set(None);
        self.process.set_directory(node);
    }

    /// Ends the thread when its handler returns.
    pub fn exit_on_return(&self, status: u8) {
        self.is_exiting.set(true);
        pal::thread::exit_on_return(status);
    }

    pub fn is_exiting(&self) -> bool {
        self.is_exiting.get()
    }

    /// Repeats a PAL call that may sleep until it finishes, or a signal handler is due.
    ///
    /// The host interrupts a call for many things that the guest must not notice: a blocked or
    /// ignored signal, one for another thread, a stop. So a call with a timeout must work out the
    /// time left on each turn. Return an interruption as it is, and the guest sees `EINTR` or a
    /// restart as on Linux.
    #[inline]
    pub fn block<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let mut cause = Errno::ERESTARTNOINTR;
        loop {
            match call() {
                Err(error) if error.is_interruption() => {
                    if error != Errno::ERESTARTNOINTR {
                        cause = error;
                    }
                    if self.is_interrupted() {
                        return Err(cause);
                    }
                }
                result => return result,
            }
        }
    }

    /// Whether the current call must return, so that a signal handler can run. Signals that need no
    /// handler are dealt with here: the process may stop or end. Hold no lock when you ask.
    ///
    /// A host call that moved part of its data was cut short for the guest's sake only if this is
    /// true. Otherwise the rest must follow.
    pub fn is_interrupted(&self) -> bool {
        loop {
            let is_due = signal::is_handler_due(self);
            copy::wait_until_copied(self);
            if is_due || !snapshot::freeze::halt_if_wanted(self, Halt::InCall) {
                return is_due;
            }
        }
    }
}

impl pal::thread::Guest for Task {
    fn started(&self) {
        if let Some(beginning) = self.beginning.take() {
            beginning.run(self);
        }
    }

    fn syscall(&self, number: u64, registers: &[u64; 6]) -> Reply {
        if self.is_observed {
            trace::observe(self, number, registers)
        } else {
            syscall::dispatch(self, number, registers)
        }
    }

    fn interrupted(&self, number: u64, cause: Errno) {
        self.signals.note_interruption(number, cause);
    }

    fn foreign_syscall(&self, number: u64) -> u64 {
        let what = format_args!("32-bit system call {}", number as u32);
        syscall::unsupported(self, what, ENOSYS).to_register()
    }

    fn trapped(&self, site: GuestAddr) {
        self.process.trapped_syscalls.fetch_add(1, Relaxed);
        let is_last =
            matches!(pal::cpu::registers().rax as i64, libc::SYS_exit_group | libc::SYS_execve);
        if self.config().patch_syscalls && !is_last {
            patch::trapped(self, site.0);
        }
    }

    fn fault(&self, fault: &Fault) {
        if !patch::explains(self, fault) {
            signal::fault(self, fault);
        }
    }

    fn attention(&self) {
        snapshot::thread::resume_call(self);
        signal::deliver(self);
        snapshot::freeze::halt_if_wanted(self, Halt::BetweenCalls);
        copy::wait_until_copied(self);
    }
}
