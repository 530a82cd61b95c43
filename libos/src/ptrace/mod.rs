//! `ptrace`. The host's would show Sedge, so a traced thread stops itself and serves its tracer.
//!
//! The registry holds what the two have in common (`base/registry/tracees.rs`). The tracer changes
//! that to resume a thread, and asks the thread itself for all else (`ask.rs`). A host stop would
//! freeze the LibOS too, so while any thread of a process is traced, the LibOS stops it (`job.rs`).
//! Nobody can tell of its own SIGKILL, so both sides look for that by a timer (`watch.rs`).

mod abi;
mod ask;
pub(crate) mod call;
mod debug_registers;
mod hooks;
mod job;
pub(crate) mod memory;
mod notify;
mod registers;
mod release;
pub(crate) mod request;
mod serve;
mod state;
pub(crate) mod step;
mod stop;
pub(crate) mod wait;
mod watch;

pub(crate) use self::hooks::{Hooks, Messages};
pub(crate) use self::registers::UserRegisters;
pub(crate) use self::serve::AUDIT_ARCH_X86_64;
pub(crate) use self::watch::Watch;
