//! The caller's soft limits, which are meant for the guest and not for Sedge's own files and memory.

use std::sync::OnceLock;

use rustix::process::{Resource, getrlimit};
use sedge_libos::config::MountSpec;

/// `None` is no limit.
pub struct SoftLimits {
    file_size: Option<u64>,
    data: Option<u64>,
    address_space: Option<u64>,
    pub open_files: Option<u64>,
}

/// Raises this process's soft limits to its hard ones, and gives what they were at first.
pub fn lift() -> &'static SoftLimits {
    static CALLERS: OnceLock<SoftLimits> = OnceLock::new();
    let lift = |resource| crate::host::lift_limit(resource).current;
    CALLERS.get_or_init(|| SoftLimits {
        file_size: lift(Resource::Fsize),
        data: lift(Resource::Data),
        address_space: lift(Resource::As),
        open_files: lift(Resource::Nofile),
    })
}

/// A core file would hold an encrypted mount's plain text. And where the host hands cores to a
/// program, the caller's limit was never meant for files in the working directory.
fn core_limit(mounts: &[MountSpec]) -> Option<u64> {
    let limit = getrlimit(Resource::Core).current;
    let is_handed_over = || {
        let pattern = std::fs::read("/proc/sys/kernel/core_pattern").unwrap_or_default();
        matches!(pattern.first(), Some(b'|' | b'@'))
    };
    let has_secrets = mounts.iter().any(|mount| mount.filesystem == "encrypted");
    if limit == Some(0) || has_secrets || is_handed_over() { Some(0) } else { limit }
}

/// For [`Entrypoint::soft_limits`](sedge_libos::config::Entrypoint::soft_limits).
pub fn for_guest(mounts: &[MountSpec]) -> [u64; 4] {
    let callers = lift();
    [callers.file_size, callers.data, callers.address_space, core_limit(mounts)]
        .map(|limit| limit.unwrap_or(u64::MAX))
}
