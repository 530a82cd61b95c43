//! The processor's features, which a program has chosen its code by.

use core::arch::x86_64::__cpuid_count;

use sedge_pal::cpu::ExtendedState;

use crate::base::prelude::*;
use crate::base::schema::CpuFeatures;
use crate::base::state::{Outcome, refuse};

/// The instruction sets in each word of [`CpuFeatures`], as `BIT=NAME`.
const NAMES: [&str; 6] = [
    "0=sse3 1=pclmulqdq 9=ssse3 12=fma 13=cx16 19=sse4_1 20=sse4_2 22=movbe 23=popcnt 25=aes \
     26=xsave 28=avx 29=f16c 30=rdrand",
    "0=fsgsbase 3=bmi1 4=hle 5=avx2 8=bmi2 11=rtm 16=avx512f 17=avx512dq 18=rdseed 19=adx \
     21=avx512ifma 23=clflushopt 24=clwb 28=avx512cd 29=sha_ni 30=avx512bw 31=avx512vl",
    "1=avx512vbmi 4=ospke 5=waitpkg 6=avx512_vbmi2 8=gfni 9=vaes 10=vpclmulqdq 11=avx512_vnni \
     12=avx512_bitalg 14=avx512_vpopcntdq 22=rdpid 27=movdiri 28=movdir64b",
    "8=avx512_vp2intersect 14=serialize 23=avx512_fp16",
    "0=sha512 4=avx_vnni 5=avx512_bf16 23=avx_ifma",
    "5=abm 6=sse4a 8=3dnowprefetch 11=xop 16=fma4 21=tbm",
];

pub(super) fn current() -> CpuFeatures {
    let [basic, first, second, extended] =
        [(1, 0), (7, 0), (7, 1), (0x8000_0001, 0)].map(|(leaf, part)| __cpuid_count(leaf, part));
    CpuFeatures {
        words: [basic.ecx, first.ebx, first.ecx, first.edx, second.eax, extended.ecx],
        extended_state: ExtendedState::layout(),
    }
}

/// Refuses a processor that has less than the saved one.
pub(super) fn check(saved: &CpuFeatures, here: &CpuFeatures) -> Outcome<()> {
    let missing_in = |index: usize| {
        let bits = saved.words[index] & !here.words[index];
        let named = NAMES[index].split(' ').filter_map(|entry| entry.split_once('='));
        named.filter(move |(bit, _)| bit.parse().is_ok_and(|bit: u32| bits >> bit & 1 == 1))
    };
    let missing: Vec<_> = (0..NAMES.len()).flat_map(missing_in).map(|(_, name)| name).collect();
    let [(was, saved_len), (now, len)] = [saved.extended_state, here.extended_state];
    if !missing.is_empty() {
        refuse(format_args!("this CPU lacks {}", missing.join(", ")))
    } else if (was, saved_len) != (now, len) {
        refuse(format_args!(
            "this CPU has the register sets {now:#x} in {len} bytes of XSAVE state, and the \
             snapshot {was:#x} in {saved_len}"
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{CpuFeatures, check};

    #[test]
    fn missing_instruction_sets_are_named() {
        let with = |words| CpuFeatures { words, extended_state: (7, 832) };
        let (rich, poor) =
            (with([1 << 28, 1 << 5 | 1 << 16, 0, 0, 0, 0]), with([1 << 28, 0, 0, 0, 0, 0]));
        assert!(check(&poor, &rich).is_ok());
        assert!(
            check(&rich, &poor).is_err_and(|refusal| refusal.0 == "this CPU lacks avx2, avx512f")
        );
    }
}
