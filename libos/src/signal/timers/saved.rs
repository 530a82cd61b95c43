//! POSIX timers in a snapshot.

use sedge_pal::time::timer::HostTimer;

use super::{Setting, Timer, Timers};
use crate::base::prelude::*;
use crate::base::registry::Registry;
use crate::base::schema::{PosixTimer, PosixTimers, TimerSetting};
use crate::base::state::{Outcome, refuse};

impl Timers {
    pub fn save(&self) -> Outcome<PosixTimers> {
        let save = |(&id, timer): (&i32, &Timer)| {
            let Timer { clock, signal, value, thread, setting, is_queued, overruns, .. } = *timer;
            if clock < 0 || clock == libc::CLOCK_PROCESS_CPUTIME_ID {
                return refuse("a POSIX timer on a CPU clock cannot be saved");
            }
            let setting = setting.map(|Setting { reference, expiry, interval, has_fired }| {
                TimerSetting { reference, expiry, interval, has_fired }
            });
            Ok(PosixTimer { id, clock, signal, value, thread, setting, is_queued, overruns })
        };
        let timers = self.by_id.iter().map(save).collect::<Outcome<_>>()?;
        Ok(PosixTimers { timers, next_id: self.next_id })
    }

    /// The process has all its threads.
    pub fn load(&mut self, saved: PosixTimers, registry: &'static Registry) -> Result<()> {
        self.next_id = saved.next_id;
        for PosixTimer { id, clock, signal, value, thread, setting, is_queued, overruns } in
            saved.timers
        {
            let setting = setting.map(|TimerSetting { reference, expiry, interval, has_fired }| {
                Setting { reference, expiry, interval, has_fired }
            });
            let target = thread.map(|tid| registry.thread(tid).map(|(_, host)| host));
            let host = HostTimer::new(clock, id, target.and_then(Result::ok))?;
            let timer =
                Timer { host, clock, lead: 0, signal, value, thread, setting, is_queued, overruns };
            // A timer whose thread has ended signals nobody.
            if setting.is_some_and(|setting| !setting.has_fired) && !matches!(target, Some(Err(_)))
            {
                timer.arm()?;
            }
            self.by_id.insert(id, timer);
        }
        Ok(())
    }
}
