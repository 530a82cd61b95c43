//! Accounts of what was used. They are the host's, so the LibOS's own work counts as user time.

use sedge_pal::clock::Timeval;
use sedge_pal::process::Usage;

use crate::prelude::*;

syscalls! { Time:
    getrusage(who: Who, usage: Out<Usage>);
    times(ticks: Option<Out<Ticks>>);
}

constants! { Who: i32 { RUSAGE_SELF, RUSAGE_CHILDREN, RUSAGE_THREAD } }

abi_struct! { Ticks { tms_utime: i64, tms_stime: i64, tms_cutime: i64, tms_cstime: i64 } }

const TICKS_PER_SECOND: i64 = 100;

fn getrusage(_: &Task, who: Who, usage: Out<Usage>) -> Result<()> {
    usage.write(&pal::timer::usage(who.0)?)
}

fn times(_: &Task, ticks: Option<Out<Ticks>>) -> Result<i64> {
    if let Some(ticks) = ticks {
        let count = |time: Timeval| {
            time.seconds * TICKS_PER_SECOND + time.microseconds * TICKS_PER_SECOND / 1_000_000
        };
        let used = |who| {
            pal::timer::usage(who).map(|used| (count(used.user_time), count(used.system_time)))
        };
        let (tms_utime, tms_stime) = used(libc::RUSAGE_SELF)?;
        let (tms_cutime, tms_cstime) = used(libc::RUSAGE_CHILDREN)?;
        ticks.write(&Ticks { tms_utime, tms_stime, tms_cutime, tms_cstime })?;
    }
    Ok(pal::clock::monotonic() / (1_000_000_000 / TICKS_PER_SECOND))
}
