//! How a host thread begins, whether it is a thread, a forked child or a vfork child.

use core::arch::asm;

use super::block::{Block, current};
use super::{entry, inbox};
use crate::allowlist::SYS_clone;
use crate::errno::{Errno, Result};
use crate::exit::fail_with;
use crate::guest::GuestAddr;
use crate::layout;
use crate::pid::HostPid;

pub(crate) type Start = extern "C" fn(&'static Block, *const ()) -> !;

/// Where on its block's stack a new host task begins.
pub(crate) enum Stack {
    Empty,
    /// Below its copy of the caller's frames.
    Callers,
}

/// Calls `start(block, argument)` on the block's stack in a new host task. Host signals are blocked
/// there, since GS and the signal stack are still the caller's.
///
/// # Safety
/// In the new task, nothing else may use `block`, and `argument` must be what `start` expects.
pub(crate) unsafe fn clone(
    flags: i32,
    block: &'static Block,
    stack: Stack,
    fs: Option<GuestAddr>,
    start: Start,
    argument: *const (),
) -> Result<HostPid> {
    let result: u64;
    let stack = match stack {
        Stack::Empty => block.stack_top(),
        Stack::Callers => 0,
    };
    inbox::block_all();
    // SAFETY: the child never leaves this block of assembly except into `start`, on its own stack.
    unsafe {
        asm!("syscall", "test rax, rax", "jnz 2f",
            "xor ebp, ebp", "mov rdi, r14", "mov rsi, r13", "call r12", "2:",
            inlateout("rax") SYS_clone.number() as u64 => result, in("rdi") u64::from(flags as u32),
            in("rsi") stack, in("rdx") 0u64, in("r10") block.occupied.as_ptr(),
            in("r8") fs.unwrap_or_default().0, in("r12") start, in("r13") argument,
            in("r14") block, lateout("rcx") _, lateout("r11") _);
    }
    current().inbox.unblock();
    Errno::check(result).map(HostPid::returned)
}

/// Calls `start(block, argument)` on the block's stack, in this thread.
///
/// # Safety
/// As for [`clone`], and `argument` must not lie on that stack.
pub(crate) unsafe fn switch(block: &'static Block, start: Start, argument: *const ()) -> ! {
    // SAFETY: the frames that are left behind are never returned to.
    unsafe {
        asm!("mov rsp, rdi", "xor ebp, ebp", "call rax", in("rax") start,
            in("rdi") block.stack_top(), in("rsi") argument, options(noreturn));
    }
}

/// Has every syscall from outside Sedge's code trap, and runs the guest.
pub(crate) fn enter_guest(block: &'static Block) -> ! {
    if catch_syscalls().is_err() {
        fail_with(format_args!("the host has no Syscall User Dispatch (Linux 5.11 and later do)"));
    }
    block.guest().started();
    block.inbox.unblock();
    // SAFETY: the block is bound to this thread and holds the guest's registers.
    unsafe { entry::sedge_exit() }
}

fn catch_syscalls() -> Result<u64> {
    const PR_SET_SYSCALL_USER_DISPATCH: u32 = 59;
    const ON: u32 = 1;
    let code = layout::own_code();
    // SAFETY: without a selector the call takes no pointer.
    unsafe {
        host!(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, ON, code.start, code.end - code.start, 0)
    }
}
