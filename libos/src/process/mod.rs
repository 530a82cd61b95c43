//! Guest processes and their threads.
//!
//! Locks are taken in this order: memory, threads, timers, signal actions, pending signals,
//! attributes or a subsystem's own, the working directory, the fd table, what `/proc` is shown.
//! None is held while sleeping in [`Task::block`].

#[macro_use]
pub(crate) mod syscall;
pub(crate) mod access;
pub(crate) mod attributes;
pub(crate) mod call;
pub(crate) mod checkpoint;
pub(crate) mod children;
pub(crate) mod clock;
pub(crate) mod clone_args;
pub(crate) mod counted;
pub(crate) mod cpu;
pub(crate) mod credentials;
pub(crate) mod exec;
pub(crate) mod exit;
pub(crate) mod fork;
pub(crate) mod groups;
pub(crate) mod limits;
pub(crate) mod log;
pub(crate) mod log_state;
pub(crate) mod proc_info;
pub(crate) mod ptrace_hooks;
pub(crate) mod random;
pub(crate) mod remote;
pub(crate) mod robust_list;
pub(crate) mod share;
pub(crate) mod signal;
pub(crate) mod subsystem;
mod tables;
pub(crate) mod task;
pub(crate) mod thread;
pub(crate) mod thread_exit;
pub(crate) mod usage;

pub(crate) use self::subsystem::{Halt, Leaving, Subsystem, SubsystemType, register_subsystems};
pub(crate) use self::task::{Task, World};
pub(crate) use self::thread::{Observers, Thread, ThreadImage};
