//! `sedge ps` and `sedge stop`.

use std::fmt::Write;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::launch::instances::{Instance, KILL_REQUEST};
use crate::output::{self, Outcome, printable};

/// Prints a row for each guest process of the instances.
pub fn list(only: Option<&str>) -> Outcome<()> {
    let instances = match only {
        Some(name) => vec![Instance::find(name)?],
        None => Instance::all(),
    };
    let width = instances.iter().map(|one| one.name.chars().count()).fold(4, usize::max);
    let mut table = format!("INSTANCE  {:width$}    PID  HOST PID  STATE  PROGRAM\n", "NAME");
    for instance in &instances {
        let (id, name) = (&instance.id, printable(&instance.name));
        for process in instance.processes() {
            let (pid, host, state) = (process.pid, process.host.as_raw_pid(), process.state);
            let program = printable(&process.name);
            let _ = writeln!(table, "{id}  {name:width$}  {pid:5}  {host:8}  {state:5}  {program}");
        }
    }
    output::write(None, table.as_bytes())
}

/// Sends SIGTERM to every process, kills those that outlast `grace`, and waits for the clean-up.
pub fn stop(name: &str, grace: Duration) -> Outcome<()> {
    let instance = Instance::find(name)?;
    let Some(supervisor) = instance.open_supervisor() else { return Ok(()) };
    if !grace.is_zero() {
        for process in instance.processes() {
            let handle = pidfd_open(process.host, PidfdFlags::empty());
            // The pid may have changed hands before the handle was open.
            if let Some(handle) = handle.ok().filter(|_| instance.holds(process.host)) {
                let _ = pidfd_send_signal(&handle, Signal::TERM);
                if process.state == 'T' {
                    let _ = pidfd_send_signal(&handle, Signal::CONT);
                }
            }
        }
    }
    if ends_within(&supervisor, grace) {
        return Ok(());
    }
    let _ = pidfd_send_signal(&supervisor, KILL_REQUEST);
    if ends_within(&supervisor, Duration::from_secs(60)) {
        return Ok(());
    }
    Err(format!("instance {} is still there a minute after it was killed", instance.id).into())
}

pub fn ends_within(process: &OwnedFd, time: Duration) -> bool {
    let (mut fds, time) = ([PollFd::new(process, PollFlags::IN)], Timespec::try_from(time).ok());
    rustix::io::retry_on_intr(|| poll(&mut fds, time.as_ref())) == Ok(1)
}
