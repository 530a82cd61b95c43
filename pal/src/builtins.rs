//! The memory functions that compiled Rust calls, in place of the C library's.
//!
//! Syscall entry saves xmm0-15 and no other vector state. The C library picks AVX versions of these
//! functions at start-up, which would clobber the rest. These use SSE2 at most.

core::arch::global_asm!(
    ".pushsection .text.sedge_builtins,\"ax\",@progbits",
    ".globl memcpy, memmove, memset, memcmp, bcmp, strlen",
    ".p2align 4",
    "memcpy:",
    "memmove:",
    "mov rax, rdi",
    "cmp rdx, 16",
    "jb 3f",
    "cmp rdx, 32",
    "ja 2f",
    "movups xmm0, [rsi]",
    "movups xmm1, [rsi + rdx - 16]",
    "movups [rdi], xmm0",
    "movups [rdi + rdx - 16], xmm1",
    "ret",
    // Over 32 bytes. The ends are loaded first and stored last, which makes overlap harmless.
    "2: mov rcx, rdi",
    "sub rcx, rsi",
    "cmp rcx, rdx",
    "jb 7f",
    "cmp rdx, 1024",
    "jae 8f",
    "movups xmm1, [rsi + rdx - 16]",
    "sub rdx, 16",
    "xor ecx, ecx",
    "22: movups xmm0, [rsi + rcx]",
    "movups [rdi + rcx], xmm0",
    "add rcx, 16",
    "cmp rcx, rdx",
    "jb 22b",
    "movups [rdi + rdx], xmm1",
    "ret",
    "7: movups xmm1, [rsi]",
    "72: movups xmm0, [rsi + rdx - 16]",
    "movups [rdi + rdx - 16], xmm0",
    "sub rdx, 16",
    "cmp rdx, 16",
    "ja 72b",
    "movups [rdi], xmm1",
    "ret",
    "8: mov rcx, rdx",
    "rep movsb",
    "ret",
    // Under 16 bytes: two loads that may overlap.
    "3: cmp edx, 8",
    "jb 4f",
    "mov rcx, [rsi]",
    "mov rsi, [rsi + rdx - 8]",
    "mov [rdi], rcx",
    "mov [rdi + rdx - 8], rsi",
    "ret",
    "4: cmp edx, 4",
    "jb 5f",
    "mov ecx, [rsi]",
    "mov esi, [rsi + rdx - 4]",
    "mov [rdi], ecx",
    "mov [rdi + rdx - 4], esi",
    "ret",
    "5: test edx, edx",
    "jz 6f",
    "movzx ecx, byte ptr [rsi]",
    "movzx r8d, byte ptr [rsi + rdx - 1]",
    "mov r9d, edx",
    "shr r9d, 1",
    "movzx esi, byte ptr [rsi + r9]",
    "mov [rdi], cl",
    "mov [rdi + r9], sil",
    "mov [rdi + rdx - 1], r8b",
    "6: ret",
    //
    ".p2align 4",
    "memset:",
    "mov r8, rdi",
    "movzx eax, sil",
    "lea rcx, [rdx - 16]",
    "cmp rcx, 1024",
    "jae 3f",
    "imul eax, eax, 0x01010101",
    "movd xmm0, eax",
    "pshufd xmm0, xmm0, 0",
    "movups [rdi], xmm0",
    "2: movups [rdi + rcx], xmm0",
    "sub rcx, 16",
    "ja 2b",
    "mov rax, r8",
    "ret",
    "3: mov rcx, rdx",
    "rep stosb",
    "mov rax, r8",
    "ret",
    //
    ".p2align 4",
    "memcmp:",
    "bcmp:",
    "xor ecx, ecx",
    "2: lea rax, [rcx + 8]",
    "cmp rax, rdx",
    "ja 3f",
    "mov r8, [rdi + rcx]",
    "cmp r8, [rsi + rcx]",
    "jne 3f",
    "mov rcx, rax",
    "jmp 2b",
    "3: xor eax, eax",
    "4: cmp rcx, rdx",
    "jae 5f",
    "movzx eax, byte ptr [rdi + rcx]",
    "movzx r8d, byte ptr [rsi + rcx]",
    "inc rcx",
    "sub eax, r8d",
    "jz 4b",
    "5: ret",
    //
    ".p2align 4",
    "strlen:",
    "mov rax, -1",
    "2: inc rax",
    "cmp byte ptr [rdi + rax], 0",
    "jne 2b",
    "ret",
    ".popsection",
);

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;
    use core::hint::black_box;

    fn lengths() -> impl Iterator<Item = usize> {
        (0..70).chain([1023, 1024, 1040, 1041])
    }

    fn pattern() -> Vec<u8> {
        (0..1200).map(|index| (index % 251) as u8).collect()
    }

    #[test]
    fn moves_overlap_in_both_directions() {
        for (len, to) in lengths().flat_map(|len| (0..80).map(move |to| (len, to))) {
            let (before, mut after) = (pattern(), pattern());
            after.copy_within(40..40 + black_box(len), to);
            for (index, &byte) in after.iter().enumerate() {
                let from = if (to..to + len).contains(&index) { index - to + 40 } else { index };
                assert_eq!(byte, before[from], "{len} bytes to {to}");
            }
        }
    }

    #[test]
    fn fills_exactly_the_range() {
        for len in lengths() {
            let mut bytes = pattern();
            bytes[3..3 + black_box(len)].fill(255);
            let filled: Vec<_> = (0..bytes.len()).filter(|&index| bytes[index] == 255).collect();
            assert!(filled.into_iter().eq(3..3 + len));
        }
    }

    #[test]
    fn compares_by_the_first_difference() {
        for (len, at) in (1..40).flat_map(|len| (0..len).map(move |at| (len, at))) {
            let (low, mut high) = (pattern(), pattern());
            high[at] = 200;
            high[at + 1] = 0;
            assert!(black_box(&low[..len]) < black_box(&high[..len]));
            assert!(black_box(&low[..at]) == black_box(&high[..at]));
        }
    }
}
