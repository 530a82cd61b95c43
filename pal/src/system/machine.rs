//! What the host says about the machine.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::errno::Result;

/// A field of [`Names`]: text, padded with NULs.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Name([u8; 65]);

impl Name {
    /// Text that is too long is cut short.
    pub fn new(text: &[u8]) -> Self {
        let (mut name, len) = (Self::new_zeroed(), text.len().min(64));
        name.0[..len].copy_from_slice(&text[..len]);
        name
    }

    pub fn text(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// Linux's `struct utsname`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Names {
    pub system: Name,
    pub node: Name,
    pub release: Name,
    pub version: Name,
    pub machine: Name,
    pub domain: Name,
}

pub fn names() -> Result<Names> {
    let mut names = Names::new_zeroed();
    // SAFETY: writes a struct utsname.
    unsafe { host!(SYS_uname, &raw mut names) }?;
    Ok(names)
}

/// Linux's `struct sysinfo`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Statistics {
    pub uptime: i64,
    pub loads: [u64; 3],
    pub total_memory: u64,
    pub free_memory: u64,
    pub shared_buffer_and_swap: [u64; 4],
    pub processes: u16,
    padding: [u16; 3],
    high_memory_and_unit: [u64; 3],
}

pub fn statistics() -> Result<Statistics> {
    let mut statistics = Statistics::new_zeroed();
    // SAFETY: writes a struct sysinfo.
    unsafe { host!(SYS_sysinfo, &raw mut statistics) }?;
    Ok(statistics)
}

/// The CPU that runs this thread, and its NUMA node.
pub fn current_cpu() -> Result<(u32, u32)> {
    let (mut cpu, mut node) = (0, 0);
    // SAFETY: writes two ints.
    unsafe { host!(SYS_getcpu, &raw mut cpu, &raw mut node, 0) }?;
    Ok((cpu, node))
}
