//! Finds the fields of structures that the code around a call moves and compares.
//!
//! This is no disassembler: it tries every byte as an instruction's first, so its user must test
//! what a field holds. It knows only the registers that outlive a call, whose values are at hand.

use crate::memory::seeds::{Field, Register};

const STORE: u8 = 0x89;
const LOAD: u8 = 0x8b;
const COMPARE: [u8; 2] = [0x39, 0x3b];

/// A `mov` or `cmp` between a register and a field.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub field: Field,
    /// Of 64 bits, and not 32.
    pub is_wide: bool,
    pub is_store: bool,
    is_comparison: bool,
    register: u8,
}

impl Access {
    fn decode(code: &[u8]) -> Option<Self> {
        let (prefix, rest) = match code {
            [prefix @ 0x40..=0x4f, rest @ ..] => (*prefix, rest),
            rest => (0, rest),
        };
        let (&[opcode, operands], mut rest) = rest.split_first_chunk()?;
        let is_comparison = COMPARE.contains(&opcode);
        if !is_comparison && opcode != STORE && opcode != LOAD {
            return None;
        }
        let base = Register::new((prefix & 1) << 3 | operands & 7)?;
        if base.0 == 12 {
            rest = rest.strip_prefix(&[0x24])?;
        }
        let offset = match operands >> 6 {
            1 => i32::from(*rest.first()? as i8),
            2 => i32::from_le_bytes(*rest.first_chunk()?),
            _ => return None,
        };
        Some(Self {
            field: Field { base, offset },
            is_wide: prefix & 8 != 0,
            is_store: opcode == STORE,
            is_comparison,
            register: (prefix & 4) << 1 | operands >> 3 & 7,
        })
    }

    /// Whether it stores eax.
    pub fn stores_result(&self) -> bool {
        self.is_store && !self.is_wide && self.register == 0
    }

    pub fn compared_with(self) -> Option<Register> {
        Register::new(self.register).filter(|_| self.is_comparison)
    }
}

pub(super) fn accesses(code: &[u8]) -> impl Iterator<Item = Access> {
    // Without the prefix before it, an instruction would name another base.
    let starts = (0..code.len()).filter(|&at| at == 0 || code[at - 1] & 0xf1 != 0x41);
    starts.filter_map(|at| Access::decode(&code[at..]))
}
