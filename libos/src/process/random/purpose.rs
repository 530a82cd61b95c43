//! Tells from the way that entropy is drawn that it seeds no generator of keys.

use sedge_pal::cpu::{self, Registers};

use super::peek;
use crate::memory::AddressSpace;

/// The key and salt of Python's hash tables.
const HASH_SECRET: u64 = 24;
/// The state of a Mersenne Twister, whose output is not meant to be secret.
const TWISTER: u64 = 624 * 4;

/// By the flags of `getrandom`. Those who make keys wait for entropy, and those who only harden a
/// hash table or an allocator do not.
pub(super) fn is_not_for_keys(len: usize, flags: u32) -> bool {
    flags & libc::GRND_INSECURE != 0 || flags & libc::GRND_NONBLOCK != 0 && len <= 32
}

/// By the buffer.
pub(super) fn is_no_seed(space: &AddressSpace, buffer: u64, len: u64) -> bool {
    matches!(len, HASH_SECRET | TWISTER) || is_python_bytes(space, buffer, len)
}

/// Go's `crypto/rand` asks the host on every call. A goroutine has its stack's bounds at r14.
pub(super) fn is_in_goroutine(space: &AddressSpace) -> bool {
    let Registers { r14, rsp, .. } = cpu::registers();
    peek(space, r14).is_some_and(|[low, high]: [u64; 2]| {
        (low..high).contains(&rsp) && (high - low).is_power_of_two()
    })
}

/// `os.urandom` asks the host on every call, straight into the `bytes` that it returns.
fn is_python_bytes(space: &AddressSpace, buffer: u64, len: u64) -> bool {
    const NO_HASH: u64 = u64::MAX;
    const WRITER_ROOM: u64 = 256;
    // From Python 3.15, a short one is in a `PyBytesWriter` on the heap that has no object yet.
    peek(space, buffer.wrapping_sub(16)) == Some([len, NO_HASH])
        || len <= WRITER_ROOM && peek(space, buffer.wrapping_add(WRITER_ROOM)) == Some([0, len])
}
