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
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::errno::{Errno, Result};
use crate::system;

/// Linux's `struct timespec`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Timespec {
    pub seconds: i64,
    pub nanoseconds: i64,
}

const BILLION: i64 = 1_000_000_000;

impl Timespec {
    pub const ZERO: Self = Self { seconds: 0, nanoseconds: 0 };

    /// Whether Linux accepts it as a timeout.
    pub fn is_valid(self) -> bool {
        self.seconds >= 0 && (0..BILLION).contains(&self.nanoseconds)
    }

    pub fn as_nanoseconds(self) -> i64 {
        self.seconds.saturating_mul(BILLION).saturating_add(self.nanoseconds)
    }

    /// Negative values become zero.
    pub fn from_nanoseconds(nanoseconds: i64) -> Self {
        let nanoseconds = nanoseconds.max(0);
        Self { seconds: nanoseconds / BILLION, nanoseconds: nanoseconds % BILLION }
    }
}

/// Linux's `struct timeval`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Timeval {
    pub seconds: i64,
    pub microseconds: i64,
}

/// The functions that a guest's vDSO reaches through [`crate::thread::VDSO_SLOTS`], in order.
pub(crate) const VDSO_FUNCTIONS: [&str; 5] = [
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
            by_syscall::<{ libc::SYS_clock_gettime }>,
            by_syscall::<{ libc::SYS_gettimeofday }>,
            by_syscall::<{ libc::SYS_time }>,
            by_syscall::<{ libc::SYS_getcpu }>,
            by_syscall::<{ libc::SYS_clock_getres }>,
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
    number == libc::SYS_clock_gettime as u64 && rip.abs_diff(vdso_functions()[0]) < VDSO_LEN
}

fn find_in_vdso(name: &str) -> Option<u64> {
    let start = Some(system::auxiliary(libc::AT_SYSINFO_EHDR)).filter(|&start| start != 0)?;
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
