//! What a thread answers to those who ask it.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::{self, ExtendedState, Registers};
use sedge_pal::signal::SigInfo;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::abi::CallStop;
use super::ask::{Part, Question};
use super::registers::{UserRegisters, load_extended};
use super::state::{attachment, local};
use crate::base::abi::signal::{FullSigInfo, SigSet};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::signal::mask::set_mask;

/// Where `struct user` has the debug registers, and its size.
const DEBUG_REGISTERS: u64 = 848;
const USER_SIZE: u64 = 928;
pub(crate) const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

abi_struct! {
    /// `struct ptrace_syscall_info`. At an exit, `values` has the result and whether it is an error.
    CallInfo { op: u8, _reserved: [u8; 3], arch: u32, rip: u64, rsp: u64, values: [u64; 7], data: u64 }
}

/// What a tracer reads at nearly every stop, and so without asking.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Shown {
    registers: UserRegisters,
    call: CallInfo,
}

impl Shown {
    pub fn part(&self, part: Part) -> Option<&[u8]> {
        match part {
            Part::Registers => Some(self.registers.as_bytes()),
            Part::User(offset) if offset.is_multiple_of(8) => {
                self.registers.as_bytes().chunks(8).nth(offset as usize / 8)
            }
            Part::Message => Some(self.call.data.as_bytes()),
            Part::Call => {
                self.call.as_bytes().get(..*[24, 80, 33, 84].get(usize::from(self.call.op))?)
            }
            _ => None,
        }
    }
}

/// The thread is stopping, or its tracer has changed it.
pub(super) fn show(task: &Task) {
    let mut shown = local(task).shown.borrow_mut();
    shown.clear();
    shown.extend(Shown { registers: registers(task), call: call_info(task) }.as_bytes());
    attachment(task).inspect(|tracee| tracee.shown.store(shown.as_ptr() as u64, SeqCst));
}

pub(super) fn serve(task: &Task, question: Question) -> Result<Vec<u8>> {
    match question {
        Question::WriteMemory(address, mut bytes) => {
            let len = task.memory().lock().write_by_force(address, &bytes);
            bytes.truncate(len);
            Ok(bytes)
        }
        Question::LoadPages => task.load_pages(&(0..u64::MAX)).map(|_| Vec::new()),
        Question::Get(part) => get(task, part),
        Question::Set(part, bytes) => {
            set(task, part, &bytes).inspect(|_| show(task)).map(|len| vec![0; len])
        }
    }
}

fn registers(task: &Task) -> UserRegisters {
    UserRegisters::new(&cpu::registers(), local(task).call.get())
}

/// Which debug register lies at this offset in `struct user`.
fn debug_register(offset: u64) -> Result<Option<usize>> {
    if offset >= USER_SIZE || !offset.is_multiple_of(8) {
        return Err(EIO);
    }
    Ok(offset.checked_sub(DEBUG_REGISTERS).map(|it| it as usize / 8).filter(|&index| index < 8))
}

fn call_info(task: &Task) -> CallInfo {
    let (local, at) = (local(task), cpu::registers());
    let (op, [a, b, c, d, e, f]) = (local.call_stop.get(), at.arguments());
    let values = match op {
        CallStop::Exit => [at.rax, Errno::check(at.rax).is_err().into(), 0, 0, 0, 0, 0],
        _ => [local.call.get() as i32 as u64, a, b, c, d, e, f],
    };
    let (arch, data) = (AUDIT_ARCH_X86_64, local.message.get());
    CallInfo { op: op as u8, _reserved: [0; _], arch, rip: at.rip, rsp: at.rsp, values, data }
}

fn set_call_info(task: &Task, info: CallInfo) -> Result<()> {
    let (local, at) = (local(task), cpu::registers());
    let [number, rdi, rsi, rdx, r10, r8, r9] = info.values;
    match local.call_stop.get() {
        op if op as u8 != info.op || op == CallStop::None || info._reserved != [0; 3] => {
            return Err(EINVAL);
        }
        CallStop::Exit => cpu::set_registers(&Registers { rax: number, ..at }),
        _ if number as i32 as u64 != number => return Err(ERANGE),
        _ => {
            local.call.set(number);
            if number as i32 != -1 {
                cpu::set_registers(&Registers { rdi, rsi, rdx, r10, r8, r9, ..at });
            }
        }
    }
    Ok(())
}

fn get(task: &Task, part: Part) -> Result<Vec<u8>> {
    let (local, signals) = (local(task), task.thread_signals());
    let filter = |index| {
        let seccomp = Some(task.thread().seccomp()).filter(|it| !it.filters().is_empty());
        seccomp.ok_or(EINVAL)?.filters().get(index as usize).cloned().ok_or(ENOENT)
    };
    Ok(match part {
        Part::FloatingPoint => UserRegisters::floating_point(),
        Part::Extended => UserRegisters::extended(),
        Part::User(offset) => debug_register(offset)?
            .map_or(0, |index| local.debug_registers.get().get(index))
            .as_bytes()
            .into(),
        Part::SignalInfo => FullSigInfo::from(local.info.get().ok_or(EINVAL)?).as_bytes().into(),
        Part::Mask => {
            task.own_signals().saved_mask.get().unwrap_or(signals.mask()).as_bytes().into()
        }
        Part::Registers | Part::Message | Part::Call => return Err(EIO),
        Part::Pending { is_shared } => {
            let queue = if is_shared { &task.process_signals().pending } else { &signals.pending };
            Vec::from_iter(queue.list().into_iter().map(FullSigInfo::from)).as_bytes().into()
        }
        Part::Rseq => {
            [pal::thread::rseq::registered().unwrap_or_default().as_bytes(), &[0; 8]].concat()
        }
        Part::Filter(index) => filter(index)?.program.as_bytes().into(),
        Part::FilterFlags(index) => {
            (u64::from(filter(index)?.flags) & libc::SECCOMP_FILTER_FLAG_LOG).as_bytes().into()
        }
    })
}

fn parse<T: FromBytes>(bytes: &[u8]) -> Result<T> {
    T::read_from_prefix(bytes).map(|(value, _)| value).or(Err(EINVAL))
}

/// Returns how many of the bytes it has used.
fn set(task: &Task, part: Part, bytes: &[u8]) -> Result<usize> {
    let local = local(task);
    let edit_registers = |offset: usize| {
        let mut all = registers(task);
        let room = all.as_mut_bytes().get_mut(offset..).filter(|it| !it.is_empty()).ok_or(EIO)?;
        let len = room.len().min(bytes.len());
        room[..len].copy_from_slice(&bytes[..len]);
        all.load().map(|()| local.call.set(all.orig_rax)).map(|()| len)
    };
    let load_whole =
        |len: usize, error| load_extended(bytes.get(..len).ok_or(error)?).map(|()| len);
    match part {
        Part::Registers => return edit_registers(0),
        Part::FloatingPoint => return load_whole(UserRegisters::FLOATING_POINT, EINVAL),
        Part::Extended => return load_whole(ExtendedState::layout().1, EFAULT),
        Part::User(offset) => {
            let Some(index) = debug_register(offset)? else {
                return edit_registers(offset as usize);
            };
            let mut all = local.debug_registers.get();
            all.set(index, parse(bytes)?)?;
            local.debug_registers.set(all);
        }
        Part::SignalInfo => {
            local.info.get().ok_or(EINVAL)?;
            local.info.set(Some(parse::<SigInfo>(bytes)?));
        }
        Part::Mask => {
            task.own_signals().saved_mask.set(None);
            set_mask(task, parse::<SigSet>(bytes)?);
        }
        Part::Call => set_call_info(task, parse(bytes)?)?,
        _ => return Err(EIO),
    }
    Ok(0)
}
