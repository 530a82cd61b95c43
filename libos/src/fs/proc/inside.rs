//! What `stat` and `status` take from the memory of their subject.

use zerocopy::{FromZeros, IntoBytes};

use super::subject::Subject;
use crate::base::abi::signal::{Action, Handler};
use crate::memory::MemoryInfo;
use crate::process::proc_info::{ProcInfo, ThreadInfo};
use crate::vfs::FdTable;

/// What cannot be read is zero.
#[derive(Default)]
pub(super) struct Inside {
    pub process: ProcInfo,
    pub thread: ThreadInfo,
    pub memory: MemoryInfo,
    pub highest_fd: u64,
    pub pending: u64,
    pub shared_pending: u64,
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

impl Inside {
    /// Each look into another process is a host call, so one takes all whose addresses are known.
    pub fn of(subject: Subject<'_>) -> Self {
        let Ok(process) = subject.try_proc_info() else { return Self::default() };
        let (mut this, mut actions) =
            (Self { process, ..Self::default() }, <[Action; 64]>::new_zeroed());
        let thread = match subject.tid == subject.member.pid {
            true => Some(process.first_thread),
            false => subject.task.registry().thread_info_address(subject.tid),
        };
        let outcome = subject.peek_all([
            (process.memory, this.memory.as_mut_bytes()),
            (process.process_signals[0], actions.as_mut_bytes()),
            (process.process_signals[1], this.shared_pending.as_mut_bytes()),
            (thread.unwrap_or(0), this.thread.as_mut_bytes()),
        ]);
        let _ = outcome.and_then(|()| {
            subject.peek_all([
                (this.thread.signals[0], this.blocked.as_mut_bytes()),
                (this.thread.signals[1], this.pending.as_mut_bytes()),
                (FdTable::highest_address(this.thread.fd_labels), this.highest_fd.as_mut_bytes()),
            ])
        });
        for (bit, action) in actions.iter().enumerate() {
            match action.handler {
                Handler::DEFAULT => {}
                Handler::IGNORE => this.ignored |= 1 << bit,
                _ => this.caught |= 1 << bit,
            }
        }
        this
    }
}
