//! Giving up capabilities for good.

use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::paths::AllowedPath;
use crate::error::cannot;
use crate::report::{NO_CAPABILITIES, Notice};

/// This also keeps root from getting its capabilities back when Sedge executes itself again.
pub fn forbid_new() -> Result<()> {
    rustix::thread::set_no_new_privs(true)
}

/// Keeps the user's processes from this one's memory, fds and environment, whatever they may do.
pub fn forbid_inspection() -> Result<()> {
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
}

/// Returns whether there were any. Those of `kept` that are ambient stay so.
pub fn drop_all_but(kept: u64) -> Result<bool> {
    let old = rustix::thread::capabilities(None)?;
    let permitted = old.permitted & CapabilitySet::from_bits_retain(kept);
    let inheritable = old.inheritable & permitted;
    let sets = CapabilitySets { effective: permitted, permitted, inheritable };
    rustix::thread::set_capabilities(None, sets).map(|()| !old.permitted.is_empty())
}

/// Explains the sources that only a capability made usable.
pub fn check_sources(paths: &[AllowedPath], warn: impl Fn(Notice)) -> crate::error::Result<()> {
    for allowed in paths.iter().filter(|allowed| allowed.is_mount()) {
        let path = &allowed.path;
        let is_denied = |path: &std::path::Path, access| {
            rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS) == Err(Errno::ACCESS)
        };
        if is_denied(path, Access::READ_OK) && is_denied(path, Access::EXEC_OK) {
            return Err(cannot("read the host's", path, std::io::Error::other(NO_CAPABILITIES)));
        }
        if allowed.is_writable() && is_denied(path, Access::WRITE_OK) {
            warn(Notice::UnwritableSource(path.into()));
        }
    }
    Ok(())
}
