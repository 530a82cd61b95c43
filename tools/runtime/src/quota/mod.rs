//! The limits of a whole instance. `docs/limits.md` is the guide.
//!
//! The kernel holds those that a cgroup can. A thread of the supervisor holds the others, and measures.

mod cgroup;
mod files;
mod meter;
mod monitor;
mod sentinel;
mod tasks;
mod throttle;

pub use cgroup::Cgroup;
pub use meter::Meter;
pub use monitor::{Account, Monitor};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Sedge's own processes and passing threads, which the kernel counts with the guest's.
const OWN_TASKS: u64 = 8;

/// Has the kernel refuse the caller and its descendants more than `limit` processes and threads.
///
/// It counts them by user namespace. Without one it counts all of the user's, so this can only
/// keep a flood small until the monitor ends it.
pub fn limit_tasks(limit: u32, has_user_namespace: bool) -> rustix::io::Result<()> {
    const ROOM_FOR_OTHERS: u64 = 4096;
    let others = if has_user_namespace { 0 } else { tasks::on_host().0 + ROOM_FOR_OTHERS };
    let old = getrlimit(Resource::Nproc);
    let lower =
        |old: Option<u64>| old.into_iter().chain([u64::from(limit) + OWN_TASKS + others]).min();
    setrlimit(Resource::Nproc, Rlimit { current: lower(old.current), maximum: lower(old.maximum) })
}
