//! Raw host syscalls. Nothing outside this crate can name a syscall number.

use alloc::vec::Vec;
use core::arch::asm;
use core::mem::MaybeUninit;

use crate::errno::{EINVAL, Errno, Result};

/// Makes a host call that does not sleep: `host!(SYS_close, fd)`. Unsafe, as the call may be.
macro_rules! host {
    ($number:ident $(, $arg:expr)* $(,)?) => {
        $crate::host::call(libc::$number, $crate::host::pad([$($crate::host::Word::word($arg)),*]))
    };
}

/// Like [`host!`], for a call that may sleep and must end when the thread's attention is wanted.
/// Only a guest's thread may make one.
macro_rules! host_blocking {
    ($number:ident $(, $arg:expr)* $(,)?) => {
        $crate::entry::blocking_call(
            libc::$number,
            $crate::host::pad([$($crate::host::Word::word($arg)),*]),
        )
    };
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
/// valid for what the call does with it, or else point into guest memory.
#[inline(always)]
pub(crate) unsafe fn call(number: i64, args: [u64; 6]) -> Result<u64> {
    let result;
    // SAFETY: the caller vouches for the call; the instruction clobbers only rcx and r11.
    unsafe {
        asm!("syscall", inlateout("rax") number as u64 => result, in("rdi") args[0],
            in("rsi") args[1], in("rdx") args[2], in("r10") args[3], in("r8") args[4],
            in("r9") args[5], lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    Errno::check(result)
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
