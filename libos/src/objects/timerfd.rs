//! Timers as files. Each is the host's.

use sedge_pal::time::clock::{self, Timespec};
use sedge_pal::time::timer::Itimerspec;

use super::host::HostObject;
use crate::base::abi::time::read_schedule;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::Outcome;
use crate::process::Task;
use crate::process::clock::Clock;
use crate::vfs::saver::{Description, Dump, FdInfo, Restore, Saved, Saver, Saving, save_each};
use crate::vfs::{Appearance, File};

syscalls! { Time:
    timerfd_create(clock: Clock, flags: CreateFlags);
    timerfd_settime(fd: Fd, flags: SetFlags, new: In<Itimerspec>, old: Option<Out<Itimerspec>>);
    timerfd_gettime(fd: Fd, schedule: Out<Itimerspec>);
}

flags! { CreateFlags: u32 { TFD_CLOEXEC, TFD_NONBLOCK } }
flags! { SetFlags: u32 { TFD_TIMER_ABSTIME, TFD_TIMER_CANCEL_ON_SET } }

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TimerFd;

impl HostObject for TimerFd {
    const NAME: &str = "timerfd";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.anon_inode == b"[timerfd]").then_some(Self)
    }

    fn saving() -> Saving {
        Saving::by::<Self>()
    }
}

/// It also saves the timer that stands behind a signalfd.
impl Saver for TimerFd {
    type State = schema::TimerFd;

    fn save(all: &[&Description], _: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>> {
        save_each(all, |description| Ok((inspect(&description.fd)?, "timerfd or signalfd".into())))
    }

    fn restore(all: &[Saved<Self::State>], _: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        Ok(all.iter().map(|saved| rebuild(&saved.state)).collect::<Result<_>>()?)
    }
}

fn inspect(fd: &HostFd) -> Result<schema::TimerFd> {
    loop {
        // Asking for the schedule brings the count of ticks up to date.
        let Itimerspec { value, interval } = fd.timer_schedule()?;
        let info = FdInfo::read(fd.number())?;
        let (clock, ticks) = (info.number("clockid", 10)? as i32, info.number("ticks", 10)? as i64);
        let (left, again) = (value.as_nanoseconds(), fd.timer_schedule()?.value);
        let is_steady = again <= value && (again == Timespec::ZERO) == (left == 0);
        if is_steady || (1..1_000_000).contains(&interval.as_nanoseconds()) {
            let flags = info.number("settime flags", 8)? as u32;
            let end = clock::now(clock)?.as_nanoseconds().saturating_add(left);
            return Ok(schema::TimerFd { clock, ticks, flags, left, interval, end });
        }
    }
}

fn rebuild(saved: &schema::TimerFd) -> Result<HostFd> {
    let schema::TimerFd { clock, ticks, flags, left, interval, end } = *saved;
    let absolute = SetFlags::TFD_TIMER_ABSTIME.0;
    let next = if flags & absolute != 0 || clock::offset(clock) != 0 {
        end
    } else {
        clock::now(clock)?.as_nanoseconds().saturating_add(left)
    };
    // Ticks that have not been read come from a first expiry in the past.
    let first = match (left, ticks) {
        (0, 0) => 0,
        (0, _) => 1,
        _ => next.saturating_sub(ticks.saturating_mul(interval.as_nanoseconds())).max(1),
    };
    let fd = pal::time::timer::timerfd(clock, false)?;
    let value = clock::to_host(clock, Timespec::from_nanoseconds(first));
    fd.set_timer_schedule(flags | absolute, &Itimerspec { value, interval }).map(|_| fd)
}

fn timer(task: &Task, fd: Fd) -> Result<Arc<File>> {
    let file = task.file(fd)?;
    file.require::<TimerFd>(EINVAL)?;
    Ok(file)
}

fn clock_of(timer: &HostFd) -> Result<i32> {
    FdInfo::read(timer.number())?.number("clockid", 10).map(|clock| clock as i32)
}

fn timerfd_create(task: &Task, clock: Clock, flags: CreateFlags) -> Result<Fd> {
    let is_nonblocking = flags.known()?.contains(CreateFlags::TFD_NONBLOCK);
    let file = File::new(pal::time::timer::timerfd(clock.host(task)?, is_nonblocking)?, TimerFd);
    task.files().install(file, flags.contains(CreateFlags::TFD_CLOEXEC))
}

fn timerfd_settime(
    task: &Task,
    fd: Fd,
    flags: SetFlags,
    new: In<Itimerspec>,
    old: Option<Out<Itimerspec>>,
) -> Result<()> {
    let (mut new, flags, file) = (read_schedule(new)?, flags.known()?, timer(task, fd)?);
    if flags.contains(SetFlags::TFD_TIMER_ABSTIME) && clock::offset(libc::CLOCK_MONOTONIC) != 0 {
        new.value = clock::to_host(clock_of(&file.host).or(Err(EINVAL))?, new.value);
    }
    let previous = file.host.set_timer_schedule(flags.0, &new)?;
    old.map_or(Ok(()), |old| old.write(&previous))
}

fn timerfd_gettime(task: &Task, fd: Fd, schedule: Out<Itimerspec>) -> Result<()> {
    schedule.write(&timer(task, fd)?.host.timer_schedule()?)
}
