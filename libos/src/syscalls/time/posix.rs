//! The calls on POSIX timers.

use sedge_pal::time::timer::Itimerspec;

use crate::base::abi::signal::Signal;
use crate::base::abi::time::{TimerFlags, read_schedule};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::clock::Clock;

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

fn timer_create(task: &Task, clock: Clock, event: Option<In<Event>>, id: Out<i32>) -> Result<()> {
    let event = event.map(In::read).transpose()?;
    let offset = clock.offset(task);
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

    let thread = thread.zip(event).map(|(host, event)| (event.sigev_tid, host));
    let mut timers = task.timers();
    let number =
        timers.create((clock, offset), signal, event.map(|it| it.sigev_value.0), thread)?;
    id.write(&number).inspect_err(|_| _ = timers.delete(number))
}

fn timer_settime(
    task: &Task,
    id: i32,
    flags: TimerFlags,
    new: Option<In<Itimerspec>>,
    old: Option<Out<Itimerspec>>,
) -> Result<()> {
    let new = read_schedule(new.ok_or(EINVAL)?)?;
    let previous = task.timers().set(id, &new, flags.contains(TimerFlags::TIMER_ABSTIME))?;
    old.map_or(Ok(()), |old| old.write(&previous))
}

fn timer_gettime(task: &Task, id: i32, schedule: Out<Itimerspec>) -> Result<()> {
    let current = task.timers().schedule(id)?;
    schedule.write(&current)
}

fn timer_getoverrun(task: &Task, id: i32) -> Result<i32> {
    task.timers().overruns(id)
}

fn timer_delete(task: &Task, id: i32) -> Result<()> {
    task.timers().delete(id)
}
