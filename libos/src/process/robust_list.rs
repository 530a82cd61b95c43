//! Releases the robust futexes of a thread that ends.

use core::sync::atomic::Ordering::Relaxed;

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use sedge_pal::ipc::futex::{ANY_BIT, Futex};

use super::Thread;
use crate::base::prelude::*;

abi_struct! {
    /// `struct robust_list_head`. The lowest bit of a link marks a priority-inheritance futex.
    Head { first: u64, futex_offset: u64, pending: u64 }
}

/// Linux's bound, against a list that loops.
const LONGEST: usize = 2048;

pub(crate) fn release(thread: &Thread) {
    let address = thread.robust_list.swap(0, Relaxed);
    if address != 0 {
        // A damaged list ends the walk, and is nobody's error.
        let _ = walk(thread.tid, address);
    }
}

fn walk(tid: Pid, address: u64) -> Result<()> {
    let head: Head = In::new(GuestAddr(address)).read()?;
    let word = |link: u64| GuestAddr((link & !1).wrapping_add(head.futex_offset));
    let mut link = head.first;
    for _ in 0..LONGEST {
        if link & !1 == address {
            break;
        }
        let next = In::<u64>::new(GuestAddr(link & !1)).read();
        if link != head.pending {
            abandon(word(link), tid, false)?;
        }
        link = next?;
    }
    if head.pending & !1 == 0 { Ok(()) } else { abandon(word(head.pending), tid, true) }
}

pub(crate) fn abandon(address: GuestAddr, tid: Pid, is_pending: bool) -> Result<()> {
    let mut seen: u32 = In::new(address).read()?;
    // The thread may have ended between unlocking and waking the next owner.
    let mut must_wake = is_pending && seen & FUTEX_TID_MASK == 0;
    while seen & FUTEX_TID_MASK == tid as u32 {
        let found =
            pal::guest::compare_exchange(address, seen, seen & FUTEX_WAITERS | FUTEX_OWNER_DIED)?;
        if core::mem::replace(&mut seen, found) == found {
            must_wake = found & FUTEX_WAITERS != 0;
            break;
        }
    }
    if must_wake {
        Futex { address, private: false }.wake(1, ANY_BIT)?;
    }
    Ok(())
}
