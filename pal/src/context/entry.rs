//! The ways into and out of the LibOS.
//!
//! A thread comes in at `sedge_syscall_entry` from a patched site, or at `sedge_event_entry` when
//! the host signal handler redirects it. It always leaves through `sedge_exit`. The thread block,
//! found through GS, holds the guest's registers, and the LibOS's stack lies just below it.
//!
//! `signal/handler.rs` lists the places where a host signal can land, and what happens at each.

use core::arch::global_asm;
use core::sync::atomic::Ordering::Relaxed;

use memoffset::offset_of;

use super::block::{self, Block, Event};
use super::callbacks::Reply;
use super::gs;
use crate::abi::{Registers, UNUSUAL_FLAGS};
use crate::guest::GuestAddr;

global_asm!(
    ".pushsection .text.sedge_entry,\"ax\",@progbits",
    ".globl sedge_gramine_entry, sedge_syscall_entry, sedge_event_entry, sedge_exit",
    ".globl sedge_exit_end",
    ".macro sedge_each_register operation",
    ".set sedge_offset, {registers}",
    ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx",
    "\\operation \\register, sedge_offset",
    ".set sedge_offset, sedge_offset + 8",
    ".endr",
    ".endm",
    ".macro sedge_store register, offset",
    "mov [rsp + \\offset], \\register",
    ".endm",
    ".macro sedge_load register, offset",
    "mov \\register, [rsp + \\offset]",
    ".endm",
    ".macro sedge_load_under_frame register, offset",
    "mov \\register, [rsp + 40 + \\offset]",
    ".endm",
    ".macro sedge_save_xmm",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "movaps [rsp + {xmm} + 16 * \\n], xmm\\n",
    ".endr",
    ".endm",
    //
    // rcx: the guest's next instruction. r11: where to go on if nothing else happens.
    ".p2align 6",
    "sedge_gramine_entry:",
    "mov r11, rcx",
    "sedge_syscall_entry:",
    "mov gs:[{rsp}], rsp",
    "mov rsp, gs:[0]",
    "mov [rsp + {resume}], r11",
    "pushfq",
    "pop r11",
    "mov [rsp + {rip}], rcx",
    "mov [rsp + {rflags}], r11",
    "mov byte ptr [rsp + {has_gs_base}], 0",
    "sedge_each_register sedge_store",
    "sedge_save_xmm",
    "test r11d, {unusual_flags}",
    "jz 2f",
    "push 0",
    "popfq",
    "2:",
    ".irp register, r9, r8, r10, rdx, rsi, rdi, rax, rax",
    "push \\register",
    ".endr",
    "mov rdi, rax",
    "lea rsi, [rsp + 16]",
    "call {on_syscall}",
    "test dl, dl",
    "jnz 5f",
    "mov gs:[{rax}], rax",
    //
    // Up to `sedge_exit_end` nothing but registers changes, so a signal can start this part again.
    "sedge_exit:",
    "mov rsp, gs:[0]",
    "cmp dword ptr [rsp + {attention}], 0",
    "jne 4f",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "movaps xmm\\n, [rsp + {xmm} + 16 * \\n]",
    ".endr",
    "mov eax, [rsp + {rflags}]",
    "test eax, {unusual_flags}",
    "jnz 3f",
    "cmp byte ptr [rsp + {has_gs_base}], 0",
    "jne 3f",
    // The arithmetic flags, without the slow popfq: an addition gives OF, and sahf the rest.
    "bt eax, 11",
    "mov ah, al",
    "mov al, 0x7f",
    "adc al, 0",
    "sahf",
    "sedge_each_register sedge_load",
    "mov rsp, [rsp + {rsp}]",
    "jmp qword ptr gs:[{resume}]",
    // Only iretq needs no GS, and has single-stepping begin with the guest's instruction.
    "3: cmp byte ptr [rsp + {has_gs_base}], 0",
    "je 7f",
    "mov rsi, [rsp + {gs_base}]",
    "test byte ptr [rip + {auxiliary} + 8 * {AT_HWCAP2}], {HWCAP2_FSGSBASE}",
    "jz 6f",
    "wrgsbase rsi",
    "jmp 7f",
    "6: mov edi, {ARCH_SET_GS}",
    "mov eax, {arch_prctl}",
    "syscall",
    "7: mov rax, rsp",
    "push 0x2b",
    "push qword ptr [rax + {rsp}]",
    "push qword ptr [rax + {rflags}]",
    "push 0x33",
    "push qword ptr [rax + {resume}]",
    "sedge_each_register sedge_load_under_frame",
    "iretq",
    "sedge_exit_end:",
    "4: mov rdi, rsp",
    "call {on_attention}",
    "jmp sedge_exit",
    "5: mov rdi, [rsp]",
    "mov rsi, rax",
    "call {on_reply}",
    "jmp sedge_exit",
    //
    // The signal handler has filled in the general registers and moved rsp to the block.
    "sedge_event_entry:",
    "push 0",
    "popfq",
    "sedge_save_xmm",
    "mov rdi, rsp",
    "call {on_event}",
    "jmp sedge_exit",
    ".popsection",
    registers = const offset_of!(Block, registers),
    rax = const offset_of!(Block, registers) + offset_of!(Registers, rax),
    rsp = const offset_of!(Block, registers) + offset_of!(Registers, rsp),
    rip = const offset_of!(Block, registers) + offset_of!(Registers, rip),
    rflags = const offset_of!(Block, registers) + offset_of!(Registers, rflags),
    xmm = const offset_of!(Block, xmm),
    resume = const offset_of!(Block, resume),
    attention = const offset_of!(Block, attention),
    unusual_flags = const UNUSUAL_FLAGS.bits(),
    has_gs_base = const offset_of!(Block, has_gs_base),
    gs_base = const offset_of!(Block, gs_base),
    auxiliary = sym crate::layout::AUXILIARY,
    AT_HWCAP2 = const libc::AT_HWCAP2,
    HWCAP2_FSGSBASE = const gs::HWCAP2_FSGSBASE,
    ARCH_SET_GS = const gs::ARCH_SET_GS,
    arch_prctl = const crate::allowlist::SYS_arch_prctl.number(),
    on_syscall = sym on_syscall,
    on_reply = sym on_reply,
    on_attention = sym on_attention,
    on_event = sym on_event,
);

unsafe extern "C" {
    pub(crate) fn sedge_gramine_entry();
    pub(crate) fn sedge_event_entry();
    pub(crate) fn sedge_exit() -> !;
    pub(crate) fn sedge_exit_end();
}

/// This is a tail call, and so is the LibOS's dispatch. A host call leaves the processor unable to
/// predict the returns after it, so each frame that it passes through costs about 20 ns.
extern "C" fn on_syscall(number: u64, args: &[u64; 6]) -> Reply {
    block::current().guest().syscall(number, args)
}

extern "C" fn on_reply(number: u64, reply: Reply) {
    let block = block::current();
    let rax = reply.finish(block.guest(), number);
    // SAFETY: only this thread uses its registers, and no reference to them is kept.
    unsafe { (*block.registers.as_ptr()).rax = rax };
}

/// Answers the syscall that the guest's registers describe, and leaves the result in rax.
pub fn make_syscall() {
    let registers = block::current().registers.get();
    on_reply(registers.rax, on_syscall(registers.rax, &registers.arguments()));
}

extern "C" fn on_attention(block: &Block) {
    block.attention.swap(0, Relaxed);
    if block.exit_status.get().is_none() {
        block.guest().attention();
    }
    if let Some(status) = block.exit_status.get() {
        block.exit(status);
    }
}

extern "C" fn on_event(block: &Block) {
    match block.event.take() {
        Event::Interrupt => {}
        Event::Fault(fault) => block.guest().fault(&fault),
        Event::Syscall => {
            block.guest().trapped(GuestAddr(block.resume.get().wrapping_sub(2)));
            make_syscall();
        }
        Event::ForeignCode => block.guest().foreign_code(),
        Event::ForeignSyscall => {
            let rax = block.guest().foreign_syscall(block.registers.get().rax);
            block.registers.set(Registers { rax, ..block.registers.get() });
        }
    }
}
