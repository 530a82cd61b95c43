//! What each thread has of its own: one mapping of `guard | stack | Block | signal stack | heap`.
//! Only a vfork child touches the last part, whose pages then serve the next one.

use alloc::boxed::Box;
use core::arch::asm;
use core::cell::{Cell, UnsafeCell};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use memoffset::offset_of;

use super::arena::{FIRST_CHUNK, Heap};
use super::callbacks::{Fault, Guest};
use super::fds::FdScope;
use super::gs;
use super::inbox::Inbox;
use crate::abi::{Registers, Rseq};
use crate::errno::Result;
use crate::host::ATTENTION_SLOT;
use crate::layout::{map_own, unmap_own};
use crate::sync::Mutex;

const GUARD: usize = 4096;
/// The block shares its page with the top of the stack, so that a shallow call touches one page.
const BLOCK_AT: usize = (512 << 10) - size_of::<Block>();
const SIGNAL_STACK: usize = 32 << 10;
const MAPPING: usize = BLOCK_AT + size_of::<Block>() + SIGNAL_STACK + FIRST_CHUNK;
/// How many blocks of ended threads are kept for new ones.
const KEPT: usize = 16;

/// Guest code makes a syscall by jumping through this offset from GS, with the address of its next
/// instruction in rcx and the address to go on at in r11.
pub const SYSCALL_ENTRY_SLOT: u32 = offset_of!(Block, syscall_entry) as u32;
/// It may do so only if the 64 bits at this offset from GS hold [`MARK`]. Otherwise the guest has a
/// GS base of its own.
pub const MARK_SLOT: u32 = offset_of!(Block, mark) as u32;
pub const MARK: i32 = -0x5ed6_e65b;

/// How many of the process's threads have not yet retired their blocks.
pub(crate) static RUNNING: AtomicU32 = AtomicU32::new(1);

// The assembly in `entry.rs`.
unsafe extern "C" {
    fn sedge_gramine_entry();
    fn sedge_syscall_entry();
}

/// Why the signal handler sent a thread into the LibOS.
#[derive(Default)]
pub(crate) enum Event {
    #[default]
    Interrupt,
    Syscall,
    ForeignSyscall,
    ForeignCode,
    Fault(Fault),
}

/// Only its own thread and that thread's signal handler use a block, once it has started.
#[repr(C, align(64))]
pub(crate) struct Block {
    this: *const Block,
    syscall_entry: unsafe extern "C" fn(),
    pub(crate) resume: Cell<u64>,
    /// The C libraries that Gramine patches jump through offset 24.
    gramine_entry: unsafe extern "C" fn(),
    pub(crate) attention: AtomicU32,
    /// Cleared by the host when the thread is gone, or has executed a program.
    pub(crate) occupied: AtomicU32,
    pub(crate) registers: Cell<Registers>,
    mark: i64,
    pub(crate) xmm: Cell<[u128; 16]>,
    /// The guest's GS base, if it has set one.
    pub(crate) has_gs_base: Cell<bool>,
    pub(crate) gs_base: Cell<u64>,
    pub(crate) rseq: Cell<Option<Rseq>>,
    guest: UnsafeCell<Option<Box<dyn Guest>>>,
    pub(crate) event: Cell<Event>,
    pub(crate) exit_status: Cell<Option<u8>>,
    pub(crate) is_vfork_child: Cell<bool>,
    pub(crate) uses_shared_heap: Cell<bool>,
    /// How many vfork children this thread holds. Their blocks are not retired until then.
    pub(crate) vfork_children: Cell<u32>,
    pub(crate) fds: FdScope,
    /// See `clock::end_of`.
    pub(crate) wait_end: Cell<i64>,
    pub(crate) repeats_wait: Cell<bool>,
    pub(crate) heap: Heap,
    next_retired: Cell<Option<&'static Block>>,
    pub(crate) inbox: Inbox,
}

const _: () = assert!(offset_of!(Block, this) == 0 && offset_of!(Block, gramine_entry) == 24);
const _: () = assert!(offset_of!(Block, attention) == ATTENTION_SLOT);
// The trampolines in a snapshot hold these.
const _: () = assert!(SYSCALL_ENTRY_SLOT == 8 && MARK_SLOT == 184);

/// What a new thread or process takes over from the block of its creator.
#[derive(Clone, Copy, Default)]
pub(crate) struct Inheritance {
    xmm: [u128; 16],
    gs_base: Option<u64>,
    rseq: Option<Rseq>,
}

impl Inheritance {
    /// As on the host, one that shares its creator's memory has no restartable sequences.
    pub(crate) fn in_same_memory(self) -> Self {
        Self { rseq: None, ..self }
    }
}

/// The one block that a forked child inherits, and moves to.
static HOME: AtomicPtr<Block> = AtomicPtr::new(ptr::null_mut());

struct Retired(Cell<Option<&'static Block>>);

// SAFETY: of a retired block, only the link (under the lock) and the atomic word are used.
unsafe impl Send for Retired {}

static mut RETIRED: Mutex<Retired> = Mutex::new(Retired(Cell::new(None)));

fn retired() -> &'static Mutex<Retired> {
    let retired = &raw const RETIRED;
    // SAFETY: only `Block::forget_others` writes it, in a process with one thread.
    unsafe { &*retired }
}

fn exists() -> bool {
    !HOME.load(Relaxed).is_null()
}

/// The calling thread's block. In a process that runs no guest, GS is null and this faults.
#[inline(always)]
pub(crate) fn current() -> &'static Block {
    let block: *const Block;
    // SAFETY: GS points at the thread's block, which starts with its own address and outlives the
    // thread. `Block` is not `Sync`, so the reference stays on this thread.
    unsafe {
        asm!("mov {}, gs:[0]", out(reg) block, options(nostack, preserves_flags, readonly, pure));
        &*block
    }
}

impl Block {
    /// Writes a new block over whatever was there, without dropping it.
    ///
    /// # Safety
    /// `this` must be the place of a block in a mapping that no other thread uses.
    unsafe fn write(this: *mut Self) -> &'static Self {
        let block = Self {
            this,
            syscall_entry: sedge_syscall_entry,
            resume: Cell::new(0),
            gramine_entry: sedge_gramine_entry,
            attention: AtomicU32::new(0),
            occupied: AtomicU32::new(1),
            registers: Cell::default(),
            mark: MARK.into(),
            xmm: Cell::default(),
            has_gs_base: Cell::new(false),
            gs_base: Cell::new(0),
            rseq: Cell::new(None),
            guest: UnsafeCell::new(None),
            event: Cell::default(),
            exit_status: Cell::new(None),
            is_vfork_child: Cell::new(false),
            uses_shared_heap: Cell::new(false),
            vfork_children: Cell::new(0),
            fds: FdScope::new(),
            wait_end: Cell::new(0),
            repeats_wait: Cell::new(false),
            heap: Heap::new(Self::first_chunk(this)),
            next_retired: Cell::new(None),
            inbox: Inbox::new(),
        };
        // SAFETY: the caller gives a place that is ours to write.
        unsafe {
            this.write(block);
            &*this
        }
    }

    fn first_chunk(this: *const Self) -> *mut u8 {
        this.wrapping_add(1).cast::<u8>().cast_mut().wrapping_add(SIGNAL_STACK)
    }

    fn map() -> Result<&'static Self> {
        let start = map_own(MAPPING)?;
        // SAFETY: the mapping is fresh, and the block lies inside it, aligned.
        unsafe {
            host!(SYS_mprotect, start, GUARD, libc::PROT_NONE)
                .inspect_err(|_| unmap_own(start, MAPPING))?;
            Ok(Self::write(start.add(BLOCK_AT).cast()))
        }
    }

    /// The block of the process's first thread, which is made on first use.
    pub(crate) fn home() -> Result<&'static Self> {
        if !exists() {
            HOME.store(Self::map()?.this.cast_mut(), Relaxed);
        }
        // SAFETY: the home block is never unmapped.
        Ok(unsafe { &*HOME.load(Relaxed) })
    }

    pub(crate) fn is_home(&self) -> bool {
        ptr::eq(self, HOME.load(Relaxed))
    }

    /// Whether the list of retired blocks is empty, which this finds out without a write.
    ///
    /// # Safety
    /// The process must have one thread.
    pub(crate) unsafe fn is_none_retired() -> bool {
        // SAFETY: no other thread can be changing the list.
        !retired().is_locked() && unsafe { (*retired().data_ptr()).0.get().is_none() }
    }

    /// Forgets all other blocks, in a process that starts anew.
    ///
    /// # Safety
    /// The process must have one thread.
    pub(crate) unsafe fn forget_others() {
        // SAFETY: no other thread exists. A fork does not inherit the other blocks' mappings.
        unsafe { (&raw mut RETIRED).write(Mutex::new(Retired(Cell::new(None)))) };
    }

    /// Empties the block for a new process.
    ///
    /// # Safety
    /// The process must have one thread, which uses nothing that the block held.
    pub(crate) unsafe fn emptied(&self) -> &'static Self {
        // SAFETY: passed on to the caller.
        unsafe { Self::write(self.this.cast_mut()) }
    }

    /// A block for a new thread or vfork child: that of an ended one, if there is any.
    pub(crate) fn obtain() -> Result<&'static Self> {
        if let Some(block) = Self::take_vacant(0) {
            // SAFETY: its thread is gone, and it has left the list.
            return Ok(unsafe { Self::write(block.this.cast_mut()) });
        }
        let block = Self::map()?;
        // SAFETY: changes only what a fork inherits.
        let _ = unsafe { host!(SYS_madvise, block.start(), MAPPING, libc::MADV_DONTFORK) };
        Ok(block)
    }

    /// Takes a block whose thread is gone off the list, unless there are only `keep` such blocks.
    fn take_vacant(mut keep: usize) -> Option<&'static Self> {
        let list = retired().lock();
        let mut link = &list.0;
        while let Some(block) = link.get() {
            if block.occupied.load(Acquire) == 0 {
                if keep == 0 {
                    link.set(block.next_retired.get());
                    // SAFETY: what a vfork child allocated for itself has ended with it.
                    unsafe { block.heap.clear(Self::first_chunk(block.this)).release() };
                    return Some(block);
                }
                keep -= 1;
            }
            link = &block.next_retired;
        }
        None
    }

    /// Unmaps the blocks of ended threads, except for the first `keep`. Returns whether none is left.
    pub(crate) fn trim(keep: usize) -> bool {
        while let Some(block) = Self::take_vacant(keep) {
            // SAFETY: its thread is gone, and it has left the list.
            unsafe { unmap_own(block.start(), MAPPING) };
        }
        retired().lock().0.get().is_none()
    }

    /// Offers the block for reuse as soon as its thread is gone.
    pub(crate) fn retire(&self) {
        if !self.is_home() {
            Self::trim(KEPT);
            let list = retired().lock();
            // SAFETY: the mapping stays until the block is taken off the list again.
            self.next_retired.set(list.0.replace(Some(unsafe { &*self.this })));
        }
    }

    /// Gives back a block whose thread never started.
    pub(crate) fn abandon(&self) {
        self.drop_guest();
        self.occupied.store(0, Relaxed);
        self.retire();
    }

    /// Ends this thread. What the host still had for it alone ends with it, as on Linux.
    pub(crate) fn exit(&self, status: u8) -> ! {
        self.drop_guest();
        self.exit_without_guest(status)
    }

    pub(crate) fn exit_without_guest(&self, status: u8) -> ! {
        self.retire();
        // A vfork child that was never retired may be using the heap for ever.
        if !self.is_vfork_child.get() && self.vfork_children.get() == 0 {
            RUNNING.fetch_sub(1, Release);
        }
        loop {
            // SAFETY: nothing on this stack is used again.
            let _ = unsafe { host!(SYS_exit, status) };
        }
    }

    fn start(&self) -> *mut u8 {
        self.this.cast::<u8>().cast_mut().wrapping_sub(BLOCK_AT)
    }

    pub(crate) fn stack_top(&self) -> u64 {
        self.this as u64
    }

    pub(crate) fn stack_holds(&self, rsp: u64) -> bool {
        (self.start() as u64..=self.stack_top()).contains(&rsp)
    }

    pub(crate) fn guest_gs_base(&self) -> Option<u64> {
        self.has_gs_base.get().then(|| self.gs_base.get())
    }

    pub(crate) fn set_guest_gs_base(&self, base: Option<u64>) {
        self.gs_base.set(base.unwrap_or(0));
        self.has_gs_base.set(base.is_some());
    }

    pub(crate) fn inheritance(&self) -> Inheritance {
        Inheritance { xmm: self.xmm.get(), gs_base: self.guest_gs_base(), rseq: self.rseq.get() }
    }

    pub(crate) fn prepare(&self, registers: &Registers, inheritance: &Inheritance) {
        self.registers.set(*registers);
        self.resume.set(registers.rip);
        self.xmm.set(inheritance.xmm);
        self.set_guest_gs_base(inheritance.gs_base);
        self.rseq.set(inheritance.rseq);
    }

    /// The block whose signal stack starts here.
    ///
    /// # Safety
    /// It must be the calling thread's signal stack.
    pub(crate) unsafe fn below(signal_stack: *const Self) -> &'static Self {
        // SAFETY: `bind` has put the stack just above the block.
        unsafe { &*signal_stack.sub(1) }
    }

    /// Makes GS point at the block, and returns what the guest had put there, if anything.
    pub(crate) fn take_gs(&self) -> Option<u64> {
        let (own, found) = (self.this as u64, gs::read());
        (found != own).then(|| {
            gs::write(own);
            found
        })
    }

    /// Makes this the calling thread's block.
    pub(crate) fn bind(&self) {
        let stack = libc::stack_t {
            ss_sp: self.this.wrapping_add(1).cast_mut().cast(),
            ss_flags: 0,
            ss_size: SIGNAL_STACK,
        };
        gs::write(self.this as u64);
        // SAFETY: it points into the mapping, which outlives the thread. The call cannot fail.
        let _ = unsafe { host!(SYS_sigaltstack, &raw const stack, 0) };
    }

    pub(crate) fn set_guest(&self, guest: Box<dyn Guest>) {
        // SAFETY: called before the guest runs, when nothing borrows the cell.
        unsafe { *self.guest.get() = Some(guest) };
    }

    /// # Safety
    /// No method of the guest may be running, or ever be returned to.
    pub(crate) unsafe fn take_guest(&self) -> Option<Box<dyn Guest>> {
        // SAFETY: nothing borrows the cell then.
        unsafe { (*self.guest.get()).take() }
    }

    fn drop_guest(&self) {
        // SAFETY: called when no method of the guest is running.
        drop(unsafe { self.take_guest() });
    }

    #[inline(always)]
    pub(crate) fn try_guest(&self) -> Option<&dyn Guest> {
        // SAFETY: the cell changes only while no method of the guest is running.
        unsafe { (*self.guest.get()).as_deref() }
    }

    #[inline(always)]
    pub(crate) fn guest(&self) -> &dyn Guest {
        self.try_guest().expect("guest code runs only after `set_guest`")
    }
}
