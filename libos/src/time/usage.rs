//! Accounts of what was used. They are the host's, so the LibOS's own work counts as user time.

use sedge_pal::process::Usage;
use sedge_pal::time::clock::Timeval;

use crate::prelude::*;

syscalls! { Time:
    getrusage(who: Who, usage: Out<Usage>);
    times(ticks: Option<Out<Ticks>>);
}

constants! { Who: i32 { RUSAGE_SELF, RUSAGE_CHILDREN, RUSAGE_THREAD } }

abi_struct! { Ticks { tms_utime: i64, tms_stime: i64, tms_cutime: i64, tms_cstime: i64 } }

const NANOSECONDS_PER_TICK: i64 = 10_000_000;

/// What was used before the snapshot that this instance was restored from. The host does not know of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Earlier(Option<Box<Usage>>);

fn nanoseconds(time: Timeval) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add(time.microseconds).saturating_mul(1000)
}

impl Earlier {
    /// With what the host has counted since, for the `who` of `getrusage`.
    pub fn until_now(&self, who: i32) -> Result<Self> {
        Ok(Self(Some(Box::new(self.total(who)?))))
    }

    /// User time and system time, in nanoseconds.
    pub fn times(&self) -> [i64; 2] {
        self.0.as_ref().map_or([0; 2], |used| [used.user_time, used.system_time].map(nanoseconds))
    }

    fn total(&self, who: i32) -> Result<Usage> {
        let mut total = pal::time::timer::usage(who)?;
        let Some(earlier) = &self.0 else { return Ok(total) };
        let times = [&mut total.user_time, &mut total.system_time];
        for (time, before) in times.into_iter().zip(self.times()) {
            let sum = nanoseconds(*time).saturating_add(before) / 1000;
            *time = Timeval { seconds: sum / 1_000_000, microseconds: sum % 1_000_000 };
        }
        let [peak, counts @ ..] = &mut total.counters;
        *peak = earlier.counters[0].max(*peak);
        for (count, &before) in counts.iter_mut().zip(&earlier.counters[1..]) {
            *count = count.saturating_add(before);
        }
        Ok(total)
    }
}

fn used(task: &Task, who: i32) -> Result<Usage> {
    match who {
        libc::RUSAGE_THREAD => task.thread.attributes.lock().used.total(who),
        libc::RUSAGE_CHILDREN => task.process.attributes.lock().used_by_children.total(who),
        _ => task.process.attributes.lock().used.total(who),
    }
}

fn getrusage(task: &Task, who: Who, usage: Out<Usage>) -> Result<()> {
    usage.write(&used(task, who.0)?)
}

fn times(task: &Task, ticks: Option<Out<Ticks>>) -> Result<i64> {
    if let Some(ticks) = ticks {
        let count = |time| nanoseconds(time) / NANOSECONDS_PER_TICK;
        let used =
            |who| used(task, who).map(|used| (count(used.user_time), count(used.system_time)));
        let (tms_utime, tms_stime) = used(libc::RUSAGE_SELF)?;
        let (tms_cutime, tms_cstime) = used(libc::RUSAGE_CHILDREN)?;
        ticks.write(&Ticks { tms_utime, tms_stime, tms_cutime, tms_cstime })?;
    }
    Ok(pal::time::clock::monotonic() / NANOSECONDS_PER_TICK)
}
