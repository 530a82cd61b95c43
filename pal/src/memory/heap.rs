//! The allocator, whose whole state a new process can throw away.
//!
//! A process that starts from a checkpoint begins with an empty heap, so **no `static` may hold a
//! pointer to allocated memory**. A vfork child shares its parent's address space but allocates
//! from a heap of its own, which the parent discards afterwards: the child can be killed at any
//! moment without leaving a leak or a held lock behind.

use core::alloc::{GlobalAlloc, Layout};
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::context;
use crate::context::arena::{Chunks, FIRST_CHUNK, Heap};
use crate::layout::PAGE;

/// Two first chunks that successive heaps take in turn, so that a small process maps nothing and
/// its checkpoint stays readable while the next heap is built from it.
static mut SPARES: [[u8; FIRST_CHUNK]; 2] = [[0; FIRST_CHUNK]; 2];
static RESETS: AtomicUsize = AtomicUsize::new(0);
static SHARED: Heap = Heap::new((&raw mut SPARES).cast());
/// Set once a vfork child may be running. Until then there may be no thread block to look at.
static PRIVATE_HEAPS: AtomicBool = AtomicBool::new(false);

pub(crate) fn expect_private_heaps() {
    PRIVATE_HEAPS.store(true, Relaxed);
}

/// Starts an empty heap. The old one stays readable until the result is released.
///
/// # Safety
/// As for [`Heap::clear`].
pub(crate) unsafe fn reset() -> Chunks {
    PRIVATE_HEAPS.store(false, Relaxed);
    let turn = (RESETS.fetch_add(1, Relaxed) + 1) % 2;
    // SAFETY: passed on to the caller. The other spare belongs to the heap before the last.
    unsafe { SHARED.clear((&raw mut SPARES).cast::<u8>().wrapping_add(turn * FIRST_CHUNK)) }
}

#[inline]
fn private_heap() -> Option<&'static Heap> {
    if !PRIVATE_HEAPS.load(Relaxed) {
        return None;
    }
    let block = context::current();
    block.is_vfork_child.get().then_some(&block.heap)
}

/// While this lives, a vfork child allocates from its parent's heap. It is for the state that
/// describes the address space, which the two have in common.
pub struct SharedHeap(Option<bool>, PhantomData<*const ()>);

impl SharedHeap {
    #[inline]
    pub fn enter() -> Self {
        Self(private_heap().map(|_| context::current().uses_shared_heap.replace(true)), PhantomData)
    }
}

impl Drop for SharedHeap {
    #[inline]
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            context::current().uses_shared_heap.set(before);
        }
    }
}

/// Keeps other threads from allocating, so that a child that `work` forks finds the heap whole.
/// The process runs no guest, and `work` must not allocate.
pub fn while_locked<T>(work: impl FnOnce() -> T) -> T {
    let _held = SHARED.talc().lock();
    work()
}

/// The `#[global_allocator]` of any program that runs guests.
pub struct Allocator;

fn owner(address: *mut u8) -> &'static Heap {
    private_heap().filter(|heap| heap.talc().lock().source.holds(address)).unwrap_or(&SHARED)
}

// SAFETY: talc upholds the contract, and each block goes back to the heap that it came from.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let private = private_heap().filter(|_| !context::current().uses_shared_heap.get());
        // SAFETY: the caller gives a size above zero.
        let block = unsafe { private.unwrap_or(&SHARED).talc().lock().allocate(layout) };
        // `std` would report a null block through the C library, which cannot run on a guest's thread.
        let Some(block) = block else {
            crate::exit::fail_with(format_args!("out of memory for {} bytes", layout.size()))
        };
        block.as_ptr()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives a live block with its layout, and is done with it.
        unsafe {
            if layout.size() >= LARGE {
                discard(block, layout.size());
            }
            owner(block).talc().lock().deallocate(block, layout)
        }
    }
}

/// The pages of a block this large go back to the host, since a heap itself never shrinks.
const LARGE: usize = 4 << 20;

/// # Safety
/// The range is a block of a heap, and its content is not used again.
#[cold]
unsafe fn discard(block: *mut u8, len: usize) {
    let start = block.addr().next_multiple_of(PAGE as usize);
    let len = (block.addr() + len - start) & !(PAGE as usize - 1);
    // SAFETY: these pages lie wholly in the block.
    let _ = unsafe { host!(SYS_madvise, start, len, libc::MADV_DONTNEED) };
}
