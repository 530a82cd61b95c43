//! The vDSO that guests get. They cache its addresses, so it must not be the host's: its functions
//! jump on through a table at its end. A process that has its memory from another Sedge writes
//! the image again, so each instruction must stay where it is in released snapshots.

use alloc::vec::Vec;

use zerocopy::IntoBytes;

use crate::allowlist::{SYS_clock_getres, SYS_clock_gettime};

core::arch::global_asm!(
    ".pushsection .rodata.sedge_vdso,\"a\",@progbits",
    ".globl sedge_vdso, sedge_vdso_end",
    ".p2align 4",
    "sedge_vdso:",
    // The ELF header of a shared object for x86-64, with three program headers and no sections.
    ".byte 0x7f, 0x45, 0x4c, 0x46, 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0",
    ".short 3, 62",
    ".long 1",
    ".quad 0, 64, 0",
    ".long 0",
    ".short 64, 56, 3, 64, 0, 0",
    ".macro sedge_segment type, flags, start, end, align",
    ".long \\type, \\flags",
    ".quad \\start - sedge_vdso, \\start - sedge_vdso, \\start - sedge_vdso",
    ".quad \\end - \\start, \\end - \\start, \\align",
    ".endm",
    "sedge_segment 1, 5, sedge_vdso, sedge_vdso_end, 4096",
    "sedge_segment 2, 4, .Lvdso_dynamic, .Lvdso_symbols, 8",
    "sedge_segment 0x6474e550, 4, .Lvdso_frame_index, .Lvdso_frames, 4",
    //
    // SONAME, HASH, STRTAB, SYMTAB, STRSZ, SYMENT, VERSYM, VERDEF, VERDEFNUM.
    ".Lvdso_dynamic:",
    ".quad 14, .Lvdso_soname - .Lvdso_strings, 4, .Lvdso_hash - sedge_vdso",
    ".quad 5, .Lvdso_strings - sedge_vdso, 6, .Lvdso_symbols - sedge_vdso",
    ".quad 10, .Lvdso_strings_end - .Lvdso_strings, 11, 24",
    ".quad 0x6ffffff0, .Lvdso_versions - sedge_vdso",
    ".quad 0x6ffffffc, .Lvdso_definitions - sedge_vdso, 0x6ffffffd, 2, 0, 0",
    // Each function is there as `__vdso_NAME` and, weakly, as `NAME`.
    ".Lvdso_symbols:",
    ".zero 24",
    ".irp name, clock_gettime, gettimeofday, time, getcpu, clock_getres",
    ".long .Lvdso_name_\\name - .Lvdso_strings",
    ".byte 0x12, 0, 1, 0",
    ".quad .Lvdso_code_\\name - sedge_vdso, 8",
    ".long .Lvdso_name_\\name + 7 - .Lvdso_strings",
    ".byte 0x22, 0, 1, 0",
    ".quad .Lvdso_code_\\name - sedge_vdso, 8",
    ".endr",
    // One bucket, whose chain holds every symbol.
    ".Lvdso_hash:",
    ".long 1, 11, 1, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0",
    ".Lvdso_definitions:",
    ".short 1, 1, 1, 1",
    ".long 0x0deebfa1, 20, 28, .Lvdso_soname - .Lvdso_strings, 0",
    ".short 1, 0, 2, 1",
    ".long 0x03ae75f6, 20, 0, .Lvdso_version - .Lvdso_strings, 0",
    ".Lvdso_versions:",
    ".short 0, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2",
    ".Lvdso_strings:",
    ".byte 0",
    ".Lvdso_soname: .asciz \"linux-vdso.so.1\"",
    ".Lvdso_version: .asciz \"LINUX_2.6\"",
    ".irp name, clock_gettime, gettimeofday, time, getcpu, clock_getres",
    ".Lvdso_name_\\name: .asciz \"__vdso_\\name\"",
    ".endr",
    ".Lvdso_strings_end:",
    //
    // Unwind tables: all the code is one leaf function that leaves the stack alone.
    ".p2align 3",
    ".Lvdso_frame_index:",
    ".byte 1, 0x1b, 0x03, 0x3b",
    ".long .Lvdso_frames - ., 1",
    ".long .Lvdso_code - .Lvdso_frame_index, .Lvdso_frame - .Lvdso_frame_index, 0",
    ".Lvdso_frames:",
    ".long 20, 0",
    ".byte 1, 0x7a, 0x52, 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0",
    ".Lvdso_frame:",
    ".long 16, 28",
    ".long .Lvdso_code - .",
    ".long sedge_vdso_end - .Lvdso_code, 0, 0",
    //
    ".macro sedge_forward slot",
    "jmp qword ptr [rip + .Lvdso_table + 8 * \\slot]",
    ".fill 2, 1, 0xcc",
    ".endm",
    // Clocks that the host's vDSO cannot read are syscalls here, where the site can be patched.
    ".macro sedge_clock_function slot, number",
    "cmp edi, 11",
    "ja 2f",
    "mov eax, 0x8f3",
    "bt eax, edi",
    "jnc 2f",
    "sedge_forward \\slot",
    "2: mov eax, \\number",
    "syscall",
    "ret",
    ".endm",
    ".p2align 4, 0xcc",
    ".Lvdso_code:",
    ".Lvdso_code_gettimeofday: sedge_forward 1",
    ".Lvdso_code_time: sedge_forward 2",
    ".Lvdso_code_getcpu: sedge_forward 3",
    ".fill 40, 1, 0xcc",
    ".Lvdso_code_clock_gettime: sedge_clock_function 0, {clock_gettime}",
    ".Lvdso_code_clock_getres: sedge_clock_function 4, {clock_getres}",
    ".p2align 3, 0xcc",
    "sedge_vdso_end:",
    ".Lvdso_table:",
    ".popsection",
    clock_gettime = const SYS_clock_gettime.number(),
    clock_getres = const SYS_clock_getres.number(),
);

unsafe extern "C" {
    static sedge_vdso: u8;
    static sedge_vdso_end: u8;
}

/// An ELF file of less than a page, to be copied into the guest's memory.
pub fn image() -> Vec<u8> {
    let (start, end) = (&raw const sedge_vdso, &raw const sedge_vdso_end);
    // SAFETY: the two labels enclose read-only data.
    let code = unsafe { core::slice::from_raw_parts(start, end.addr() - start.addr()) };
    [code, super::clock::guest_functions().as_bytes()].concat()
}
