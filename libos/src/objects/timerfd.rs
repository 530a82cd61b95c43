//! Timers as files. Each is the host's.

use sedge_pal::system::procfs::{HostTask, Source};
use sedge_pal::time::timer::Itimerspec;

use super::host::HostObject;
use crate::base::abi::time::read_schedule;
use crate::base::prelude::*;
use crate::base::text;
use crate::process::Task;
use crate::process::clock::Clock;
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
}

fn timer(task: &Task, fd: Fd) -> Result<Arc<File>> {
    let file = task.file(fd)?;
    file.require::<TimerFd>(EINVAL)?;
    Ok(file)
}

fn clock_of(timer: &HostFd) -> Result<i32> {
    let info = Source::FdInfo(HostTask::current_thread(), timer.number()).read()?;
    text::value(&info, "clockid").map(|clock| clock as i32).ok_or(EIO)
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
    if flags.contains(SetFlags::TFD_TIMER_ABSTIME)
        && pal::time::clock::offset(libc::CLOCK_MONOTONIC) != 0
    {
        new.value = pal::time::clock::to_host(clock_of(&file.host).or(Err(EINVAL))?, new.value);
    }
    let previous = file.host.set_timer_schedule(flags.0, &new)?;
    old.map_or(Ok(()), |old| old.write(&previous))
}

fn timerfd_gettime(task: &Task, fd: Fd, schedule: Out<Itimerspec>) -> Result<()> {
    schedule.write(&timer(task, fd)?.host.timer_schedule()?)
}
