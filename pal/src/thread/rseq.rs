//! Restartable sequences. The guest's code runs on the host's threads, so the host restarts them.

pub use crate::abi::Rseq;
use crate::context::current;
use crate::errno::Result;
use crate::guest::GuestAddr;

const UNREGISTER: u32 = 1;

/// `rseq`, with its flags.
pub fn call(rseq: Rseq, flags: u32) -> Result<()> {
    // SAFETY: the host writes only to the area, which is the guest's.
    unsafe { host!(SYS_rseq, GuestAddr(rseq.area), rseq.len, flags, rseq.signature) }?;
    current().rseq.set((flags & UNREGISTER == 0).then_some(rseq));
    Ok(())
}

/// What the thread has registered.
pub fn registered() -> Option<Rseq> {
    current().rseq.get()
}

/// The host writes to the area until this, or until the thread is gone.
#[inline]
pub fn unregister() {
    if let Some(rseq) = registered() {
        let _ = call(rseq, UNREGISTER);
    }
}
