//! Holds an instance to its share of the processors, by pausing it.
//!
//! The LibOS sits a pause out, which neither a parent nor a call that is under way can notice. A process
//! that goes on all the same is stopped, and an instance that gets around that too is killed.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use sedge_libos::Board;

use super::meter::Meter;
use crate::host;

/// For so long an instance can save its share up.
const PERIOD_SECONDS: f64 = 0.1;
/// What a process may use in a pause, and more for each thread, since one that wakes runs until it is seen.
const GRACE: Duration = Duration::from_millis(200);
const GRACE_FOR_THREAD: Duration = Duration::from_millis(20);
const MOST_DEBT_SECONDS: f64 = 10.0;

pub struct Throttle {
    /// In processors.
    share: f64,
    /// The seconds that it may use, as of `then`, when it had `used` so many.
    credit: f64,
    then: Instant,
    used: Duration,
    /// During a pause: what each process had used when that began.
    pause: Option<HashMap<Pid, Duration>>,
    stopped: HashSet<Pid>,
    pub has_paused: bool,
}

impl Throttle {
    pub fn new(millicpus: u32) -> Self {
        let (share, (used, pause, stopped, has_paused)) =
            (f64::from(millicpus) / 1000.0, Default::default());
        Self {
            share,
            credit: share * PERIOD_SECONDS,
            then: Instant::now(),
            used,
            pause,
            stopped,
            has_paused,
        }
    }

    pub fn is_pausing(&self) -> bool {
        self.pause.is_some()
    }

    /// Gives how soon to look again, or `None` if the instance is out of control.
    pub fn regulate(&mut self, meter: &Meter, board: &Board) -> Option<Duration> {
        let passed = std::mem::replace(&mut self.then, Instant::now()).elapsed();
        let used = meter.cpu - std::mem::replace(&mut self.used, meter.cpu);
        self.credit += self.share * passed.as_secs_f64() - used.as_secs_f64();
        self.credit = self.credit.min(self.share * PERIOD_SECONDS);
        board.set_paused(self.credit < 0.0);
        if self.credit >= 0.0 {
            let was_paused = self.pause.take().is_some();
            let stopped =
                meter.processes.iter().filter(|process| self.stopped.contains(&process.pid));
            stopped.for_each(|process| host::kill(process.pid, libc::SIGCONT));
            self.stopped.clear();
            return Some(Duration::from_millis(if used.is_zero() && !was_paused {
                50
            } else {
                10
            }));
        }
        self.has_paused = true;
        let pause = self.pause.get_or_insert_default();
        for process in &meter.processes {
            let used = process.cpu.saturating_sub(*pause.entry(process.pid).or_insert(process.cpu));
            for thread in process.running_threads() {
                if used > GRACE + GRACE_FOR_THREAD * process.threads {
                    self.stopped.insert(process.pid);
                    host::kill(process.pid, libc::SIGSTOP);
                }
                sedge_pal::signal::kick(host::pal_pid(process.pid), host::pal_pid(thread));
            }
        }
        (-self.credit < MOST_DEBT_SECONDS + 0.1 * meter.threads() as f64)
            .then_some(Duration::from_millis(10))
    }
}
