//! Decides how a site can be patched, and writes the code for it.
//!
//! A jump takes five bytes and `syscall` has two, so a neighbour moves to a trampoline:
//!
//! - The instruction *before*, if it has five bytes. The `syscall` stays, so nothing that jumps to
//!   it or past it is harmed.
//! - The instruction *after*, if it has three. The jump then covers its first byte, so the
//!   trampoline is placed to make that byte of the jump one that faults.
//!
//! A trampoline enters the LibOS through GS. Before that comes a *guard*, which faults if the guest
//! has a GS base of its own.

use core::ops::Range;

use sedge_pal::thread::{MARK, MARK_SLOT, SYSCALL_ENTRY_SLOT};
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

use crate::base::prelude::*;

pub(super) const SYSCALL: [u8; 2] = [0x0f, 0x05];
pub(super) const JUMP_LEN: usize = 5;
const LONGEST_INSTRUCTION: usize = 15;
/// How much code on either side of a site is looked at.
pub(super) const BEFORE: u64 = 64;
pub(super) const AFTER: u64 = 2 + LONGEST_INSTRUCTION as u64;
/// Where the moved instruction lies in a trampoline of the second kind.
const TAIL: u64 = 25;
/// Where such a trampoline has its guard, and so its entry.
const GUARD: u64 = 44;
const GUARD_LEN: u64 = 20;

/// Opcodes that are invalid or privileged, whatever follows them.
const FAULTING: [u8; 25] = [
    0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x27, 0x2f, 0x37, 0x3f, 0x60, 0x61, 0x6c, 0x6d, 0x6e,
    0x6f, 0xce, 0xec, 0xed, 0xee, 0xef, 0xf4, 0xfa, 0xfb,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Moved {
    /// The length of the instruction before.
    Before(u8),
    /// The length of the instruction after.
    After(u8),
}

fn decode(code: &[u8]) -> Option<(Instruction, usize)> {
    let instruction = InstDecoder::default().decode_slice(code).ok()?;
    let len = instruction.len().to_const() as usize;
    Some((instruction, len))
}

/// Whether the instruction does the same at any address.
fn is_movable(instruction: &Instruction) -> bool {
    use Opcode::*;
    let is_relative = |index| match instruction.operand(index) {
        Operand::MemDeref { base } | Operand::Disp { base, .. } => {
            base == RegSpec::rip() || base == RegSpec::eip()
        }
        _ => false,
    };
    matches!(
        instruction.opcode(),
        MOV | MOVZX | MOVSX | MOVSXD | LEA | CMP | TEST | ADD | SUB | AND | OR | XOR | NEG | NOP
    ) && !(0..instruction.operand_count()).any(is_relative)
}

/// Where the last instruction of `code` begins. x86 cannot be read backwards, so this reads forwards
/// from every place where the first could begin, and answers only if all the readings agree.
fn last_instruction(code: &[u8]) -> Option<usize> {
    let (mut visited, mut last) = (0u64, None);
    for mut at in 0..LONGEST_INSTRUCTION.min(code.len().saturating_sub(JUMP_LEN - 1)) {
        while at < code.len() && visited >> at & 1 == 0 {
            visited |= 1 << at;
            let Some((_, len)) = decode(&code[at..]) else { break };
            if at + len == code.len() && last.replace(at).is_some() {
                return None;
            }
            at += len;
        }
    }
    last
}

/// `before` ends at the site, `after` begins behind it, and `number` is the call being made.
pub(crate) fn choose(before: &[u8], after: &[u8], number: u32) -> Option<Moved> {
    let previous = || {
        let code = &before[last_instruction(before)?..];
        let contradicts = code[0] == 0xb8 && code[1..] != number.to_le_bytes();
        let (instruction, len) = decode(code)?;
        (len >= JUMP_LEN && is_movable(&instruction) && !contradicts)
            .then_some(Moved::Before(len as u8))
    };
    let next = || {
        let (instruction, len) = decode(after)?;
        ((JUMP_LEN - SYSCALL.len()..LONGEST_INSTRUCTION).contains(&len) && is_movable(&instruction))
            .then_some(Moved::After(len as u8))
    };
    // `mov eax, number` is the usual case, and the number bears the reading out. Otherwise prefer
    // the instruction after, whose start is certain.
    let loads_number =
        before.strip_suffix(&number.to_le_bytes()).is_some_and(|code| code.ends_with(&[0xb8]));
    if loads_number { previous().or_else(next) } else { next().or_else(previous) }
}

fn jump(from: u64, to: u64) -> Option<[u8; JUMP_LEN]> {
    let [a, b, c, d] =
        i32::try_from(to.wrapping_sub(from + JUMP_LEN as u64) as i64).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// Goes on `distance` bytes after its end, if GS points at the thread's block.
fn guard(distance: i8) -> Vec<u8> {
    let load_rcx = [&[0x65, 0x48, 0x8b, 0x0c, 0x25][..], &MARK_SLOT.to_le_bytes()].concat();
    let subtract = [&[0x48, 0x8d, 0x89][..], &(-MARK).to_le_bytes()].concat();
    let jump_if_zero_or_fault = [0xe3, (distance + 2) as u8, 0x0f, 0x0b];
    [&load_rcx[..], &subtract, &jump_if_zero_or_fault].concat()
}

impl Moved {
    /// The guest's code that the trampoline stands in for. The jump goes at its start.
    pub fn covered(self, site: u64) -> Range<u64> {
        match self {
            Self::Before(len) => site - u64::from(len)..site + 2,
            Self::After(len) => site..site + 2 + u64::from(len),
        }
    }

    /// The jump to a trampoline at `slot`, if one can lie there.
    pub fn jump_to(self, site: u64, slot: u64) -> Option<[u8; JUMP_LEN]> {
        let entry = if matches!(self, Self::Before(_)) { slot } else { slot + GUARD };
        let jump = jump(self.covered(site).start, entry)?;
        (matches!(self, Self::Before(_)) || FAULTING.contains(&jump[2])).then_some(jump)
    }

    /// The trampoline's code, given the bytes of [`Self::covered`].
    pub fn trampoline(self, site: u64, slot: u64, covered: &[u8]) -> Option<Vec<u8>> {
        let set_rcx = [&[0x48, 0xb9][..], &(site + 2).to_le_bytes()].concat();
        let enter = [&[0x65, 0xff, 0x24, 0x25][..], &SYSCALL_ENTRY_SLOT.to_le_bytes()].concat();
        Some(match self {
            Self::Before(len) => {
                let r11_from_rcx = [0x49, 0x89, 0xcb];
                [&covered[..len.into()], &guard(0), &set_rcx, &r11_from_rcx, &enter].concat()
            }
            Self::After(len) => {
                let r11_to_tail = [0x4c, 0x8d, 0x1d, enter.len() as u8, 0, 0, 0];
                let back = jump(slot + TAIL + u64::from(len), self.covered(site).end)?;
                let mut code = [&set_rcx[..], &r11_to_tail, &enter, &covered[2..], &back].concat();
                code.resize(GUARD as usize, 0xcc);
                [code, guard(-((GUARD + GUARD_LEN) as i8))].concat()
            }
        })
    }

    /// Where in the trampoline a thread goes on that wants the instruction after the site.
    pub fn tail(self, slot: u64) -> Option<u64> {
        matches!(self, Self::After(_)).then_some(slot + TAIL)
    }

    /// Where in the guest's own code a thread is, if it is `offset` bytes into the trampoline.
    pub fn guest_address(self, site: u64, offset: u64) -> u64 {
        match (self, offset) {
            (Self::Before(_), 0) => self.covered(site).start,
            (Self::Before(_), _) | (Self::After(_), ..TAIL | GUARD..) => site,
            (Self::After(_), TAIL) => site + 2,
            (Self::After(_), _) => self.covered(site).end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPARE: [u8; 6] = [0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];
    const RETURN: [u8; 1] = [0xc3];

    fn after_padding(code: &[u8], after: &[u8], number: u32) -> Option<Moved> {
        choose(&[&[0x90; 40], code].concat(), after, number)
    }

    #[test]
    fn moves_the_load_of_the_number() {
        assert_eq!(after_padding(&[0xb8, 39, 0, 0, 0], &RETURN, 39), Some(Moved::Before(5)));
        assert_eq!(after_padding(&[0xb8, 39, 0, 0, 0], &RETURN, 110), None);
    }

    #[test]
    fn sees_through_an_instruction_that_ends_like_that_load() {
        let store = [0xc7, 0x45, 0xb8, 39, 0, 0, 0];
        assert_eq!(after_padding(&store, &RETURN, 39), Some(Moved::Before(7)));
        // With nothing before it, `mov r8d, 39` can be read in two ways.
        assert_eq!(choose(&[0x41, 0xb8, 39, 0, 0, 0], &COMPARE, 39), Some(Moved::After(6)));
    }

    #[test]
    fn leaves_what_depends_on_its_address() {
        let relative = [0x48, 0x8d, 0x35, 1, 2, 3, 4];
        assert_eq!(after_padding(&relative, &relative, 1), None);
        assert_eq!(after_padding(&[0x31, 0xc0], &[0x0f, 0x84, 1, 2, 3, 4], 0), None);
    }

    #[test]
    fn the_tail_is_where_the_moved_instruction_lies() {
        let covered = [&SYSCALL[..], &COMPARE].concat();
        let code = Moved::After(6).trampoline(0x40_1000, 0x30_0000, &covered).unwrap();
        assert_eq!(code[TAIL as usize..][..6], COMPARE);
        assert_eq!(code.len() as u64, GUARD + GUARD_LEN);
    }
}
