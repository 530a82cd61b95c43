//! The allocator, whose whole state a new process can throw away.
//!
//! A process that starts from a checkpoint begins with an empty heap, so **no `static` may hold a
//! pointer to allocated memory**. A vfork child shares its parent's address space but allocates
//! from a heap of its own, which the parent discards afterwards: the child can be killed at any
//! moment without leaving a leak or a held lock behind.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use talc::DefaultBinning;
use talc::base::Talc;
use talc::base::binning::Binning;

use crate::memory::{map_own, unmap_own};
use crate::sync::Mutex;
use crate::thread;

const FIRST_CHUNK: usize = 192 << 10;

/// The head of a mapping that the heap took from the host.
struct Chunk {
    next: *mut Chunk,
    len: usize,
}

/// Where a heap gets memory: first `spare`, then ever larger mappings.
#[derive(Debug)]
pub(crate) struct Chunks {
    spare: *mut u8,
    newest: *mut Chunk,
}

// SAFETY: the chunks belong to the heap and to no thread.
unsafe impl Send for Chunks {}

impl Chunks {
    fn iter(&self) -> impl Iterator<Item = (*mut u8, usize)> {
        let mut chunk = self.newest;
        core::iter::from_fn(move || {
            // SAFETY: each link is null or the head of a live mapping, read before it is yielded.
            let &Chunk { next, len } = unsafe { chunk.as_ref() }?;
            Some((core::mem::replace(&mut chunk, next).cast(), len))
        })
    }

    /// # Safety
    /// Nothing allocated from these chunks may be used again.
    pub(crate) unsafe fn release(self) {
        for (start, len) in self.iter() {
            // SAFETY: the caller is done with the memory.
            unsafe { unmap_own(start, len) };
        }
    }
}

// SAFETY: `acquire` does not allocate, and hands over memory that nothing else uses.
unsafe impl talc::source::Source for Chunks {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        let spare = core::mem::take(&mut talc.source.spare);
        let (start, len) = if spare.is_null() {
            let needed = layout.size().checked_add(layout.align() + FIRST_CHUNK).ok_or(())?;
            let grown = FIRST_CHUNK << talc.source.iter().count().min(7);
            let len = needed.max(grown).checked_next_multiple_of(4096).ok_or(())?;
            let chunk = map_own(len).map_err(drop)?.cast::<Chunk>();
            // SAFETY: the mapping is fresh, aligned and larger than its head.
            unsafe { chunk.write(Chunk { next: talc.source.newest, len }) };
            talc.source.newest = chunk;
            (chunk.wrapping_add(1).cast(), len - size_of::<Chunk>())
        } else {
            (spare, FIRST_CHUNK)
        };
        // SAFETY: the range is this heap's alone until the heap is thrown away.
        unsafe { talc.claim(start, len) }.map(drop).ok_or(())
    }
}

pub(crate) struct Heap(UnsafeCell<Mutex<Talc<Chunks, DefaultBinning>>>);

// SAFETY: the cell is only written by `clear`, whose caller has the heap to itself.
unsafe impl Sync for Heap {}

impl Heap {
    pub(crate) const fn new(spare: *mut u8) -> Self {
        Self(UnsafeCell::new(Mutex::new(Talc::new(Chunks { spare, newest: ptr::null_mut() }))))
    }

    fn talc(&self) -> &Mutex<Talc<Chunks, DefaultBinning>> {
        // SAFETY: see `Sync` above.
        unsafe { &*self.0.get() }
    }

    /// Makes the heap empty, whatever state it was in, and returns the mappings that it had.
    ///
    /// # Safety
    /// No other thread may use the heap, and nothing allocated so far may be freed later.
    pub(crate) unsafe fn clear(&self, spare: *mut u8) -> Chunks {
        // SAFETY: the caller has the heap to itself. The list of chunks is whole at every moment.
        let old = unsafe { self.0.get().replace(Self::new(spare).0.into_inner()) };
        old.into_inner().source
    }
}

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
    let block = thread::current();
    block.is_vfork_child.get().then_some(&block.heap)
}

/// While this lives, a vfork child allocates from its parent's heap. It is for the state that
/// describes the address space, which the two have in common.
pub struct SharedHeap(Option<bool>);

impl SharedHeap {
    #[inline]
    pub fn enter() -> Self {
        Self(private_heap().map(|_| thread::current().uses_shared_heap.replace(true)))
    }
}

impl Drop for SharedHeap {
    #[inline]
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            thread::current().uses_shared_heap.set(before);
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
    let holds = |heap: &&Heap| {
        let talc = heap.talc().lock();
        talc.source.iter().any(|(start, len)| address.addr().wrapping_sub(start.addr()) < len)
    };
    private_heap().filter(holds).unwrap_or(&SHARED)
}

// SAFETY: talc upholds the contract, and each block goes back to the heap that it came from.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let private = private_heap().filter(|_| !thread::current().uses_shared_heap.get());
        // SAFETY: the caller gives a size above zero.
        let block = unsafe { private.unwrap_or(&SHARED).talc().lock().allocate(layout) };
        // `std` would report a null block through the C library, which cannot run on a guest's thread.
        let Some(block) = block else {
            crate::process::fail_with(format_args!("out of memory for {} bytes", layout.size()))
        };
        block.as_ptr()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives a live block with its layout.
        unsafe { owner(block).talc().lock().deallocate(block, layout) }
    }
}
