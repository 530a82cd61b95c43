//! What the LibOS implements, for the PAL to call.

use core::any::Any;

use crate::abi::SigInfo;
use crate::errno::{Errno, Result};
use crate::guest::GuestAddr;

/// A fault of a guest instruction, with what the processor said about it.
#[derive(Clone, Copy)]
pub struct Fault {
    pub info: SigInfo,
    pub error_code: u64,
    pub trap_number: u64,
    pub address: u64,
}

/// What the LibOS does when a guest's thread needs it. Each runs on the LibOS's stack, where
/// [`crate::cpu`] reads and changes the guest's registers.
pub trait Guest: Any + Send {
    /// The thread is about to run its first guest instruction. It starts with no signal handled.
    fn started(&self);

    /// Answers a syscall.
    fn syscall(&self, number: u64, args: &[u64; 6]) -> Reply;

    /// The answer to this syscall was that a signal has interrupted it.
    fn interrupted(&self, number: u64, cause: Errno);

    /// Answers `int 0x80`, whose numbers are those of another architecture.
    fn foreign_syscall(&self, number: u64) -> u64;

    /// The guest has left 64-bit mode, and cannot be taken back there.
    fn foreign_code(&self) -> !;

    /// The syscall that follows came the slow way, from the instruction at `site`.
    fn trapped(&self, site: GuestAddr);

    /// A guest instruction faulted.
    fn fault(&self, fault: &Fault);

    /// The thread is on its way back to the guest, and its attention was wanted.
    fn attention(&self);
}

/// The result of a syscall. Unlike a `Result` it is returned in registers, which allows tail calls.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reply {
    rax: u64,
    /// 1 or 0. A value such as that of `rt_sigreturn` may look like an error.
    is_error: u64,
}

impl From<Result<u64>> for Reply {
    #[inline(always)]
    fn from(result: Result<u64>) -> Self {
        Self { rax: result.unwrap_or_else(Errno::to_register), is_error: result.is_err().into() }
    }
}

impl Reply {
    pub fn result(self) -> Result<u64> {
        if self.is_error == 0 { Ok(self.rax) } else { Errno::check(self.rax) }
    }

    /// Tells `guest` if its call was interrupted, and gives the new value of rax.
    pub fn finish(self, guest: &dyn Guest, number: u64) -> u64 {
        match self.result() {
            Err(cause) if cause.is_interruption() => guest.interrupted(number, cause),
            _ => {}
        }
        self.rax
    }
}
