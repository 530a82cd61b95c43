//! The `prctl` settings that the host keeps on the guest's behalf.

use crate::errno::Result;

/// The requests that take only numbers, and that Sedge itself does not depend on.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Request {
    SetTimerSlack = 29,
    GetTimerSlack = 30,
    DisablePerfEvents = 31,
    EnablePerfEvents = 32,
    SetMemoryErrorPolicy = 33,
    GetMemoryErrorPolicy = 34,
    SetSubreaper = 36,
    SetHugePagesDisabled = 41,
    GetHugePagesDisabled = 42,
    GetSpeculationControl = 52,
    SetSpeculationControl = 53,
    SetMemoryMerge = 67,
    GetMemoryMerge = 68,
    /// Takes a host process id.
    SetTracer = 0x5961_6d61,
}

impl Request {
    pub fn make(self, [a, b, c, d]: [u64; 4]) -> Result<u64> {
        // SAFETY: none of these requests takes a pointer.
        unsafe { host!(SYS_prctl, self as u32, a, b, c, d) }
    }
}

pub fn is_subreaper() -> Result<bool> {
    let mut flag = 0;
    // SAFETY: writes an int.
    unsafe { host!(SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, &raw mut flag) }?;
    Ok(flag != 0i32)
}
