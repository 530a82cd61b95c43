//! POSIX timers.
//!
//! A host timer marks only the next expiry. As on Linux, a periodic timer is armed again when its
//! signal is taken, and the periods that went by meanwhile are its overruns. So a timer whose signal
//! is blocked or ignored costs nothing, however short its period.

mod saved;

use alloc::collections::BTreeMap;

use sedge_pal::signal::SigInfo;
use sedge_pal::time::clock::{self, Timespec};
use sedge_pal::time::timer::{HostTimer, Itimerspec};

use super::ProcessSignals;
use crate::base::abi::signal::{FROM_TIMER, SigSet, Signal};
use crate::base::abi::time::for_spans;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State};

/// A process's timers.
#[derive(Default)]
pub(crate) struct Timers {
    by_id: BTreeMap<i32, Timer>,
    next_id: i32,
}

struct Timer {
    host: HostTimer,
    clock: i32,
    /// How far the guest's clock is ahead of the host's.
    lead: i64,
    /// `None` for a timer that is only read.
    signal: Option<Signal>,
    value: u64,
    /// The thread that its signal is for, if not the process.
    thread: Option<Pid>,
    setting: Option<Setting>,
    /// Whether a signal of its is in a queue. There is never more than one.
    is_queued: bool,
    overruns: i32,
}

/// In nanoseconds.
#[derive(Clone, Copy)]
struct Setting {
    /// The host clock on which `expiry` lies.
    reference: i32,
    expiry: i64,
    interval: i64,
    /// The expiry has come, and its signal has yet to be taken.
    has_fired: bool,
}

impl Setting {
    /// The time until `expiry`, which is negative once that has passed.
    fn left(&self) -> Result<i64> {
        Ok(self.expiry - clock::now(self.reference)?.as_nanoseconds())
    }

    /// How many whole periods lie between `expiry` and now, and the first expiry after now.
    fn advanced(&self, left: i64) -> (i64, i64) {
        let missed = (-left).max(0) / self.interval;
        (missed, self.expiry.saturating_add((missed + 1).saturating_mul(self.interval)))
    }
}

impl Timer {
    fn schedule(&self) -> Itimerspec {
        let Some((setting, Ok(left))) = self.setting.map(|setting| (setting, setting.left()))
        else {
            return Itimerspec::default();
        };
        let left = match left {
            1.. => left,
            _ if setting.interval != 0 => left + (setting.advanced(left).1 - setting.expiry),
            // A timer shows as expired only once its signal is there to be seen.
            _ => i64::from(self.signal.is_some() && !setting.has_fired),
        };
        let [interval, value] = [setting.interval, left].map(Timespec::from_nanoseconds);
        Itimerspec { interval, value }
    }

    fn arm(&self) -> Result<()> {
        match self.setting.filter(|_| self.signal.is_some()) {
            None => self.host.arm(Timespec::ZERO, false),
            Some(setting) if setting.reference == self.clock => self
                .host
                .arm(clock::to_host(self.clock, Timespec::from_nanoseconds(setting.expiry)), true),
            Some(setting) => {
                self.host.arm(Timespec::from_nanoseconds(setting.left()?.max(1)), false)
            }
        }
    }
}

impl Timers {
    fn get(&mut self, id: i32) -> Result<&mut Timer> {
        self.by_id.get_mut(&id).ok_or(EINVAL)
    }

    fn free_id(&mut self) -> i32 {
        loop {
            let id = self.next_id;
            self.next_id = id.checked_add(1).unwrap_or(0);
            if !self.by_id.contains_key(&id) {
                return id;
            }
        }
    }

    /// Notes that a host timer has fired. Returns the signal to queue, which must not be merged
    /// with another, and whether it is for the thread that the host has sent it to.
    pub fn fired(&mut self, host: &SigInfo) -> Option<(SigInfo, bool)> {
        let id = host.fields[1] as i32;
        let timer = self.by_id.get_mut(&id)?;
        let setting = timer.setting.as_mut()?;
        if setting.left().is_ok_and(|left| left > 0) {
            // It has been set anew since the host fired, or the clock has gone back.
            let _ = timer.arm();
            return None;
        }
        setting.has_fired = true;
        let fields = [id as u64, timer.value, 0, FROM_TIMER];
        let info =
            SigInfo { signal: timer.signal?.0, code: libc::SI_TIMER, fields, ..SigInfo::default() };
        (!core::mem::replace(&mut timer.is_queued, true)).then_some((info, timer.thread.is_some()))
    }

    /// Completes a signal of a timer's that has left its queue. Returns false if it is to be
    /// dropped, because its timer has since been set or deleted.
    pub fn taken(&mut self, info: &mut SigInfo) -> bool {
        let Some(timer) = self.by_id.get_mut(&(info.fields[0] as i32)) else { return false };
        timer.is_queued = false;
        let Some(setting) = timer.setting.take_if(|setting| setting.has_fired) else {
            return false;
        };
        if let (1.., Ok(left)) = (setting.interval, setting.left()) {
            let (missed, expiry) = setting.advanced(left);
            timer.overruns = missed.try_into().unwrap_or(i32::MAX);
            timer.setting = Some(Setting { expiry, has_fired: false, ..setting });
            // It fails only for the clock of a thread that has ended.
            let _ = timer.arm();
        }
        info.fields[0] |= (timer.overruns as u64) << 32;
        info.fields[3] = 0;
        true
    }

    /// `thread` is the one that its signal is for, by the guest's id and the host's.
    pub fn create(
        &mut self,
        (clock, lead): (i32, i64),
        signal: Option<Signal>,
        value: Option<u64>,
        thread: Option<(Pid, HostPid)>,
    ) -> Result<i32> {
        let (id, (thread, target)) = (self.free_id(), thread.unzip());
        let (host, value) = (HostTimer::new(clock, id, target)?, value.unwrap_or(id as u64));
        let (setting, is_queued, overruns) = Default::default();
        self.by_id.insert(
            id,
            Timer { host, clock, lead, signal, value, thread, setting, is_queued, overruns },
        );
        Ok(id)
    }

    /// Returns the setting that it had.
    pub fn set(&mut self, id: i32, new: &Itimerspec, is_absolute: bool) -> Result<Itimerspec> {
        let timer = self.get(id)?;
        let (previous, span_clock) = (timer.schedule(), for_spans(timer.clock));
        let (reference, start) = match is_absolute {
            true => (timer.clock, timer.lead.saturating_neg()),
            false => (span_clock, clock::now(span_clock).or(Err(ESRCH))?.as_nanoseconds()),
        };
        timer.setting = (new.value != Timespec::ZERO).then(|| Setting {
            reference,
            expiry: start.saturating_add(new.value.as_nanoseconds()).max(1),
            interval: new.interval.as_nanoseconds(),
            has_fired: false,
        });
        timer.overruns = 0;
        timer.arm().map(|()| previous)
    }

    pub fn schedule(&mut self, id: i32) -> Result<Itimerspec> {
        Ok(self.get(id)?.schedule())
    }

    pub fn overruns(&mut self, id: i32) -> Result<i32> {
        Ok(self.get(id)?.overruns)
    }

    pub fn delete(&mut self, id: i32) -> Result<()> {
        self.by_id.remove(&id).map(drop).ok_or(EINVAL)
    }

    /// Notes that these signals have been thrown away.
    pub fn discarded(&mut self, signals: SigSet, actions: &ProcessSignals) {
        for timer in self.sending(signals) {
            timer.is_queued = false;
            timer.setting.take_if(|setting| setting.has_fired && setting.interval == 0);
        }
        self.revive(signals, actions);
    }

    /// A periodic timer rests while its signal is ignored. This arms those whose signal no longer is.
    pub fn revive(&mut self, signals: SigSet, actions: &ProcessSignals) {
        for timer in self.sending(signals) {
            let rests = !timer.is_queued && timer.setting.is_some_and(|setting| setting.has_fired);
            if rests && timer.signal.is_some_and(|Signal(it)| !actions.action(it).ignores(it)) {
                let _ = timer.arm();
            }
        }
    }

    fn sending(&mut self, signals: SigSet) -> impl Iterator<Item = &mut Timer> {
        self.by_id
            .values_mut()
            .filter(move |timer| timer.signal.is_some_and(|signal| signals.has(signal.0)))
    }
}

impl State for Mutex<Timers> {
    type Image = ();

    fn checkpoint(&self) {}

    fn restore((): ()) -> Self {
        Self::default()
    }

    fn forked(&self) {
        *self.lock() = Timers::default();
    }

    fn executed(&self) {
        *self.lock() = Timers::default();
    }

    /// They can be made again only once the threads are there, and so are stored apart: see [`saved`].
    fn save(&self, _: &mut schema::Process) -> Outcome<()> {
        Ok(())
    }

    fn load(_: &mut schema::Process, _: &mut HostFds) -> Outcome<()> {
        Ok(())
    }
}
