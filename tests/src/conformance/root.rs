//! The native side of a comparison with a real root.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

/// What would reach the machine itself. The guest's root is refused all of it too.
const WITHHELD: [CapabilitySet; 4] = [
    CapabilitySet::SYS_BOOT,
    CapabilitySet::SYS_MODULE,
    CapabilitySet::SYS_RAWIO,
    CapabilitySet::SYS_TIME,
];

/// Gives root's command what a guest has: no supplementary group, and a host name and System V
/// objects of its own. A root that cannot make namespaces cannot change the host's name either.
pub fn confine(command: &mut Command) {
    let confine = || {
        rustix::thread::set_thread_groups(&[])?;
        let capabilities = rustix::thread::capabilities(None)?.effective;
        // SAFETY: unshare takes no pointer, and these flags change no table of fds.
        let is_apart = unsafe { libc::unshare(libc::CLONE_NEWUTS | libc::CLONE_NEWIPC) } == 0;
        let administration = (!is_apart).then_some(CapabilitySet::SYS_ADMIN);
        let withheld = WITHHELD.into_iter().chain(administration);
        Ok(withheld
            .filter(|&capability| capabilities.contains(capability))
            .try_for_each(remove_capability_from_bounding_set)?)
    };
    // SAFETY: `confine` makes only syscalls.
    unsafe { command.pre_exec(confine) };
}
