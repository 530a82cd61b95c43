//! The host's clocks.

mod offset;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use object::LittleEndian;
use object::elf::{FileHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
pub(crate) use offset::guest_functions;
pub use offset::{
    Offsets, STEADY_CLOCKS, end_of, last_end, offset, set_offsets, to_host, with_end,
};

pub use crate::abi::{Timespec, Timeval};
use crate::allowlist::{
    Call, SYS_clock_getres, SYS_clock_gettime, SYS_getcpu, SYS_gettimeofday, SYS_time,
};
use crate::errno::{ENOSYS, Errno, Result};
use crate::{host, layout};

pub(crate) const VDSO_COUNT: usize = 5;
/// The functions that a guest's vDSO jumps to, in order.
const VDSO_FUNCTIONS: [&str; VDSO_COUNT] = [
    "__vdso_clock_gettime",
    "__vdso_gettimeofday",
    "__vdso_time",
    "__vdso_getcpu",
    "__vdso_clock_getres",
];

/// Stands in for a function that the host's vDSO lacks.
#[unsafe(naked)]
extern "C" fn by_syscall<const NUMBER: i64>() {
    core::arch::naked_asm!("mov eax, {}", "syscall", "ret", const NUMBER);
}

pub(crate) fn vdso_functions() -> [u64; VDSO_FUNCTIONS.len()] {
    static FOUND: [AtomicU64; VDSO_FUNCTIONS.len()] = [const { AtomicU64::new(0) }; _];
    if FOUND[0].load(Relaxed) == 0 {
        let fallbacks: [extern "C" fn(); _] = [
            by_syscall::<{ SYS_clock_gettime.number() }>,
            by_syscall::<{ SYS_gettimeofday.number() }>,
            by_syscall::<{ SYS_time.number() }>,
            by_syscall::<{ SYS_getcpu.number() }>,
            by_syscall::<{ SYS_clock_getres.number() }>,
        ];
        for ((slot, name), fallback) in FOUND.iter().zip(VDSO_FUNCTIONS).zip(fallbacks) {
            slot.store(find_in_vdso(name).unwrap_or(fallback as usize as u64), Relaxed);
        }
    }
    FOUND.each_ref().map(|address| address.load(Relaxed))
}

/// Whether a syscall is the one that the first of [`vdso_functions`] falls back on, as it does with
/// a clock source that only the kernel can read. It wants the host's time, which has no offset.
pub(crate) fn is_fallback(number: u64, rip: u64) -> bool {
    // The function and its syscall lie this close, and no guest code does.
    const VDSO_LEN: u64 = 4 * 4096;
    number == SYS_clock_gettime.number() as u64 && rip.abs_diff(vdso_functions()[0]) < VDSO_LEN
}

/// Makes the host call that a function of the host's vDSO has fallen back on.
///
/// # Safety
/// The arguments must be valid for that function.
pub(crate) unsafe fn fall_back(number: u64, args: [u64; 3]) -> Result<u64> {
    const CALLS: [Call; VDSO_COUNT] =
        [SYS_clock_gettime, SYS_gettimeofday, SYS_time, SYS_getcpu, SYS_clock_getres];
    let call = CALLS.into_iter().find(|call| call.number() as u64 == number).ok_or(ENOSYS)?;
    // SAFETY: passed on to the caller.
    unsafe { host::call(call, host::pad(args)) }
}

fn find_in_vdso(name: &str) -> Option<u64> {
    let start = Some(layout::auxiliary(libc::AT_SYSINFO_EHDR)).filter(|&start| start != 0)?;
    // SAFETY: the host maps the whole ELF file, read-only, and its section headers come last.
    let image = |len| unsafe { core::slice::from_raw_parts(start as *const u8, len) };
    let header = FileHeader64::<LittleEndian>::parse(image(64)).ok()?;
    let sections = usize::from(header.e_shnum.get(LittleEndian)) * 64;
    let image = image(header.e_shoff.get(LittleEndian) as usize + sections);
    let sections = header.sections(LittleEndian, image).ok()?;
    let symbols = sections.symbols(LittleEndian, image, object::elf::SHT_DYNSYM).ok()?;
    // `object` would look for each name's end with the widest vectors that the processor has.
    let names = sections.section(symbols.string_section()).ok()?.data(LittleEndian, image).ok()?;
    let is_wanted = |symbol: &&Sym64<LittleEndian>| {
        let text = names.get(symbol.st_name(LittleEndian) as usize..).unwrap_or_default();
        matches!(text.strip_prefix(name.as_bytes()), Some([0, ..]))
    };
    symbols.iter().find(is_wanted).map(|symbol| start + symbol.st_value(LittleEndian))
}

/// Reads a clock, by the host's id for it, without a syscall where the host allows.
#[inline]
pub fn now(clock: i32) -> Result<Timespec> {
    let mut time = Timespec::ZERO;
    // SAFETY: the address is that of a `clock_gettime`, which uses no vector register and no TLS.
    let result = unsafe {
        let read: extern "C" fn(i32, &mut Timespec) -> i32 =
            core::mem::transmute(vdso_functions()[0] as usize);
        if (0..=libc::CLOCK_TAI).contains(&clock) && !(2..=3).contains(&clock) {
            Errno::check(read(clock, &mut time) as u64)
        } else {
            host!(SYS_clock_gettime, clock, &raw mut time)
        }
    };
    result.map(|_| offset::from_host(clock, time))
}

/// Nanoseconds on the monotonic clock.
#[inline]
pub fn monotonic() -> i64 {
    now(libc::CLOCK_MONOTONIC).unwrap_or_default().as_nanoseconds()
}

/// Sleeps until `clock` reads `time`.
pub fn sleep_until(clock: i32, time: &Timespec) -> Result<()> {
    let time = &to_host(clock, *time);
    // SAFETY: reads a struct timespec.
    unsafe { host_blocking!(SYS_clock_nanosleep, clock, libc::TIMER_ABSTIME, Some(time), 0) }
        .map(drop)
}
