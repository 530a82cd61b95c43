//! The binary's entry point, which spares a resumed Sedge the start-up of the C library.
//!
//! A guest's process never calls that library, whose start-up asks the processor dozens of questions.
//! In a virtual machine each is a trap. So this relocates the image and calls the C `main` itself.
//! It does the same for the program of a sandbox, which is this binary as a guest.

use sedge_pal::process::RESUME_ARGUMENT;
use sedge_runtime::launcher::{SANDBOX_PROGRAM, sandbox_main};

const DT_RELA: u32 = 7;
const DT_RELASZ: u32 = 8;
const DT_RELR: u32 = 36;
const R_X86_64_RELATIVE: u32 = 8;

static FLAG: [u8; RESUME_ARGUMENT.len()] = *RESUME_ARGUMENT.as_bytes().first_chunk().unwrap();
static PROGRAM: [u8; SANDBOX_PROGRAM.len()] = *SANDBOX_PROGRAM.as_bytes().first_chunk().unwrap();

core::arch::global_asm!(
    ".pushsection .text.sedge_start,\"ax\",@progbits",
    ".globl sedge_start",
    "sedge_start:",
    ".cfi_startproc",
    ".cfi_undefined rip",
    // r12: the image. r13 and r14: its relocations, and their size.
    "lea r12, [rip + __ehdr_start]",
    "lea rsi, [rip + _DYNAMIC]",
    "2: mov rax, [rsi]",
    "cmp rax, {DT_RELA}",
    "cmove r13, [rsi + 8]",
    "cmp rax, {DT_RELASZ}",
    "cmove r14, [rsi + 8]",
    "cmp rax, {DT_RELR}",
    "je _start",
    "add rsi, 16",
    "test rax, rax",
    "jnz 2b",
    "add r13, r12",
    "add r14, r13",
    // Whoever relocates will write each of these pages, and one call is cheaper than their faults.
    "mov rdi, [r13]",
    "add rdi, r12",
    "and rdi, -4096",
    "lea rsi, [rip + _edata]",
    "sub rsi, rdi",
    "mov edx, {populate}",
    "mov eax, {madvise}",
    "syscall",
    "xor edx, edx",
    // r15: the function to call.
    "cmp qword ptr [rsp], 0",
    "je _start",
    "lea r15, [rip + {sandbox_main}]",
    "mov rsi, [rsp + 8]",
    "lea rdi, [rip + {program}]",
    "mov ecx, {program_len}",
    "repe cmpsb",
    "je 5f",
    "lea r15, [rip + main]",
    "cmp qword ptr [rsp], 3",
    "jne _start",
    "mov rsi, [rsp + 16]",
    "lea rdi, [rip + {flag}]",
    "mov ecx, {flag_len}",
    "repe cmpsb",
    "jne _start",
    "5: cmp byte ptr [rsi], 0",
    "jne _start",
    // The other relocations choose among the C library's functions.
    "3: cmp dword ptr [r13 + 8], {R_X86_64_RELATIVE}",
    "jne 4f",
    "mov rdi, [r13]",
    "mov rax, [r13 + 16]",
    "add rax, r12",
    "mov [r12 + rdi], rax",
    "4: add r13, 24",
    "cmp r13, r14",
    "jb 3b",
    "mov rdi, [rsp]",
    "lea rsi, [rsp + 8]",
    "lea rdx, [rsp + 40]",
    "call r15",
    "ud2",
    ".cfi_endproc",
    ".popsection",
    DT_RELA = const DT_RELA,
    DT_RELASZ = const DT_RELASZ,
    DT_RELR = const DT_RELR,
    R_X86_64_RELATIVE = const R_X86_64_RELATIVE,
    populate = const libc::MADV_POPULATE_WRITE,
    madvise = const libc::SYS_madvise,
    sandbox_main = sym sandbox_main,
    program = sym PROGRAM,
    program_len = const SANDBOX_PROGRAM.len(),
    flag = sym FLAG,
    flag_len = const RESUME_ARGUMENT.len(),
);
