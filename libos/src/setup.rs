//! Gives a process the state that a container's configuration asks for, just before its program runs.

use sedge_pal::process::Limit;

use crate::base::config::{CapabilitySets, Setup};
use crate::base::credentials::Credentials;
use crate::base::credentials::capabilities::Capabilities;
use crate::base::prelude::*;
use crate::process::{Task, limits};

/// Ends the process if any of it cannot be had.
pub(crate) fn apply(task: &Task, setup: Setup) {
    let Setup { uid, gid, groups, umask, capabilities, no_new_privileges, limits, filter } = setup;
    for (resource, soft, hard) in limits {
        if let Err(error) = limits::set(task, &task.member(), resource, Limit { soft, hard }) {
            pal::process::fail_with(format_args!(
                "cannot set the limit {resource} to {soft}:{hard}: {error}"
            ));
        }
    }
    pal::process::set_umask(umask);
    let CapabilitySets { bounding, effective, inheritable, permitted, ambient } = capabilities;
    let capabilities =
        Capabilities { bounding, effective, inheritable, permitted, ambient, ..Default::default() };
    let groups = groups.into();
    let _ = task.change_credentials(|own| {
        *own =
            Credentials { groups, capabilities, no_new_privileges, ..Credentials::new(uid, gid) };
        Ok(())
    });
    if let Some(Err(error)) = filter.map(|words| crate::seccomp::install::impose(task, words)) {
        pal::process::fail_with(format_args!("cannot install the seccomp filter: {error}"));
    }
}
