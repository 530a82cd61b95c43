//! What it takes to save a running process and to build it again.

use core::sync::atomic::Ordering::Acquire;

use crate::errno::Result;
use crate::fd::HostFd;
use crate::process::Kinship;
use crate::thread::{Block, HostPid, spawn};

/// Runs `work` on a thread that has a copy of the host fds, and waits for it.
///
/// That thread receives no signal and has no guest. Closing a file there drops no lock of the
/// process's, and no fd that it opens outlives it.
pub fn aside<T>(work: impl FnOnce() -> T) -> Result<T> {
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

/// A plain fork, which returns `None` in the child. The process has never had a second thread or
/// run guest code, and the child goes on to [`crate::process::restart`] or exits.
pub fn split(kinship: Kinship) -> Result<Option<HostPid>> {
    // SAFETY: with one thread, the child inherits no held lock.
    let child = unsafe { host!(SYS_clone, kinship.flags(), 0, 0, 0, 0) }?;
    Ok((child != 0).then_some(child as HostPid))
}

impl HostFd {
    /// Throws away the next event of an epoll list, and says whether there was one.
    pub fn discard_event(&self) -> Result<bool> {
        let mut event = [0_u32; 3];
        // SAFETY: writes at most one struct epoll_event, which is packed to that size.
        unsafe { host!(SYS_epoll_pwait, self, event.as_mut_ptr(), 1, 0, 0, 8) }
            .map(|count| count != 0)
    }

    /// Makes `number` a copy of this fd, for a checkpoint that names it. Whatever held that number
    /// must never be used or dropped.
    pub fn copy_to(&self, number: i32) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_dup3, self, number, libc::O_CLOEXEC) }.map(drop)
    }
}
