//! How a guest's process begins on the host: by a fork, or anew from a checkpoint, which is bytes
//! that the LibOS wrote and can restore.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::takeover::{self, Takeover};
use crate::abi::Registers;
use crate::context::callbacks::Guest;
use crate::context::spawn::{self, Stack};
use crate::context::{self, Block, Inheritance, RUNNING, inbox};
use crate::errno::Result;
use crate::exit::fail_with;
use crate::fd::{self, Inherited};
use crate::memory::heap;
use crate::pid::HostPid;
use crate::{layout, signal, thread};

/// Builds a process's first thread from a checkpoint.
pub type Restore = fn(&[u8]) -> Box<dyn Guest>;

/// What a process that starts anew takes with it.
struct Handover {
    checkpoint: Vec<u8>,
    restore: Restore,
    inheritance: Inheritance,
    /// The host fds to keep, if there may be others.
    fds: Option<Inherited>,
}

/// The process has one thread, on the home block's stack, with host signals blocked.
extern "C" fn start_anew(block: &'static Block, handover: *const ()) -> ! {
    // SAFETY: the handover lies in the old heap, which is released only after its last use, and is
    // never dropped. No frame of the old state is returned to, and `Takeover` vouches for statics.
    unsafe {
        let handover = &*handover.cast::<Handover>();
        let old_heap = heap::reset();
        Block::forget_others();
        let block = block.emptied();
        RUNNING.store(1, Relaxed);
        block.prepare(&Registers::default(), &handover.inheritance);
        block.bind();
        if let Some(fds) = &handover.fds {
            fd::close_all_but(fds.numbers());
        }
        block.set_guest(fd::inheriting(|| (handover.restore)(&handover.checkpoint)));
        old_heap.release();
        spawn::enter_guest(block)
    }
}

fn switch_to(handover: Handover) -> ! {
    let Ok(home) = Block::home() else { fail_with(format_args!("out of memory")) };
    // SAFETY: the handover is on the heap, and the callers have the process to themselves.
    unsafe { spawn::switch(home, start_anew, Box::into_raw(Box::new(handover)).cast()) }
}

/// Turns this process into a guest's. All that it has allocated is thrown away, and the host fds
/// that are not in `fds`, if given, are closed.
pub fn become_guest(
    _: Takeover,
    checkpoint: Vec<u8>,
    fds: Option<Inherited>,
    restore: Restore,
) -> ! {
    assert!(!layout::is_guest_process());
    takeover::leave_c_library();
    // SAFETY: the old stack is left before `restore` runs, and `Takeover` vouches that the old
    // heap, which holds the handover, lies in the window.
    unsafe { layout::retreat_to_window() };
    inbox::block_all();
    signal::catch_all();
    switch_to(Handover { checkpoint, restore, inheritance: Inheritance::default(), fds })
}

/// Starts this guest process anew without the host's `execve`. The caller is the thread that it
/// began with and has stopped receiving signals; all others, and any vfork child, are ending.
pub fn restart(checkpoint: Vec<u8>, fds: Inherited, restore: Restore) -> ! {
    let block = context::current();
    assert!(block.is_home() && block.vfork_children.get() == 0);
    // Threads that the LibOS has seen end may have a few instructions left.
    while RUNNING.load(Acquire) > 1 || !Block::trim(0) {
        thread::yield_now();
    }
    switch_to(Handover { checkpoint, restore, inheritance: Inheritance::default(), fds: Some(fds) })
}

/// How a new process is tied to its creator.
#[derive(Clone, Copy)]
pub struct ForkOptions {
    /// What the parent is sent when the child ends.
    pub exit_signal: u8,
    /// The child's parent is the creator's parent.
    pub clone_parent: bool,
}

impl ForkOptions {
    pub(crate) fn flags(self) -> i32 {
        i32::from(self.exit_signal) | if self.clone_parent { libc::CLONE_PARENT } else { 0 }
    }
}

/// Starts a child that inherits guest memory copy-on-write and the caller's vector state, and
/// builds the rest from `checkpoint`. It closes the host fds that are not in `fds`, if given.
pub fn fork(
    fork_options: ForkOptions,
    checkpoint: Vec<u8>,
    fds: Option<Inherited>,
    restore: Restore,
) -> Result<HostPid> {
    takeover::pass_on_own_pages();
    let inheritance = context::current().inheritance();
    let handover = Box::new(Handover { checkpoint, restore, inheritance, fds });
    let handover = ptr::from_ref(&*handover).cast();
    // SAFETY: the child has its own copy of the home block and the heap, and one thread.
    unsafe {
        spawn::clone(fork_options.flags(), Block::home()?, Stack::Empty, None, start_anew, handover)
    }
}

/// Turns the copy of a guest that [`fork_single_threaded`] has made into the child. It borrows nothing.
pub trait AfterFork: 'static {
    type Guest: Guest;

    fn renew(&self, guest: &mut Self::Guest);

    /// Runs next, as [`Guest::started`] would.
    fn begin(&self, guest: &Self::Guest);
}

/// Whether the caller is the thread that the process began with, and nothing is left of any other.
pub fn is_single_threaded() -> bool {
    RUNNING.load(Acquire) == 1
        && context::current().is_home()
        && context::current().vfork_children.get() == 0
        // SAFETY: that is the one thread.
        && (unsafe { Block::is_none_retired() } || Block::trim(0))
}

/// Like [`fork`], but the child keeps the heap. The caller [`is_single_threaded`] and holds no lock. What its
/// frames own is never dropped in the child.
pub fn fork_single_threaded<R: AfterFork>(
    fork_options: ForkOptions,
    after_fork: &R,
) -> Result<HostPid> {
    extern "C" fn run<R: AfterFork>(block: &'static Block, after_fork: *const ()) -> ! {
        let inheritance = block.inheritance();
        // SAFETY: the after_fork lies in a frame above this one. Those frames are never returned to,
        // so their borrows of the guest and the block have ended, and there is no other thread.
        let (after_fork, guest, block) =
            unsafe { (&*after_fork.cast::<R>(), block.take_guest(), block.emptied()) };
        let guest = guest.and_then(|guest| (guest as Box<dyn Any>).downcast::<R::Guest>().ok());
        let Some(mut guest) = guest else {
            fail_with(format_args!("a fork found no guest to renew"))
        };
        block.prepare(&Registers::default(), &inheritance);
        after_fork.renew(&mut guest);
        block.set_guest(guest);
        thread::with_guest(|guest| guest.map(|guest| after_fork.begin(guest)));
        spawn::enter_guest(block)
    }
    assert!(is_single_threaded());
    takeover::pass_on_own_pages();
    let (block, after_fork) = (context::current(), ptr::from_ref(after_fork).cast());
    // SAFETY: the child has its own copy of the block and of this stack, and one thread.
    unsafe { spawn::clone(fork_options.flags(), block, Stack::Callers, None, run::<R>, after_fork) }
}

/// A child that shares this process's memory until it executes a program or ends.
pub struct VforkChild {
    pub pid: HostPid,
    block: &'static Block,
}

/// Starts a child in this address space, with a heap, a stack and host fds of its own. `restore`
/// builds its state there. Returns once it has, or the child has died.
pub fn vfork(
    fork_options: ForkOptions,
    fds: Option<&Inherited>,
    restore: &(dyn Fn() -> Box<dyn Guest> + Sync),
) -> Result<VforkChild> {
    type Argument<'a> = (Option<&'a Inherited>, &'a dyn Fn() -> Box<dyn Guest>);
    const RESTORED: u32 = 2;
    extern "C" fn run(block: &'static Block, argument: *const ()) -> ! {
        block.bind();
        // SAFETY: the parent keeps the argument until `occupied` changes.
        let (fds, restore) = unsafe { *argument.cast::<Argument>() };
        // SAFETY: the child has its own copies of the fds, whose owners are in the parent.
        block.set_guest(unsafe {
            fds.inspect(|fds| fd::close_all_but(fds.numbers()));
            fd::inheriting(restore)
        });
        block.occupied.store(RESTORED, Release);
        // SAFETY: the word lives as long as the block.
        let _ = unsafe { host!(SYS_futex, block.occupied.as_ptr(), libc::FUTEX_WAKE, 1) };
        spawn::enter_guest(block)
    }

    assert!(layout::is_guest_process());
    let (parent, block) = (context::current(), Block::obtain()?);
    block.prepare(&Registers::default(), &parent.inheritance().in_same_memory());
    block.is_vfork_child.set(true);
    heap::expect_private_heaps();
    let argument: Argument = (fds, restore);
    let flags = fork_options.flags() | libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID;
    // SAFETY: the block is unused, and the argument outlives the child's use of it.
    let pid = unsafe {
        spawn::clone(flags, block, Stack::Empty, None, run, (&raw const argument).cast())
    }
    .inspect_err(|_| block.abandon())?;
    parent.vfork_children.update(|count| count + 1);
    let child = VforkChild { pid, block };
    child.wait_while(1);
    Ok(child)
}

impl VforkChild {
    fn wait_while(&self, value: u32) {
        let word = &self.block.occupied;
        while word.load(Acquire) == value {
            // SAFETY: the word lives as long as the block.
            let _ = unsafe { host!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, 0) };
        }
    }

    /// Sleeps until the child has executed a program or ended.
    pub fn wait(&self) -> Result<()> {
        let word = &self.block.occupied;
        loop {
            let value = word.load(Acquire);
            if value == 0 {
                return Ok(());
            }
            // SAFETY: the word lives as long as the block.
            match unsafe { host_blocking!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, 0) } {
                Err(error) if error.is_interruption() => return Err(error),
                _ => {}
            }
        }
    }
}

impl Drop for VforkChild {
    fn drop(&mut self) {
        self.block.retire();
        context::current().vfork_children.update(|count| count - 1);
    }
}

/// A plain fork, which returns `None` in the child. The caller [`is_single_threaded`], and the
/// child runs no guest code before it goes on to [`restart`].
pub fn fork_plain(fork_options: ForkOptions) -> Result<Option<HostPid>> {
    assert!(is_single_threaded());
    // SAFETY: with one thread, the child inherits no held lock.
    let child = unsafe { host!(SYS_clone, fork_options.flags(), 0, 0, 0, 0) }?;
    Ok((child != 0).then_some(HostPid::returned(child)))
}
