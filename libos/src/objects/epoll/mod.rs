//! The epoll calls. A guest's epoll is a host epoll, and its events go straight to the guest.

pub(crate) mod registrations;
mod replace;
mod saving;

use core::fmt::{self, Formatter};

use sedge_pal::file::poll::{EpollChange, EpollEvent, PollTimeout};
use sedge_pal::time::clock::Timespec;

pub(crate) use self::replace::replace_target;
use super::host::HostObject;
use super::signalfd::as_own_thread;
use crate::base::abi::signal::SigSet;
use crate::base::abi::{Arg, Call, Show, Shown, show_list};
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::signal::poll::{read_mask, wait_until_ready};
use crate::vfs::saver::Saving;
use crate::vfs::{Appearance, File};

syscalls! { Desc:
    epoll_create(size: i32);
    epoll_create1(flags: EpollFlags);
    epoll_ctl(epoll: Fd, operation: Operation, fd: Fd, event: In<EpollEvent>),
        partial("adding a file again, after dup2 has put it back at the same fd, may not give EEXIST");
    epoll_wait(epoll: Fd, events: Events, room: i32, milliseconds: i32), blocking;
    epoll_pwait(epoll: Fd, events: Events, room: i32, milliseconds: i32, mask: Option<In<SigSet>>,
        mask_size: usize), blocking;
    epoll_pwait2(epoll: Fd, events: Events, room: i32, timeout: Option<In<Timespec>>,
        mask: Option<In<SigSet>>, mask_size: usize), blocking;
}

flags! { EpollFlags: u32 { EPOLL_CLOEXEC } }
constants! { Operation: i32 { EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD } }

flags! {
    EventBits: u32 {
        EPOLLIN, EPOLLPRI, EPOLLOUT, EPOLLERR, EPOLLHUP, EPOLLRDNORM, EPOLLRDBAND, EPOLLWRNORM,
        EPOLLWRBAND, EPOLLMSG, EPOLLRDHUP, EPOLLEXCLUSIVE, EPOLLWAKEUP, EPOLLONESHOT, EPOLLET,
        EPOLLNVAL = 0x20,
    }
}

impl Show for EpollEvent {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{{events={}, data={:#x}}}", EventBits(self.events), { self.data })
    }
}

/// An array of which the call fills as much as its result says.
#[derive(Clone, Copy)]
struct Events(GuestAddr);

impl Arg for Events {
    const IS_OUTPUT: bool = true;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(count) = call.success() else { return self.0.show(f) };
        let events = (0..count as usize)
            .map_while(|index| In::<EpollEvent>::new(self.0).at(index).read().ok());
        show_list(f, events.map(|event| fmt::from_fn(move |f| write!(f, "{}", Shown(&event)))))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Epoll;

impl HostObject for Epoll {
    const NAME: &str = "epoll instance";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.anon_inode == b"[eventpoll]").then_some(Self)
    }

    fn saving() -> Saving {
        Saving::by::<Self>()
    }
}

fn epoll_create(task: &Task, size: i32) -> Result<Fd> {
    if size <= 0 { Err(EINVAL) } else { epoll_create1(task, EpollFlags::empty()) }
}

fn epoll_create1(task: &Task, flags: EpollFlags) -> Result<Fd> {
    let close_on_exec = flags.known()?.contains(EpollFlags::EPOLL_CLOEXEC);
    task.files().install(File::new(pal::file::poll::new_epoll()?, Epoll), close_on_exec)
}

fn epoll_ctl(
    task: &Task,
    epoll: Fd,
    operation: Operation,
    fd: Fd,
    event: In<EpollEvent>,
) -> Result<()> {
    let event =
        if operation == Operation::EPOLL_CTL_DEL { EpollEvent::default() } else { event.read()? };
    let (epoll, target) = (task.file(epoll)?, task.file(fd)?);
    let change = EpollChange {
        epoll: &epoll.host,
        operation: operation.0,
        target: target.for_polling(task),
        event,
    };
    match operation {
        Operation::EPOLL_CTL_ADD => {
            target.set_lone(false);
            registrations::add(task, fd, &change)
        }
        _ => registrations::alter(task, fd, &change),
    }
}

fn epoll_wait(
    task: &Task,
    epoll: Fd,
    events: Events,
    room: i32,
    milliseconds: i32,
) -> Result<usize> {
    wait_for_events(task, epoll, events, room, Deadline::after_milliseconds(milliseconds), None)
}

fn epoll_pwait(
    task: &Task,
    epoll: Fd,
    events: Events,
    room: i32,
    milliseconds: i32,
    mask: Option<In<SigSet>>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = Deadline::after_milliseconds(milliseconds);
    wait_for_events(task, epoll, events, room, deadline, read_mask(mask, mask_size)?)
}

fn epoll_pwait2(
    task: &Task,
    epoll: Fd,
    events: Events,
    room: i32,
    timeout: Option<In<Timespec>>,
    mask: Option<In<SigSet>>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = Deadline::read(timeout.map(|timeout| timeout.0))?;
    wait_for_events(task, epoll, events, room, deadline, read_mask(mask, mask_size)?)
}

#[inline]
fn wait_for_events(
    task: &Task,
    epoll: Fd,
    events: Events,
    room: i32,
    deadline: Deadline,
    mask: Option<SigSet>,
) -> Result<usize> {
    let epoll = task.file(epoll)?;
    let collect = |timeout| pal::file::poll::epoll_wait(&epoll.host, events.0, room, timeout);
    let mut collect = as_own_thread(task, collect);
    // Unlike `poll`, epoll does not look for signals when it is not to wait.
    if deadline == Deadline::Now {
        collect(PollTimeout::Zero)
    } else {
        wait_until_ready(task, deadline, mask, collect)
    }
}
