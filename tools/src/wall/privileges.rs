//! Giving up capabilities for good.

use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};
use sedge_manifest::path::quote;

use super::openings::Opening;
use crate::output::{Outcome, tell};

/// This also keeps root from getting its capabilities back when Sedge executes itself again.
pub fn forbid_new() -> Result<()> {
    rustix::thread::set_no_new_privs(true)
}

/// Keeps the user's processes from this one's memory, fds and environment, whatever they may do.
pub fn forbid_inspection() -> Result<()> {
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
}

/// Returns whether there were any.
pub fn drop_all() -> Result<bool> {
    let had_any = !rustix::thread::capabilities(None)?.permitted.is_empty();
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    rustix::thread::set_capabilities(None, sets).map(|()| had_any)
}

/// Explains the sources that only a capability made usable.
pub fn check_sources(openings: &[Opening], warns: bool) -> Outcome<()> {
    const CAUSE: &str = "a guest has no capabilities, even when root starts it; change the owner \
        or the mode, or run Sedge as the owner";
    for opening in openings.iter().filter(|opening| opening.is_mount()) {
        let path = &opening.path;
        let is_denied = |path: &std::path::Path, access| {
            rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS) == Err(Errno::ACCESS)
        };
        if is_denied(path, Access::READ_OK) && is_denied(path, Access::EXEC_OK) {
            return Err(format!("cannot read the host's {}: {CAUSE}", quote(path)).into());
        }
        if warns && opening.is_writable() && is_denied(path, Access::WRITE_OK) {
            tell(format_args!("sedge: warning: cannot write the host's {}: {CAUSE}", quote(path)));
        }
    }
    Ok(())
}
