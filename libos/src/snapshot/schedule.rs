//! How the host schedules a thread.

use sedge_pal::guest::{Sink, Source};
use sedge_pal::process::prctl::Request;
use sedge_pal::thread::schedule::Scheduled;
use zerocopy::IntoBytes;

use crate::base::prelude::*;
use crate::base::schema::Schedule;
use crate::process::Task;

fn policy(thread: Scheduled) -> Result<(i32, i32)> {
    let mut attributes = [0_i32; 12];
    thread.attributes(Sink::own(attributes.as_mut_bytes()))?;
    let [_, policy, flags, _, _, priority, ..] = attributes;
    let resets = flags & libc::SCHED_FLAG_RESET_ON_FORK != 0;
    Ok((policy | if resets { libc::SCHED_RESET_ON_FORK } else { 0 }, priority))
}

fn cpus(thread: Scheduled) -> Result<Vec<u8>> {
    let mut mask = vec![0; 1024];
    thread.affinity(Sink::own(&mut mask)).map(|len| mask[..len as usize].to_vec())
}

/// The calling thread's value, unless it is still the reaper's.
fn changed<T: PartialEq>(task: &Task, read: impl Fn(Scheduled) -> Result<T>) -> Option<T> {
    let inherited = read(Scheduled(task.registry().reaper())).ok();
    read(Scheduled::CURRENT).ok().filter(|own| inherited.as_ref() != Some(own))
}

pub(super) fn save(task: &Task) -> Schedule {
    Schedule {
        policy: changed(task, policy),
        nice: changed(task, Scheduled::priority).map(|priority| 20 - priority as i32),
        io_priority: changed(task, Scheduled::io_priority).map(|priority| priority as u32),
        cpus: changed(task, cpus),
        timer_slack: Request::GetTimerSlack.make([0; 4]).unwrap_or(0),
    }
}

/// Where the host refuses, as for a higher priority or CPUs that it lacks, the restorer's holds.
pub(super) fn restore(saved: &Schedule) {
    let this = Scheduled::CURRENT;
    let _ = saved.nice.map(|nice| this.set_nice(nice));
    let _ = saved.policy.map(|(policy, priority)| this.set_policy(policy, priority));
    let _ = saved.io_priority.map(|priority| this.set_io_priority(priority));
    let _ = saved.cpus.as_ref().map(|mask| this.set_affinity(Source::own(mask)));
    let _ = Request::SetTimerSlack.make([saved.timer_slack, 0, 0, 0]);
}
