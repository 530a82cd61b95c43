//! POSIX timers.
//!
//! A host timer marks only the next expiry. As on Linux, a periodic timer is armed again when its
//! signal is taken, and the periods that went by meanwhile are its overruns. So a timer whose signal
//! is blocked or ignored costs nothing, however short its period.

pub(crate) mod saved;

use alloc::collections::BTreeMap;

use sedge_pal::signal::SigInfo;
use sedge_pal::time::clock::{self, Timespec};
use sedge_pal::time::timer::{HostTimer, Itimerspec};

use super::clock::{Clock, for_spans};
use super::{TimerFlags, read_schedule};
use crate::prelude::*;
use crate::signal::{SigSet, Signal};

syscalls! { Time:
    timer_create(clock: Clock, event: Option<In<Event>>, id: Out<i32>);
    timer_settime(id: i32, flags: TimerFlags, new: Option<In<Itimerspec>>, old: Option<Out<Itimerspec>>);
    timer_gettime(id: i32, schedule: Out<Itimerspec>);
    timer_getoverrun(id: i32);
    timer_delete(id: i32);
}

constants! { Notify: i32 { SIGEV_SIGNAL, SIGEV_NONE, SIGEV_THREAD, SIGEV_THREAD_ID } }

abi_struct! {
    Event {
        sigev_value: GuestAddr, sigev_signo: Signal, sigev_notify: Notify, sigev_tid: Pid,
        _rest: [u32; 11],
    }
}

/// In the last word of a queued signal, which Linux leaves unused: one of these timers sent it.
const FROM_TIMER: u64 = u64::MAX;

/// A process's timers. Neither fork nor `execve` keeps them.
#[derive(Default)]
pub(crate) struct Timers {
    by_id: BTreeMap<i32, Timer>,
    next_id: i32,
}

struct Timer {
    host: HostTimer,
    clock: i32,
    /// See [`Clock::lead`].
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
#[derive(Clone, Copy, Serialize, Deserialize)]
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

    fn sending(&mut self, signals: SigSet) -> impl Iterator<Item = &mut Timer> {
        self.by_id
            .values_mut()
            .filter(move |timer| timer.signal.is_some_and(|signal| signals.has(signal.0)))
    }
}

/// Notes that these signals have been thrown away.
pub(crate) fn discarded(task: &Task, signals: SigSet) {
    for timer in task.process.timers.lock().sending(signals) {
        timer.is_queued = false;
        timer.setting.take_if(|setting| setting.has_fired && setting.interval == 0);
    }
    revive(task, signals);
}

/// A periodic timer rests while its signal is ignored. This arms those whose signal no longer is.
pub(crate) fn revive(task: &Task, signals: SigSet) {
    for timer in task.process.timers.lock().sending(signals) {
        let rests = !timer.is_queued && timer.setting.is_some_and(|setting| setting.has_fired);
        if rests
            && timer
                .signal
                .is_some_and(|Signal(signal)| !task.process.signals.action(signal).ignores(signal))
        {
            let _ = timer.arm();
        }
    }
}

/// Whether a queued signal is from [`Timers::fired`].
pub(crate) fn is_from_timer(info: &SigInfo) -> bool {
    info.code == libc::SI_TIMER && info.fields[3] == FROM_TIMER
}

fn timer_create(task: &Task, clock: Clock, event: Option<In<Event>>, id: Out<i32>) -> Result<()> {
    let event = event.map(In::read).transpose()?;
    let lead = clock.lead(task);
    let clock = if clock.is_device() { Err(EOPNOTSUPP) } else { clock.pinned(task) }?;
    let (mut signal, mut thread) = (Some(Signal(libc::SIGALRM)), None);
    if let Some(event) = event {
        signal = (event.sigev_notify != Notify::SIGEV_NONE).then_some(event.sigev_signo);
        if event.sigev_notify.name().is_none() || signal.is_some_and(|signal| !signal.is_valid()) {
            return Err(EINVAL);
        }
        if event.sigev_notify == Notify::SIGEV_THREAD_ID {
            let own = task
                .registry()
                .thread(event.sigev_tid)
                .ok()
                .filter(|(member, _)| member.pid == task.pid());
            thread = Some(own.ok_or(EINVAL)?.1);
        }
    }

    let mut timers = task.process.timers.lock();
    let number = timers.free_id();
    let host = HostTimer::new(clock, number, thread)?;
    id.write(&number)?;
    let value = event.map_or(number as u64, |event| event.sigev_value.0);
    let thread = thread.and(event).map(|event| event.sigev_tid);
    let timer = Timer {
        host,
        clock,
        lead,
        signal,
        value,
        thread,
        setting: None,
        is_queued: false,
        overruns: 0,
    };
    timers.by_id.insert(number, timer);
    Ok(())
}

fn timer_settime(
    task: &Task,
    id: i32,
    flags: TimerFlags,
    new: Option<In<Itimerspec>>,
    old: Option<Out<Itimerspec>>,
) -> Result<()> {
    let new = read_schedule(new.ok_or(EINVAL)?)?;
    let mut timers = task.process.timers.lock();
    let timer = timers.get(id)?;
    let previous = timer.schedule();
    let (reference, start) = if flags.contains(TimerFlags::TIMER_ABSTIME) {
        (timer.clock, timer.lead.saturating_neg())
    } else {
        (
            for_spans(timer.clock),
            clock::now(for_spans(timer.clock)).or(Err(ESRCH))?.as_nanoseconds(),
        )
    };
    timer.setting = (new.value != Timespec::ZERO).then(|| Setting {
        reference,
        expiry: start.saturating_add(new.value.as_nanoseconds()).max(1),
        interval: new.interval.as_nanoseconds(),
        has_fired: false,
    });
    timer.overruns = 0;
    timer.arm()?;
    old.map_or(Ok(()), |old| old.write(&previous))
}

fn timer_gettime(task: &Task, id: i32, schedule: Out<Itimerspec>) -> Result<()> {
    let current = task.process.timers.lock().get(id)?.schedule();
    schedule.write(&current)
}

fn timer_getoverrun(task: &Task, id: i32) -> Result<i32> {
    Ok(task.process.timers.lock().get(id)?.overruns)
}

fn timer_delete(task: &Task, id: i32) -> Result<()> {
    task.process.timers.lock().by_id.remove(&id).map(drop).ok_or(EINVAL)
}
