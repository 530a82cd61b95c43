//! Finds the code on whose behalf the C library makes a call.

use sedge_pal::cpu::{self, Registers};

use super::{peek, word};
use crate::memory::{AddressSpace, Content, Protection};

/// How many words of the stack are searched. That is enough to get out of `fread`.
const DEPTH: u64 = 128;

/// Whether both addresses lie in the code of one program or library.
pub(super) fn are_together(space: &AddressSpace, one: u64, other: u64) -> bool {
    space.areas.get_key_value(&one).is_some_and(|(range, _)| range.contains(&other))
}

fn is_return_address(space: &AddressSpace, address: u64) -> bool {
    let is_code = space.areas.get(&address).is_some_and(|area| {
        area.content == Content::File && area.protection.contains(Protection::PROT_EXEC)
    });
    let ends_in_call = |code: [u8; 7]| {
        let is_indirect = |len: usize| code[7 - len] == 0xff && code[8 - len] >> 3 & 7 == 2;
        code[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
    };
    is_code && peek(space, address.wrapping_sub(7)).is_some_and(ends_in_call)
}

/// Whether the code there only hands a call's result to what sets `errno`, as musl's wrappers do.
fn is_in_wrapper(space: &AddressSpace, address: u64) -> bool {
    const MOVE_RESULT_AND_JUMP: [u8; 4] = [0x48, 0x89, 0xc7, 0xe9];
    peek(space, address)
        .is_some_and(|code: [u8; 8]| code.windows(4).any(|it| it == MOVE_RESULT_AND_JUMP))
}

/// An address that tells the code which made the current call from other code that makes it.
///
/// It may be fooled by a stale word on the stack. The call then seems to come from a new place,
/// and nothing excuses that.
pub(crate) fn find(space: &AddressSpace) -> u64 {
    let Registers { rip, rsp, .. } = cpu::registers();
    let words = (0..DEPTH).map_while(|index| word(rsp.wrapping_add(8 * index)));
    let mut returns = words.filter(|&address| is_return_address(space, address));
    let outside = returns.clone().find(|&address| !are_together(space, rip, address));
    // A static program has no outside.
    outside.or_else(|| returns.find(|&address| !is_in_wrapper(space, address))).unwrap_or(rip)
}
