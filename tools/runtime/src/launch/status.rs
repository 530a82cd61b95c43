//! How an instance ends: with the wait status of its first process, or with one of Sedge's.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use sedge_pal::process::FAILURE_STATUS;

/// A status as `wait` gives it.
pub type RawStatus = u16;

pub const KILLED: RawStatus = libc::SIGKILL as RawStatus;
pub const FAILED: RawStatus = (FAILURE_STATUS as RawStatus) << 8;

pub fn exit_status(raw: RawStatus) -> ExitStatus {
    ExitStatus::from_raw(raw.into())
}

/// The status as a shell shows it, and as `sedge run` exits with it: 128+N for signal N.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}
