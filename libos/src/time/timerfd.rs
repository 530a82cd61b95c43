//! Timers as files. Each is the host's.

use sedge_pal::time::timer::Itimerspec;

use super::clock::Clock;
use super::read_schedule;
use crate::fd::Kind;
use crate::prelude::*;

syscalls! { Time:
    timerfd_create(clock: Clock, flags: CreateFlags);
    timerfd_settime(fd: Fd, flags: SetFlags, new: In<Itimerspec>, old: Option<Out<Itimerspec>>);
    timerfd_gettime(fd: Fd, schedule: Out<Itimerspec>);
}

flags! { CreateFlags: u32 { TFD_CLOEXEC, TFD_NONBLOCK } }
flags! { SetFlags: u32 { TFD_TIMER_ABSTIME, TFD_TIMER_CANCEL_ON_SET } }

fn timerfd_create(task: &Task, clock: Clock, flags: CreateFlags) -> Result<Fd> {
    let is_nonblocking = flags.known()?.contains(CreateFlags::TFD_NONBLOCK);
    let file =
        File::new(pal::time::timer::timerfd(clock.host(task)?, is_nonblocking)?, Kind::Plain);
    task.process.files.install(file, flags.contains(CreateFlags::TFD_CLOEXEC))
}

fn timerfd_settime(
    task: &Task,
    fd: Fd,
    flags: SetFlags,
    new: In<Itimerspec>,
    old: Option<Out<Itimerspec>>,
) -> Result<()> {
    let (mut new, flags, file) = (read_schedule(new)?, flags.known()?, task.file(fd)?);
    if flags.contains(SetFlags::TFD_TIMER_ABSTIME)
        && pal::time::clock::offset(libc::CLOCK_MONOTONIC) != 0
    {
        new.value = pal::time::clock::to_host(
            crate::snapshot::clock_of(&file.host).or(Err(EINVAL))?,
            new.value,
        );
    }
    let previous = file.host.set_timer_schedule(flags.0, &new)?;
    old.map_or(Ok(()), |old| old.write(&previous))
}

fn timerfd_gettime(task: &Task, fd: Fd, schedule: Out<Itimerspec>) -> Result<()> {
    schedule.write(&task.file(fd)?.host.timer_schedule()?)
}
