//! Raw host calls, each of which `allowlist` must have declared.

use alloc::vec::Vec;
use core::arch::asm;
use core::mem::MaybeUninit;

use crate::allowlist::Call;
use crate::errno::{EINTR, EINVAL, Errno, Result};

/// Makes a host call that does not sleep: `host!(SYS_close, fd)`. Unsafe, as the call may be.
macro_rules! host {
    ($number:ident $(, $arg:expr)* $(,)?) => {
        $crate::host::call($crate::allowlist::$number, $crate::host::pad([$($crate::host::Word::word($arg)),*]))
    };
}

/// Like [`host!`], for a call that may sleep and must end when the thread's attention is wanted.
/// Only a guest's thread may make one.
macro_rules! host_blocking {
    ($number:ident $(, $arg:expr)* $(,)?) => {
        $crate::host::blocking_call(
            $crate::allowlist::$number,
            $crate::host::pad([$($crate::host::Word::word($arg)),*]),
        )
    };
}

/// Makes a declared `ioctl` request: `ioctl!(fd, TIOCGSID, &raw mut id)`. With `blocking:` before
/// the fd, it is like [`host_blocking!`].
macro_rules! ioctl {
    (blocking: $($rest:tt)*) => { ioctl!(@blocking_call $($rest)*) };
    (@$how:ident $fd:expr, $request:expr, $argument:expr) => {{
        use $crate::host::Word;
        let (call, args) = $request.call(Word::word($fd), Word::word($argument));
        $crate::host::$how(call, args)
    }};
    ($($rest:tt)*) => { ioctl!(@call $($rest)*) };
}

/// What fits in an argument register.
pub(crate) trait Word {
    fn word(self) -> u64;
}

macro_rules! integer_words {
    ($($integer:ty)*) => {$(
        impl Word for $integer {
            #[inline(always)]
            fn word(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integer_words!(bool u8 u16 i32 u32 i64 u64 isize usize);

impl<T> Word for *const T {
    #[inline(always)]
    fn word(self) -> u64 {
        self as u64
    }
}

impl<T> Word for *mut T {
    #[inline(always)]
    fn word(self) -> u64 {
        self as u64
    }
}

/// `None` is a null pointer.
impl<T> Word for Option<&T> {
    #[inline(always)]
    fn word(self) -> u64 {
        self.map_or(0, |value| core::ptr::from_ref(value) as u64)
    }
}

#[inline(always)]
pub(crate) fn pad<const N: usize>(given: [u64; N]) -> [u64; 6] {
    let mut args = [0; 6];
    args[..N].copy_from_slice(&given);
    args
}

/// # Safety
/// The call must not invalidate memory that Rust refers to, and each pointer in `args` must be
/// valid for what the call does with it, or else be the word of a `GuestAddr`.
#[inline(always)]
pub(crate) unsafe fn call(call: Call, args: [u64; 6]) -> Result<u64> {
    let result;
    // SAFETY: the caller vouches for the call; the instruction clobbers only rcx and r11.
    unsafe {
        asm!("syscall", inlateout("rax") call.number() as u64 => result, in("rdi") args[0],
            in("rsi") args[1], in("rdx") args[2], in("r10") args[3], in("r8") args[4],
            in("r9") args[5], lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    Errno::check(result)
}

/// The offset from GS of the word that says whether the thread's attention is wanted.
pub(crate) const ATTENTION_SLOT: usize = 32;

// The one host call that can be interrupted: the signal handler sends a thread that is between
// `sedge_blocking` and `sedge_blocking_end` to `sedge_blocking_refused`.
core::arch::global_asm!(
    ".pushsection .text.sedge_blocking,\"ax\",@progbits",
    ".globl sedge_blocking, sedge_blocking_end, sedge_blocking_refused",
    ".p2align 4",
    // rcx is zero until the syscall instruction has run once.
    "sedge_blocking:",
    "cmp dword ptr gs:[{attention}], 0",
    "jne sedge_blocking_refused",
    "syscall",
    "sedge_blocking_end:",
    "ret",
    "sedge_blocking_refused:",
    "mov rax, -{not_begun}",
    "test rcx, rcx",
    "jz 2f",
    "mov rax, -{was_asleep}",
    "2: ret",
    ".popsection",
    attention = const ATTENTION_SLOT,
    not_begun = const Errno::ERESTARTNOINTR.0,
    was_asleep = const Errno::ERESTARTSYS.0,
);

unsafe extern "C" {
    pub(crate) fn sedge_blocking();
    pub(crate) fn sedge_blocking_end();
    pub(crate) fn sedge_blocking_refused();
}

/// # Safety
/// As for [`call`], and the thread must have a block.
#[inline(always)]
pub(crate) unsafe fn blocking_call(call: Call, args: [u64; 6]) -> Result<u64> {
    let result;
    // SAFETY: the caller vouches for the call; the stub clobbers only what `syscall` does.
    unsafe {
        asm!("call {}", sym sedge_blocking, inlateout("rax") call.number() as u64 => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2], in("r10") args[3],
            in("r8") args[4], in("r9") args[5], inout("rcx") 0u64 => _, out("r11") _);
    }
    Errno::check(result)
}

/// Repeats a call of the LibOS's own until no signal interrupts it.
pub(crate) fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match call() {
            Err(EINTR) => {}
            result => return result,
        }
    }
}

/// Lends `text` with a terminating NUL. Text that holds a NUL gives `EINVAL`.
#[inline(always)]
pub(crate) fn with_c_string<T>(
    text: &[u8],
    call: impl FnOnce(*const u8) -> Result<T>,
) -> Result<T> {
    let (mut short, mut long) = ([MaybeUninit::uninit(); 192], Vec::new());
    call(terminate(text, &mut short, &mut long)?)
}

#[inline(never)]
fn terminate(text: &[u8], short: &mut [MaybeUninit<u8>], long: &mut Vec<u8>) -> Result<*const u8> {
    if text.contains(&0) {
        return Err(EINVAL);
    }
    if text.len() >= short.len() {
        *long = [text, b"\0"].concat();
        return Ok(long.as_ptr());
    }
    short[..text.len()].write_copy_of_slice(text);
    short[text.len()].write(0);
    Ok(short.as_ptr().cast())
}

#[cfg(test)]
mod tests {
    use core::ffi::CStr;

    use super::*;

    #[test]
    fn text_of_any_length_is_terminated() {
        for len in [0, 1, 191, 192, 193, 5000] {
            let text = alloc::vec![b'a'; len];
            // SAFETY: the text ends in NUL while it is lent.
            let lent =
                with_c_string(&text, |at| Ok(unsafe { CStr::from_ptr(at.cast()) }.count_bytes()));
            assert_eq!(lent, Ok(len));
        }
        assert_eq!(with_c_string(b"a\0b", |_| Ok(())), Err(EINVAL));
    }
}
