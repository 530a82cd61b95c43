//! Accounts of what was used. They are the host's, so the LibOS's own work counts as user time.

use sedge_pal::process::Usage;

use crate::base::prelude::*;
use crate::process::Task;
use crate::process::usage::nanoseconds;

syscalls! { Time:
    getrusage(who: Who, usage: Out<Usage>);
    times(ticks: Option<Out<Ticks>>);
}

constants! { Who: i32 { RUSAGE_SELF, RUSAGE_CHILDREN, RUSAGE_THREAD } }

abi_struct! { Ticks { tms_utime: i64, tms_stime: i64, tms_cutime: i64, tms_cstime: i64 } }

const NANOSECONDS_PER_TICK: i64 = 10_000_000;

fn used(task: &Task, who: i32) -> Result<Usage> {
    match who {
        libc::RUSAGE_THREAD => task.thread().earlier_usage().total(who),
        _ => task.earlier_usage(who).total(who),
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
