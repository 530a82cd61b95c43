//! Guest memory. It is only ever copied, and a fault in a copy becomes `EFAULT`.
//!
//! No Rust reference points into guest memory. A guest's address among Sedge's own may be read, but
//! a write there faults, be it ours or the host's: see `layout`.

use core::marker::PhantomData;
use core::{fmt, ops};

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::errno::{EFAULT, Result};
use crate::host::Word;
use crate::layout::{self, USER_END};

/// An address that the guest chose. It may be anything.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct GuestAddr(pub u64);

impl GuestAddr {
    pub const NULL: Self = Self(0);

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }
}

/// Wraps, like the CPU's address arithmetic: the access then faults.
impl ops::Add<usize> for GuestAddr {
    type Output = Self;

    #[inline]
    fn add(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset as u64))
    }
}

impl fmt::Debug for GuestAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_null() { f.write_str("NULL") } else { write!(f, "{:#x}", self.0) }
    }
}

/// An address at which it is sound to write: the guest's, or in place of one of Sedge's, a page that
/// is never mapped.
impl Word for GuestAddr {
    #[inline(always)]
    fn word(self) -> u64 {
        if layout::is_own(self.0) { USER_END } else { self.0 }
    }
}

// Leaf functions that return 0, or 1 when the signal handler sends them to `sedge_access_failed`.
core::arch::global_asm!(
    ".pushsection .text.sedge_access,\"ax\",@progbits",
    ".globl sedge_access_begin, sedge_access_failed, sedge_copy, sedge_copy_string",
    ".globl sedge_compare_exchange, sedge_xrstor",
    "sedge_access_begin:",
    "sedge_copy:",
    "cmp rdx, 256",
    "ja 5f",
    "sub rdx, 8",
    "jb 3f",
    "2: mov rax, [rsi]",
    "mov [rdi], rax",
    "add rsi, 8",
    "add rdi, 8",
    "sub rdx, 8",
    "jae 2b",
    "3: test dl, 4",
    "jz 32f",
    "mov eax, [rsi]",
    "mov [rdi], eax",
    "add rsi, 4",
    "add rdi, 4",
    "32: and edx, 3",
    "jz 6f",
    "5: mov rcx, rdx",
    "rep movsb",
    "6: xor eax, eax",
    "ret",
    // (to, from, limit, &mut len): stops at a NUL, which it does not count.
    "sedge_copy_string:",
    "xor r8d, r8d",
    "2: cmp r8, rdx",
    "jae 3f",
    "movzx eax, byte ptr [rsi + r8]",
    "test al, al",
    "jz 3f",
    "mov [rdi + r8], al",
    "inc r8",
    "jmp 2b",
    "3: mov [rcx], r8",
    "xor eax, eax",
    "ret",
    // (word, &mut expected, new)
    "sedge_compare_exchange:",
    "mov eax, [rsi]",
    "lock cmpxchg [rdi], edx",
    "mov [rsi], eax",
    "xor eax, eax",
    "ret",
    // (area, features)
    "sedge_xrstor:",
    "mov eax, esi",
    "xor edx, edx",
    "xrstor64 [rdi]",
    "xor eax, eax",
    "ret",
    "sedge_access_failed:",
    "mov eax, 1",
    "ret",
    ".popsection",
);

unsafe extern "C" {
    pub(crate) fn sedge_access_begin();
    pub(crate) fn sedge_access_failed();
    pub(crate) fn sedge_xrstor(area: *const u8, features: u32) -> u32;
    fn sedge_copy(to: u64, from: u64, len: usize) -> u32;
    fn sedge_copy_string(to: *mut u8, from: u64, limit: usize, len: &mut usize) -> u32;
    fn sedge_compare_exchange(word: u64, expected: &mut u32, new: u32) -> u32;
}

#[inline]
pub(crate) fn outcome(failed: u32) -> Result<()> {
    if failed == 0 { Ok(()) } else { Err(EFAULT) }
}

#[inline]
pub fn read(from: GuestAddr, to: &mut [u8]) -> Result<()> {
    // SAFETY: writes only `to`; a fault on the guest's side is recovered.
    outcome(unsafe { sedge_copy(to.as_mut_ptr() as u64, from.0, to.len()) })
}

/// An aligned value of 4 or 8 bytes is stored at once.
#[inline]
pub fn write(to: GuestAddr, from: &[u8]) -> Result<()> {
    // SAFETY: writes only guest memory; a fault there is recovered.
    outcome(unsafe { sedge_copy(to.word(), from.as_ptr() as u64, from.len()) })
}

/// Copies up to a NUL and returns the length without it, which is `to.len()` if none was found.
#[inline]
pub fn read_string(from: GuestAddr, to: &mut [u8]) -> Result<usize> {
    let mut len = 0;
    // SAFETY: writes at most `to.len()` bytes to `to`; a fault on the guest's side is recovered.
    outcome(unsafe { sedge_copy_string(to.as_mut_ptr(), from.0, to.len(), &mut len) })?;
    Ok(len)
}

/// Atomically stores `new` if the word holds `expected`. Returns what it held.
pub fn compare_exchange(word: GuestAddr, mut expected: u32, new: u32) -> Result<u32> {
    if !word.0.is_multiple_of(4) {
        return Err(EFAULT);
    }
    // SAFETY: writes only guest memory and `expected`; a fault is recovered.
    outcome(unsafe { sedge_compare_exchange(word.word(), &mut expected, new) })?;
    Ok(expected)
}

macro_rules! buffer {
    ($(#[$doc:meta])* $name:ident, $slice:ty, $address:expr) => {
        $(#[$doc])*
        ///
        /// It is the guest's memory, which goes to the host without a copy, or the LibOS's own.
        /// The layout is that of `struct iovec`.
        #[repr(C)]
        pub struct $name<'a> {
            pub(crate) start: u64,
            pub(crate) len: usize,
            borrow: PhantomData<$slice>,
        }

        impl<'a> $name<'a> {
            #[inline]
            pub fn guest(start: GuestAddr, len: usize) -> Self {
                Self { start: $address(start), len, borrow: PhantomData }
            }

            #[inline]
            pub fn own(bytes: $slice) -> Self {
                let len = bytes.len();
                let start = core::ptr::NonNull::from(bytes).cast::<u8>().as_ptr() as u64;
                Self { start, len, borrow: PhantomData }
            }
        }
    };
}

buffer!(
    /// Bytes that a host call reads.
    Source, &'a [u8], |start: GuestAddr| start.0
);
buffer!(
    /// Room that a host call fills.
    Sink, &'a mut [u8], Word::word
);

impl Source<'_> {
    /// A copy of no more than `most` of its bytes.
    pub fn first(&self, most: usize) -> Result<alloc::vec::Vec<u8>> {
        let mut bytes = alloc::vec![0; self.len.min(most)];
        read(GuestAddr(self.start), &mut bytes).map(|()| bytes)
    }

    /// The same bytes, for another call.
    pub fn again(&self) -> Source<'_> {
        Source { start: self.start, len: self.len, borrow: PhantomData }
    }
}

impl Sink<'_> {
    /// The same room, for another call.
    pub fn again(&mut self) -> Sink<'_> {
        Sink { start: self.start, len: self.len, borrow: PhantomData }
    }

    /// As `getxattr` does: no room asks for the length, and too little is an error.
    pub fn fill(self, bytes: &[u8]) -> Result<usize> {
        match self.len {
            0 => Ok(()),
            room if room < bytes.len() => Err(crate::errno::ERANGE),
            // SAFETY: a sink may be written for its length; a fault is recovered.
            _ => outcome(unsafe { sedge_copy(self.start, bytes.as_ptr() as u64, bytes.len()) }),
        }
        .map(|()| bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::random;

    #[test]
    fn the_host_writes_no_memory_of_sedges_by_a_guests_address() {
        let mut own = [0_u8; 32];
        let address = GuestAddr(own.as_mut_ptr() as u64);
        assert_eq!(random(Sink::guest(address, own.len()), 0), Err(EFAULT));
        assert_eq!(own, [0; 32]);
        assert_eq!(GuestAddr::NULL.word(), 0);
    }

    #[test]
    fn a_copy_of_any_length_is_exact() {
        let from: [u8; 300] = core::array::from_fn(|index| (index % 251) as u8 + 1);
        for len in 0..from.len() {
            let mut to = [0; 300];
            read(GuestAddr(from.as_ptr() as u64), &mut to[..len]).unwrap();
            assert!(to[..len] == from[..len] && to[len..].iter().all(|&byte| byte == 0), "{len}");
        }
    }
}
