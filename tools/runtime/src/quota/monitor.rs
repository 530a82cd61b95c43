//! The supervisor's thread that watches an instance, and kills it when it has passed a limit.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sedge_libos::Board;
use sedge_manifest::Limits;

use super::sentinel::{Sentinel, ask_for_short_turns};
use super::throttle::Throttle;
use super::{Cgroup, Meter, OWN_TASKS};
use crate::ending::{Reason, Usage};
use crate::host;

/// How fast one thread can fill memory or a disk.
const BYTES_PER_SECOND: f64 = 4e9;
const USUAL: Duration = Duration::from_millis(100);
/// While no process runs. A host may have hundreds of such instances.
const AT_REST: Duration = Duration::from_millis(25);
const QUICK: Duration = Duration::from_millis(10);
const QUICKEST: Duration = Duration::from_millis(1);

pub struct Monitor(Arc<Mutex<Watch>>);

struct Watch {
    meter: Meter,
    board: &'static Board,
    cgroup: Option<Cgroup>,
    /// Those that the kernel does not hold.
    limits: Limits,
    throttle: Option<Throttle>,
    sentinel: Option<Sentinel>,
    processors: u64,
    /// At the last look.
    memory_at_most: u64,
    overlay_size: u64,
    /// When the memory is next measured exactly, for the peak and for the guest.
    due: Instant,
    peak_memory: u64,
    memory_limit: Option<u64>,
    killed_for: Option<Reason>,
    is_over: bool,
    /// The pause between turns, if all has been measured since a process last ran.
    rest: Option<Duration>,
}

/// What an instance has used.
pub struct Account {
    pub killed_for: Option<Reason>,
    pub limits_reached: Vec<Reason>,
    pub peak_memory: u64,
    pub cpu: Duration,
    most_cached: u64,
}

impl Account {
    /// Adds what the host has counted for the processes that have been waited for, which misses no moment.
    pub fn settle(&mut self) {
        // SAFETY: the struct is plain integers, and the call writes it.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
            usage
        };
        let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
        self.cpu = self.cpu.max(time(usage.ru_utime) + time(usage.ru_stime));
        self.peak_memory =
            self.peak_memory.max((usage.ru_maxrss as u64 * 1024).saturating_sub(self.most_cached));
    }
}

impl Monitor {
    pub fn new(
        meter: Meter,
        board: &'static Board,
        all: &Limits,
        cgroup: Option<Cgroup>,
        has_user_namespace: bool,
    ) -> Self {
        let is_ours = |limit| cgroup.as_ref().is_none_or(|cgroup| !cgroup.holds(limit));
        let limits = Limits {
            memory: all.memory.filter(|_| is_ours(Reason::Memory) || meter.spills()),
            processes: all.processes.filter(|_| is_ours(Reason::Processes) && !has_user_namespace),
            ..all.clone()
        };
        let throttle = all.millicpus.filter(|_| is_ours(Reason::Cpus)).map(Throttle::new);
        let (processors, memory_at_most, overlay_size, peak_memory, killed_for, is_over) =
            Default::default();
        Self(Arc::new(Mutex::new(Watch {
            meter,
            board,
            cgroup,
            limits,
            throttle,
            sentinel: None,
            processors,
            memory_at_most,
            overlay_size,
            due: Instant::now(),
            peak_memory,
            memory_limit: all.memory,
            killed_for,
            is_over,
            rest: None,
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Watch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the thread, if there is a limit. For an account alone it looks at this `interval`.
    pub fn start(&self, interval: Option<Duration>) -> io::Result<()> {
        let Watch { limits, memory_limit, processors, sentinel, .. } = &mut *self.lock();
        let has_limit = memory_limit.or(limits.overlay_size).is_some()
            || limits.millicpus.or(limits.processes).is_some();
        let Some(interval) = has_limit.then_some(USUAL).or(interval) else { return Ok(()) };
        *processors = rustix::thread::sched_getaffinity(None)?.count().into();
        *sentinel = limits.memory.map(Sentinel::start).transpose()?;
        let this = Self(self.0.clone());
        let watch = move || {
            ask_for_short_turns();
            while let Some(pause) = { this.lock().turn(interval) } {
                std::thread::sleep(pause);
            }
        };
        std::thread::Builder::new().spawn(watch).map(drop)
    }

    /// Of the whole, and of each process by its host pid.
    pub fn usage(&self) -> (Usage, HashMap<i32, Usage>) {
        let meter = &mut self.lock().meter;
        (meter.usage(), meter.usage_of_each())
    }

    /// With `is_exact` it takes a last look. Once it `is_over`, nothing more is killed.
    pub fn account(&self, is_exact: bool, is_over: bool) -> Account {
        let watch = &mut *self.lock();
        watch.is_over |= is_over;
        watch.hear_sentinel();
        watch.sentinel.take_if(|_| is_over);
        if is_exact {
            watch.peak_memory = watch.peak_memory.max(watch.meter.usage().memory_bytes);
        }
        if let Some(limit) = watch.limits.overlay_size.filter(|_| watch.killed_for.is_none()) {
            watch.meter.forget();
            watch.killed_for =
                (watch.meter.overlay_size(limit) > limit).then_some(Reason::OverlaySize);
        }
        let has_met = |&limit: &Reason| match limit {
            _ if watch.cgroup.as_ref().is_some_and(|cgroup| cgroup.has_met(limit)) => true,
            Reason::Cpus => watch.throttle.as_ref().is_some_and(|throttle| throttle.has_paused),
            Reason::Processes => watch.board.refused_processes.load(Relaxed) > 0,
            _ => false,
        };
        let mut limits_reached: Vec<_> =
            [Reason::Cpus, Reason::Processes].into_iter().filter(has_met).collect();
        if has_met(&Reason::Memory) {
            watch.killed_for = Some(Reason::Memory);
            watch.peak_memory = watch.memory_limit.unwrap_or(watch.peak_memory);
        }
        limits_reached.extend(watch.killed_for.filter(|limit| !limits_reached.contains(limit)));
        Account {
            killed_for: watch.killed_for,
            limits_reached,
            peak_memory: watch.peak_memory,
            cpu: watch.meter.cpu,
            most_cached: watch.meter.most_cached,
        }
    }
}

impl Watch {
    /// Gives how long to sleep, or `None` once the instance is over.
    fn turn(&mut self, interval: Duration) -> Option<Duration> {
        let is_paused = self.throttle.as_ref().is_some_and(Throttle::is_pausing);
        let is_still = !(!self.is_over).then(|| self.meter.has_run())? && !is_paused;
        if let Some(pause) = self.rest.filter(|_| is_still) {
            return Some(pause);
        }
        let is_final = is_still && Instant::now() >= self.due;
        if is_final {
            self.meter.forget();
        }
        // The look may be long in coming, and the sentinel has slept through the rest.
        if self.rest.is_some() {
            self.post_sentinel(true);
        }
        self.meter.look();
        self.post_sentinel(!is_final);
        self.hear_sentinel();
        match self.killed_for.map_or_else(|| self.check(), Err) {
            // The sentinel has yet to hear of the first process.
            Ok(_) if self.sentinel.is_some() && self.meter.processes.is_empty() => Some(QUICKEST),
            Ok(pause) => {
                self.rest = is_final.then_some(pause.max(AT_REST).min(interval));
                Some(pause.min(interval))
            }
            Err(limit) => {
                (self.killed_for, self.rest) = (Some(limit), None);
                let all = self
                    .meter
                    .processes
                    .iter()
                    .map(|process| process.pid)
                    .chain([self.meter.reaper()]);
                all.for_each(|process| host::kill(process, libc::SIGKILL));
                Some(QUICK)
            }
        }
    }

    fn post_sentinel(&mut self, is_needed: bool) {
        let own = self.meter.processes.iter().filter(|it| is_needed && it.has_own_memory());
        if let Some(sentinel) = &mut self.sentinel {
            sentinel.watch(own.map(|process| process.pid));
        }
    }

    fn hear_sentinel(&mut self) {
        if let Some(used) = self.sentinel.as_ref().and_then(Sentinel::verdict) {
            self.peak_memory = self.peak_memory.max(used);
            self.killed_for.get_or_insert(Reason::Memory);
        }
    }

    /// Gives how soon a limit could be passed, or the one that has been.
    fn check(&mut self) -> Result<Duration, Reason> {
        self.board.cpu_used.store(self.meter.cpu.as_micros() as u64, Relaxed);
        let mut pause = self.check_memory()?;
        if let Some(throttle) = &mut self.throttle {
            pause = pause.min(throttle.regulate(&self.meter, self.board).ok_or(Reason::Cpus)?);
        }
        if let Some(limit) = self.limits.overlay_size {
            let size = self.meter.overlay_size(limit);
            let room = limit.checked_sub(size).ok_or(Reason::OverlaySize)?;
            let grows = size > std::mem::replace(&mut self.overlay_size, size);
            pause = pause.min(self.time_to_fill(room, grows));
        }
        if let Some(limit) = self.limits.processes {
            // The count is of no one moment, so it has to last.
            let is_over = |meter: &Meter| meter.threads() > u64::from(limit) + OWN_TASKS;
            if (0..3).all(|_| is_over(&self.meter).then(|| self.meter.look()).is_some()) {
                return Err(Reason::Processes);
            }
            pause = pause.min(2 * QUICK);
        }
        Ok(pause)
    }

    fn time_to_fill(&self, room: u64, grows: bool) -> Duration {
        let threads = self.meter.threads().clamp(1, self.processors.max(1));
        let seconds = (room as f64 / BYTES_PER_SECOND / threads as f64).min(60.0);
        Duration::from_secs_f64(seconds).max(if grows { QUICKEST } else { QUICK })
    }

    fn check_memory(&mut self) -> Result<Duration, Reason> {
        let (limit, start) = (self.limits.memory.unwrap_or(u64::MAX), Instant::now());
        let mut used = self.meter.memory_at_most(limit);
        let grows = used > std::mem::replace(&mut self.memory_at_most, used);
        let is_doubtful = used > limit;
        if is_doubtful || start >= self.due {
            used = self.meter.memory(limit);
            if used > limit {
                // Shares add up to too much if a process ends while they are read.
                self.meter.look();
                used = self.meter.memory(limit);
            }
            self.due = start + start.elapsed() * 50;
            self.peak_memory = self.peak_memory.max(used);
            self.board.memory_used.store(used, Relaxed);
        }
        let pause = self.time_to_fill(limit.checked_sub(used).ok_or(Reason::Memory)?, grows);
        Ok(if grows { pause } else { pause.max(start.elapsed() * 4) })
    }
}
