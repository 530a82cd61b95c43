//! The process that the user started. It stands in for the guest's first process.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions};
use sedge_manifest::Manifest;

use super::status::{KILLED, RawStatus};
use crate::error::{Error, Result, failed_to};
use crate::host;
use crate::instance::InstanceDirectory;

/// How long after `sedge.limits.wall_time` the front steps in. A guest can stall the supervisor, by
/// flooding the log while nobody reads stderr.
const GRACE: Duration = Duration::from_secs(2);

/// Sends the supervisor one byte for each signal, until it answers with the wait status and
/// whether it is about to exit too.
pub fn wait(
    manifest: &Manifest,
    mut channel: UnixStream,
    supervisor: Pid,
    mut directory: InstanceDirectory,
) -> Result<RawStatus> {
    host::release_fds([0, 1].into_iter().chain(manifest.sedge.inherit_fds.iter().copied()));
    let signals = host::Signals::open().map_err(failed_to("watch for signals"))?;
    let limit = manifest.sedge.limits.wall_time.map(|limit| limit.saturating_add(GRACE));
    let mut deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    // As in Gramine, a manifest that asks for SIGTERM gets the first one only.
    let mut sigterms_left = manifest.sys.sigterm_injection.map(u32::from);
    loop {
        if deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            host::kill_descendants();
            return Ok(KILLED);
        }
        let left = deadline.map(|end| end.duration_since(Instant::now()));
        if host::await_any([Some(channel.as_fd()), Some(signals.as_fd())], left)[0] {
            break;
        }
        while let Some(info) = signals.take() {
            if is_for_guest(&info, supervisor, &mut sigterms_left) {
                let _ = channel.write_all(&[info.ssi_signo as u8]);
            }
        }
    }
    let mut answer = [0; 3];
    if channel.read_exact(&mut answer).is_err() {
        host::kill_descendants();
        return Err(Error::SupervisorLost);
    }
    directory.disown();
    let [status @ .., is_over] = answer;
    if is_over == 1 {
        // This makes the guest's use of the processor count towards this process's children.
        let _ = rustix::process::waitpid(Some(supervisor), WaitOptions::empty());
    }
    Ok(RawStatus::from_le_bytes(status))
}

/// What a terminal sends has reached the guest already, except that a hangup goes to the leader of
/// the session alone.
fn is_for_guest(
    info: &libc::signalfd_siginfo,
    supervisor: Pid,
    sigterms_left: &mut Option<u32>,
) -> bool {
    let is_sent = info.ssi_code <= 0
        && ![supervisor.as_raw_pid() as u32, std::process::id()].contains(&info.ssi_pid);
    match info.ssi_signo as i32 {
        libc::SIGTERM if is_sent && sigterms_left.is_some() => sigterms_left.replace(0) > Some(0),
        libc::SIGHUP => true,
        _ => is_sent,
    }
}
