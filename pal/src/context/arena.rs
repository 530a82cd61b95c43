//! A heap that can be emptied, whatever state it is in.

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::ptr;

use talc::DefaultBinning;
use talc::base::Talc;
use talc::base::binning::Binning;

use crate::layout::{map_own, unmap_own};
use crate::sync::Mutex;

pub(crate) const FIRST_CHUNK: usize = 192 << 10;

/// The head of a mapping that the heap took from the host.
struct Chunk {
    next: *mut Chunk,
    len: usize,
}

/// Where a heap gets memory: first `spare`, then ever larger mappings.
#[derive(Debug)]
pub(crate) struct Chunks {
    spare: *mut u8,
    has_claimed_spare: bool,
    newest: *mut Chunk,
}

// SAFETY: the chunks belong to the heap and to no thread.
unsafe impl Send for Chunks {}

impl Chunks {
    pub(crate) fn holds(&self, address: *mut u8) -> bool {
        let mut all = [(self.spare, FIRST_CHUNK)].into_iter().chain(self.iter());
        all.any(|(start, len)| address.addr().wrapping_sub(start.addr()) < len)
    }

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
        let (start, len) = if core::mem::replace(&mut talc.source.has_claimed_spare, true) {
            let needed = layout.size().checked_add(layout.align() + FIRST_CHUNK).ok_or(())?;
            let grown = FIRST_CHUNK << talc.source.iter().count().min(7);
            let len = needed.max(grown).checked_next_multiple_of(4096).ok_or(())?;
            let chunk = map_own(len).map_err(drop)?.cast::<Chunk>();
            // SAFETY: the mapping is fresh, aligned and larger than its head.
            unsafe { chunk.write(Chunk { next: talc.source.newest, len }) };
            talc.source.newest = chunk;
            (chunk.wrapping_add(1).cast(), len - size_of::<Chunk>())
        } else {
            (talc.source.spare, FIRST_CHUNK)
        };
        // SAFETY: the range is this heap's alone until the heap is thrown away.
        unsafe { talc.claim(start, len) }.map(drop).ok_or(())
    }
}

pub(crate) struct Heap(UnsafeCell<Mutex<Talc<Chunks, DefaultBinning>>>);

// SAFETY: the cell is only written by `clear`, whose caller has the heap to itself.
unsafe impl Sync for Heap {}

impl Heap {
    /// `spare` is [`FIRST_CHUNK`] bytes that nothing else uses.
    pub(crate) const fn new(spare: *mut u8) -> Self {
        Self(UnsafeCell::new(Mutex::new(Talc::new(Chunks {
            spare,
            has_claimed_spare: false,
            newest: ptr::null_mut(),
        }))))
    }

    pub(crate) fn talc(&self) -> &Mutex<Talc<Chunks, DefaultBinning>> {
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
