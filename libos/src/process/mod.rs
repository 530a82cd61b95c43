//! Guest processes and their threads.
//!
//! Locks are taken in this order: memory, threads, timers, signal actions, pending signals,
//! attributes, the fd table. None is held while sleeping in [`Task::block`].

pub(crate) mod attributes;
pub(crate) mod capabilities;
pub(crate) mod clone;
pub(crate) mod control;
pub(crate) mod copy;
pub(crate) mod credentials;
pub(crate) mod exec;
pub(crate) mod exhibit;
pub(crate) mod exit;
mod fork;
pub(crate) mod groups;
pub(crate) mod limits;
mod lone_fork;
pub(crate) mod peer;
pub(crate) mod pidfd;
pub(crate) mod priority;
pub(crate) mod schedule;
pub(crate) mod thread;
pub(crate) mod unshare;
pub(crate) mod wait;

use alloc::collections::BTreeMap;
use core::sync::atomic::{AtomicU32, AtomicU64};

pub(crate) use attributes::Attributes;
pub(crate) use thread::Thread;

use crate::fd::FdTable;
use crate::memory::Memory;
use crate::prelude::*;
use crate::registry::{Member, Registry};
use crate::signal::ProcessSignals;
use crate::vfs::Node;
use crate::world::World;

/// It is built by [`crate::checkpoint`], and lives until the heap is thrown away.
pub(crate) struct Process {
    pub world: &'static World,
    pub registry: &'static Registry,
    pub member: Member,
    pub files: FdTable,
    pub aio: crate::file::aio::Contexts,
    pub encrypted: crate::encrypted::Gate,
    pub statuses: crate::file::status::Statuses,
    /// The working directory. It has a host fd of its own, which the fd table does not share.
    pub directory: Mutex<Node>,
    pub directory_changes: AtomicU64,
    /// The program, for `/proc/self/exe`. `None` only until the first one is loaded.
    pub executable: Option<Arc<File>>,
    pub freezer: crate::snapshot::freeze::Freezer,
    pub memory: &'static Memory,
    /// Whether the memory is another process's, as after vfork.
    pub borrows_memory: bool,
    /// How many children may still be using this process's memory.
    pub borrowers: AtomicU32,
    pub signals: ProcessSignals,
    pub timers: Mutex<crate::time::posix::Timers>,
    pub attributes: Mutex<Attributes>,
    /// No other lock is taken while this one is held.
    pub exhibit: Mutex<exhibit::Exhibit>,
    pub threads: Mutex<BTreeMap<Pid, Arc<Thread>>>,
    /// How many threads there are. It is a futex, which `execve` waits on.
    pub thread_count: AtomicU32,
    /// The thread that is ending all others in order to execute a program, or 0.
    pub executing_thread: AtomicU32,
    /// What [`crate::syscall::unsupported`] has said.
    pub warnings: Mutex<Vec<String>>,
    /// Counted only when calls are observed.
    pub syscalls: AtomicU64,
    pub trapped_syscalls: AtomicU64,
}
