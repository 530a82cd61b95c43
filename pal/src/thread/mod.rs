//! Host threads that run guest code.

pub mod rseq;
pub mod schedule;

use alloc::boxed::Box;
use core::any::Any;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::abi::Registers;
pub use crate::context::callbacks::{Guest, Reply};
pub use crate::context::entry::make_syscall;
use crate::context::{Block, RUNNING, current, spawn};
pub use crate::context::{MARK, MARK_SLOT, SYSCALL_ENTRY_SLOT};
use crate::errno::Result;
use crate::guest::GuestAddr;
use crate::layout;
use crate::pid::HostPid;
pub use crate::pid::host_tid;

/// Starts a thread that runs `guest` with the caller's vector state and these registers. It has
/// the caller's umask and host working directory, or with `shares_fs` false, copies of them.
pub fn spawn(
    guest: Box<dyn Guest>,
    registers: &Registers,
    fs: Option<GuestAddr>,
    shares_fs: bool,
) -> Result<HostPid> {
    assert!(layout::is_guest_process());
    let block = Block::obtain()?;
    block.prepare(registers, &current().inheritance().in_same_memory());
    block.set_guest(guest);
    let tls = fs.map_or(0, |_| libc::CLONE_SETTLS);
    let flags = libc::CLONE_VM
        | if shares_fs { libc::CLONE_FS } else { 0 }
        | libc::CLONE_FILES
        | libc::CLONE_SIGHAND
        | libc::CLONE_THREAD
        | libc::CLONE_SYSVSEM
        | libc::CLONE_CHILD_CLEARTID
        | tls;
    extern "C" fn run(block: &'static Block, _: *const ()) -> ! {
        block.bind();
        spawn::enter_guest(block)
    }
    RUNNING.fetch_add(1, Relaxed);
    // SAFETY: the block is unused, and the new thread takes nothing else from this one.
    let spawned =
        unsafe { spawn::clone(flags, block, spawn::Stack::Empty, fs, run, core::ptr::null()) };
    spawned.inspect_err(|_| {
        block.abandon();
        RUNNING.fetch_sub(1, Relaxed);
    })
}

/// Ends the current thread once the LibOS has returned, instead of going back to the guest.
pub fn exit_on_return(status: u8) {
    current().exit_status.set(Some(status));
    want_attention();
}

/// Ends the current thread at once. What its frames and its guest own is never dropped.
pub fn exit_now() -> ! {
    current().exit_without_guest(0)
}

/// Gives the thread a umask and a host working directory of its own.
pub fn unshare_fs() -> Result<()> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_unshare, libc::CLONE_FS) }.map(drop)
}

/// Has [`Guest::attention`] called before the guest runs again, and refuses to sleep until then.
#[inline]
pub fn want_attention() {
    current().attention.store(1, Relaxed);
}

/// Whether attention is wanted, as it is after a signal has cut a host call short.
#[inline]
pub fn wants_attention() -> bool {
    current().attention.load(Relaxed) != 0
}

/// Whether attention was wanted. Clears the request, so the caller must act on every cause.
#[inline]
pub fn take_attention() -> bool {
    current().attention.swap(0, Relaxed) != 0
}

/// Lends the current thread's guest, if it has one of that type yet.
pub fn with_guest<G: Guest, T>(work: impl FnOnce(Option<&G>) -> T) -> T {
    let guest = layout::is_guest_process().then(|| current().try_guest()).flatten();
    work(guest.and_then(|guest| (guest as &dyn Any).downcast_ref()))
}

pub fn yield_now() {
    // SAFETY: takes no argument and cannot fail.
    let _ = unsafe { host!(SYS_sched_yield) };
}

/// Names the host thread, for the host's `ps` and debuggers. The name ends at the first NUL.
pub fn set_name(name: &[u8; 16]) {
    // SAFETY: reads at most 16 bytes.
    let _ = unsafe { host!(SYS_prctl, libc::PR_SET_NAME, name.as_ptr()) };
}

/// Runs `work` on a thread that has a copy of the host fds, and waits for it.
///
/// That thread receives no signal and has no guest. Closing a file there drops no lock of the
/// process's, and `work` must close each fd that it opens.
pub fn with_unshared_fds<T>(work: impl FnOnce() -> T) -> Result<T> {
    extern "C" fn run(block: &'static Block, argument: *const ()) -> ! {
        block.bind();
        // SAFETY: the creator lends the closure, and does nothing until this thread is gone.
        unsafe {
            (*argument.cast::<&mut dyn FnMut()>().cast_mut())();
            let _ = host!(SYS_close_range, 0, u32::MAX, 0);
            loop {
                let _ = host!(SYS_exit, 0);
            }
        }
    }
    let (mut work, mut result) = (Some(work), None);
    let mut call: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    let flags = libc::CLONE_VM
        | libc::CLONE_FS
        | libc::CLONE_SIGHAND
        | libc::CLONE_THREAD
        | libc::CLONE_CHILD_CLEARTID;
    assert!(layout::is_guest_process());
    let block = Block::obtain()?;
    // SAFETY: the block is unused, and the closure outlives the thread.
    unsafe { spawn::clone(flags, block, spawn::Stack::Empty, None, run, (&raw mut call).cast()) }
        .inspect_err(|_| block.abandon())?;
    while block.occupied.load(Acquire) != 0 {
        // SAFETY: the word lives as long as the block.
        let _ = unsafe { host!(SYS_futex, block.occupied.as_ptr(), libc::FUTEX_WAIT, 1, 0) };
    }
    block.retire();
    Ok(result.expect("the thread ends only after its work"))
}
