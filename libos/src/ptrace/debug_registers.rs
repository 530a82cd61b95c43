//! Hardware breakpoints and watchpoints, without the hardware: a thread that has any runs one
//! instruction at a time. A write counts if it changes the value.

use sedge_pal::cpu::{self, Registers};
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Opcode, Operand, RegSpec, Segment};

use crate::base::prelude::*;
use crate::memory::USER_END;

const STATUS: usize = 6;
const CONTROL: usize = 7;
/// The bits of the status that always read as 1, and the one for a single step.
const RESERVED: u64 = 0xffff_0ff0;
const STEPPED: u64 = 1 << 14;
const EXECUTE: u64 = 0;
const PORT: u64 = 2;
const READ_OR_WRITE: u64 = 3;

#[derive(Clone, Copy, Default)]
pub(super) struct DebugRegisters {
    /// The status is kept with its reserved bits inverted.
    words: [u64; 8],
    /// What was watched, before the instruction that is running.
    values: [u64; 4],
    /// A bit for each watchpoint that this instruction reads.
    accessed: u64,
}

#[derive(Clone, Copy)]
struct Breakpoint {
    index: usize,
    address: u64,
    kind: u64,
    len: u64,
}

impl Breakpoint {
    fn value(self) -> u64 {
        let mut bytes = [0; 8];
        let _ = pal::guest::read(GuestAddr(self.address), &mut bytes[..self.len as usize]);
        u64::from_ne_bytes(bytes)
    }
}

impl DebugRegisters {
    pub fn get(&self, index: usize) -> u64 {
        self.words[index] ^ if index == STATUS { RESERVED } else { 0 }
    }

    pub fn set(&mut self, index: usize, value: u64) -> Result<()> {
        let mut new = *self;
        new.words[index] = match index {
            4 | 5 => return Err(EIO),
            STATUS => value ^ RESERVED,
            ..4 if value >= USER_END => return Err(EINVAL),
            _ => value,
        };
        let is_valid = |it: Breakpoint| {
            it.kind != PORT
                && it.address.is_multiple_of(it.len)
                && (it.kind != EXECUTE || it.len == 1)
        };
        if !new.enabled().all(is_valid) {
            return Err(EINVAL);
        }
        *self = new;
        Ok(())
    }

    fn enabled(&self) -> impl Iterator<Item = Breakpoint> + use<> {
        let words = self.words;
        (0..4).filter(move |index| words[CONTROL] >> (2 * index) & 3 != 0).map(move |index| {
            let setting = words[CONTROL] >> (16 + 4 * index);
            let len = [1, 2, 8, 4][(setting >> 2 & 3) as usize];
            Breakpoint { index, address: words[index], kind: setting & 3, len }
        })
    }

    pub fn are_in_use(&self) -> bool {
        self.enabled().next().is_some()
    }

    /// The thread is about to run an instruction.
    pub fn before_step(&mut self, registers: &Registers) {
        self.accessed = 0;
        for it in self.enabled().filter(|it| it.kind != EXECUTE) {
            self.values[it.index] = it.value();
            let overlaps = |(start, len): (u64, u64)| {
                start < it.address + it.len && it.address < start.saturating_add(len)
            };
            if it.kind == READ_OR_WRITE && memory_operand(registers).is_some_and(overlaps) {
                self.accessed |= 1 << it.index;
            }
        }
    }

    /// Returns whether the step is to raise SIGTRAP, as it does if the tracer `has_asked` for it.
    pub fn after_step(&mut self, rip: u64, has_asked: bool) -> bool {
        let is_hit = |it: &Breakpoint| match it.kind {
            EXECUTE => it.address == rip,
            _ => it.value() != self.values[it.index],
        };
        let hits = self.enabled().filter(is_hit).fold(self.accessed, |all, it| all | 1 << it.index);
        let status = hits | if has_asked { STEPPED } else { 0 };
        if status != 0 {
            self.words[STATUS] = status;
        }
        status != 0
    }
}

/// The address and length of the memory that the next instruction names.
fn memory_operand(at: &Registers) -> Option<(u64, u64)> {
    let byte = |offset| In::<u8>::new(GuestAddr(at.rip) + offset).read().ok();
    let code: Vec<_> = (0..15).map_while(byte).collect();
    let instruction = InstDecoder::default().decode_slice(&code).ok()?;
    if matches!(instruction.opcode(), Opcode::LEA | Opcode::NOP) {
        return None;
    }
    let general = [
        at.rax, at.rcx, at.rdx, at.rbx, at.rsp, at.rbp, at.rsi, at.rdi, at.r8, at.r9, at.r10,
        at.r11, at.r12, at.r13, at.r14, at.r15,
    ];
    let value = |register: RegSpec| match register == RegSpec::rip() {
        true => at.rip + instruction.len().to_const(),
        false => general[usize::from(register.num()) % general.len()],
    };
    let sum = |base: Option<RegSpec>, index: Option<(RegSpec, u8)>, offset: i32| {
        let scaled = index.map_or(0, |(index, scale)| value(index).wrapping_mul(scale.into()));
        base.map_or(0, value).wrapping_add(scaled).wrapping_add_signed(offset.into())
    };
    let address = |position| {
        let offset = match instruction.operand(position) {
            Operand::AbsoluteU32 { addr } => addr.into(),
            Operand::AbsoluteU64 { addr } => addr,
            Operand::MemDeref { base } => sum(Some(base), None, 0),
            Operand::Disp { base, disp } => sum(Some(base), None, disp),
            Operand::MemIndexScale { index, scale } => sum(None, Some((index, scale)), 0),
            Operand::MemIndexScaleDisp { index, scale, disp } => {
                sum(None, Some((index, scale)), disp)
            }
            Operand::MemBaseIndexScale { base, index, scale } => {
                sum(Some(base), Some((index, scale)), 0)
            }
            Operand::MemBaseIndexScaleDisp { base, index, scale, disp } => {
                sum(Some(base), Some((index, scale)), disp)
            }
            _ => return None,
        };
        let segment = match instruction.segment_override_for_op(position) {
            Some(Segment::FS) => cpu::fs_base(),
            Some(Segment::GS) => cpu::gs_base().unwrap_or_default(),
            _ => GuestAddr::NULL,
        };
        Some(offset.wrapping_add(segment.0))
    };
    let len = instruction.mem_size()?.bytes_size().unwrap_or(1);
    Some(((0..instruction.operand_count()).find_map(address)?, len.into()))
}
