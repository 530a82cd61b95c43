//! Classic BPF, as far as seccomp allows it.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT,
    BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_LEN, BPF_LSH, BPF_MEM, BPF_MISC, BPF_MUL, BPF_NEG,
    BPF_OR, BPF_RET, BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_TAX, BPF_TXA, BPF_X, BPF_XOR,
};

use crate::base::prelude::*;
use crate::base::seccomp::Instruction;

/// The words of `struct seccomp_data`.
pub(super) type Data = [u32; 16];
const CELLS: usize = 16;

#[derive(Clone, Copy)]
enum Value {
    Constant(u32),
    A,
    X,
    Cell(usize),
    Word(usize),
}

#[derive(Clone, Copy)]
enum Operation {
    /// To A, X or a cell.
    Move(Value, Value),
    /// Changes A. No result ends the program with 0.
    Compute(fn(u32, u32) -> Option<u32>, Value),
    /// Skips the first number of instructions if the test of A holds, and else the second.
    Jump(fn(u32, u32) -> bool, Value, [usize; 2]),
    Return(Value),
}

fn decode(Instruction { code, if_true, if_false, operand }: Instruction) -> Option<Operation> {
    use Operation::*;
    use Value::*;
    let code = u32::from(u8::try_from(code).ok()?);
    let (class, rest, index) = (code & 7, code & !7, operand as usize);
    let cell = (index < CELLS).then_some(Cell(index));
    let (operator, source) = (rest & !BPF_X, if code & BPF_X == 0 { Constant(operand) } else { X });
    let loaded = || match rest {
        BPF_IMM => Some(Constant(operand)),
        BPF_LEN => Some(Constant(size_of::<Data>() as u32)),
        BPF_MEM => cell,
        BPF_ABS if class == BPF_LD && index < size_of::<Data>() && index.is_multiple_of(4) => {
            Some(Word(index / 4))
        }
        _ => None,
    };
    let compute = |function| Some(Compute(function, source));
    let jump = |test| Some(Jump(test, source, [if_true.into(), if_false.into()]));
    match (class, operator, source) {
        (BPF_LD, ..) => Some(Move(A, loaded()?)),
        (BPF_LDX, ..) => Some(Move(X, loaded()?)),
        (BPF_ST, ..) if rest == 0 => Some(Move(cell?, A)),
        (BPF_STX, ..) if rest == 0 => Some(Move(cell?, X)),
        (BPF_MISC, BPF_TAX, Constant(_)) => Some(Move(X, A)),
        (BPF_MISC, BPF_TXA, Constant(_)) => Some(Move(A, X)),
        (BPF_RET, 0, Constant(_)) => Some(Return(source)),
        (BPF_RET, BPF_A, Constant(_)) => Some(Return(A)),
        (BPF_ALU, BPF_DIV, Constant(0)) | (BPF_ALU, BPF_LSH | BPF_RSH, Constant(32..)) => None,
        (BPF_ALU, BPF_ADD, _) => compute(|a, b| Some(a.wrapping_add(b))),
        (BPF_ALU, BPF_SUB, _) => compute(|a, b| Some(a.wrapping_sub(b))),
        (BPF_ALU, BPF_MUL, _) => compute(|a, b| Some(a.wrapping_mul(b))),
        (BPF_ALU, BPF_DIV, _) => compute(u32::checked_div),
        (BPF_ALU, BPF_AND, _) => compute(|a, b| Some(a & b)),
        (BPF_ALU, BPF_OR, _) => compute(|a, b| Some(a | b)),
        (BPF_ALU, BPF_XOR, _) => compute(|a, b| Some(a ^ b)),
        (BPF_ALU, BPF_LSH, _) => compute(|a, b| Some(a.wrapping_shl(b))),
        (BPF_ALU, BPF_RSH, _) => compute(|a, b| Some(a.wrapping_shr(b))),
        (BPF_ALU, BPF_NEG, Constant(_)) => compute(|a, _| Some(a.wrapping_neg())),
        (BPF_JMP, BPF_JA, Constant(_)) => Some(Jump(|_, _| true, source, [index; 2])),
        (BPF_JMP, BPF_JEQ, _) => jump(|a, b| a == b),
        (BPF_JMP, BPF_JGT, _) => jump(|a, b| a > b),
        (BPF_JMP, BPF_JGE, _) => jump(|a, b| a >= b),
        (BPF_JMP, BPF_JSET, _) => jump(|a, b| a & b != 0),
        _ => None,
    }
}

/// Refuses what Linux does: an unknown instruction, a way past the end, and a cell that may be read
/// before it is written.
pub(super) fn check(program: &[Instruction]) -> Result<()> {
    let invalid =
        |at: usize, reason| EINVAL.because(format_args!("instruction {at} of the filter {reason}"));
    // For each instruction, the cells that every jump to it has written.
    let (mut written_at, mut written) = (vec![u16::MAX; program.len()], 0);
    for (at, &instruction) in program.iter().enumerate() {
        written &= written_at[at];
        match decode(instruction).ok_or_else(|| invalid(at, "is not allowed"))? {
            Operation::Return(_) => {}
            _ if at + 1 == program.len() => {
                return Err(invalid(at, "is the last, and does not return"));
            }
            Operation::Move(Value::Cell(cell), _) => written |= 1 << cell,
            Operation::Move(_, Value::Cell(cell)) if written >> cell & 1 == 0 => {
                return Err(invalid(at, "reads a cell that may not have been written"));
            }
            Operation::Jump(_, _, skips) => {
                for skip in skips {
                    *written_at
                        .get_mut(at + 1 + skip)
                        .ok_or_else(|| invalid(at, "jumps past the end"))? &= written;
                }
                written = u16::MAX;
            }
            _ => {}
        }
    }
    Ok(())
}

/// A program that [`check`] would refuse gives 0, which kills.
pub(super) fn run(program: &[Instruction], data: &Data) -> u32 {
    let (mut a, mut x, mut cells, mut next) = (0, 0, [0; CELLS], 0);
    while let Some(operation) = program.get(next).copied().and_then(decode) {
        let read = |value| match value {
            Value::Constant(constant) => constant,
            Value::A => a,
            Value::X => x,
            Value::Cell(index) => cells[index],
            Value::Word(index) => data[index],
        };
        next += 1;
        match operation {
            Operation::Move(Value::Cell(index), from) => cells[index] = read(from),
            Operation::Move(Value::X, from) => x = read(from),
            Operation::Move(_, from) => a = read(from),
            Operation::Compute(function, other) => match function(a, read(other)) {
                Some(result) => a = result,
                None => break,
            },
            Operation::Jump(test, other, [if_true, if_false]) => {
                next += if test(a, read(other)) { if_true } else { if_false }
            }
            Operation::Return(value) => return read(value),
        }
    }
    0
}
