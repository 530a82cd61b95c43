//! System V IPC and POSIX message queues, private to the instance.
//!
//! None of it uses the host's IPC. Each object is a value in a file of the instance's directory,
//! and [`super::store`] changes such a value so that a process may be stopped or killed at any point.
//! Nothing has to run when a process ends: whoever next looks at an object notices, and tidies up.

mod messages;
pub(crate) mod mqueue;
pub(crate) mod msg;
pub(crate) mod parse;
mod permissions;
mod saving;
pub(crate) mod sem;
mod semaphore_set;
pub(crate) mod shm;
mod sysv;
mod table;

pub(crate) use self::saving::{keeps_note, restore, save};
use crate::base::prelude::*;
use crate::base::schema::ProcessId;
use crate::process::Task;

/// Files of `/proc/sys`, each with the numbers in it.
type Limits = &'static [(&'static str, &'static [u64])];

/// The numbers in the file of `/proc/sys` at `path`, if it tells a limit that is enforced here.
pub(crate) fn limits(path: &str) -> Option<&'static [u64]> {
    let mut all = [shm::LIMITS, msg::LIMITS, mqueue::LIMITS, sem::LIMITS].into_iter().flatten();
    all.find(|(name, _)| *name == path).map(|(_, numbers)| *numbers)
}

impl ProcessId {
    fn of(task: &Task) -> Self {
        Self { pid: task.pid(), host: task.member().host }
    }

    fn follow_restore(&mut self, task: &Task) {
        self.host = task.registry().process(self.pid).map_or(HostPid::NONE, |member| member.host);
    }

    /// A zombie has ended.
    fn has_ended(self, task: &Task) -> bool {
        let is_known =
            || task.registry().process(self.pid).is_ok_and(|member| member.host == self.host);
        self != Self::of(task) && (!is_known() || pal::process::remote::has_ended(self.host))
    }
}

/// Seconds on the real-time clock.
fn now() -> i64 {
    pal::time::clock::now(libc::CLOCK_REALTIME_COARSE).unwrap_or_default().seconds
}

/// For the calls that never start again after a signal handler.
fn without_restart(error: Errno) -> Errno {
    if error.is_interruption() { EINTR } else { error }
}
