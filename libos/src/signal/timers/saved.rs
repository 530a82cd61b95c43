//! POSIX timers in a snapshot.

use sedge_pal::time::timer::HostTimer;

use super::{Setting, Timer, Timers};
use crate::base::abi::signal::Signal;
use crate::base::prelude::*;
use crate::base::registry::Registry;

#[derive(Serialize, Deserialize)]
struct SavedTimer {
    id: i32,
    clock: i32,
    signal: Option<Signal>,
    value: u64,
    thread: Option<Pid>,
    setting: Option<Setting>,
    is_queued: bool,
    overruns: i32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTimers(Vec<SavedTimer>, i32);

impl Timers {
    pub fn save(&self) -> core::result::Result<SavedTimers, &'static str> {
        let save = |(&id, timer): (&i32, &Timer)| {
            let Timer { clock, signal, value, thread, setting, is_queued, overruns, .. } = *timer;
            if clock < 0 || clock == libc::CLOCK_PROCESS_CPUTIME_ID {
                return Err("a POSIX timer on a CPU clock cannot be saved");
            }
            Ok(SavedTimer { id, clock, signal, value, thread, setting, is_queued, overruns })
        };
        let timers = self.by_id.iter().map(save).collect::<core::result::Result<_, _>>()?;
        Ok(SavedTimers(timers, self.next_id))
    }
}

impl SavedTimers {
    /// The process has all its threads.
    pub fn restore(self, timers: &mut Timers, registry: &'static Registry) -> Result<()> {
        timers.next_id = self.1;
        for SavedTimer { id, clock, signal, value, thread, setting, is_queued, overruns } in self.0
        {
            let target = thread.map(|tid| registry.thread(tid).map(|(_, host)| host));
            let host = HostTimer::new(clock, id, target.and_then(Result::ok))?;
            let timer =
                Timer { host, clock, lead: 0, signal, value, thread, setting, is_queued, overruns };
            // A timer whose thread has ended signals nobody.
            if setting.is_some_and(|setting| !setting.has_fired) && !matches!(target, Some(Err(_)))
            {
                timer.arm()?;
            }
            timers.by_id.insert(id, timer);
        }
        Ok(())
    }
}
