//! A host that forbids namespaces or lacks another layer, and is otherwise like this one.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::seccomp::Filter;

/// Makes `unshare`, and `clone` into a new namespace, fail with `EPERM` for the command and all
/// that it starts.
pub fn forbid_namespaces(command: &mut Command) -> &mut Command {
    let filter = without_namespaces();
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        filter.install()
    };
    // SAFETY: `install` makes only syscalls.
    unsafe { command.pre_exec(install) }
}

pub(crate) fn without_namespaces() -> Filter {
    let namespaces = libc::CLONE_NEWNS
        | libc::CLONE_NEWCGROUP
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUSER
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET;
    Filter::new()
        .refuse(&[libc::SYS_unshare], libc::EPERM)
        .refuse_flags(libc::SYS_clone, namespaces)
}

/// The option that has Sedge leave these layers out of the wall. It comes before the command's name.
pub fn without(layers: &[&str]) -> String {
    format!("--insecure-without={}", layers.join(","))
}
