//! `poll` and `ppoll`.

use core::fmt::{self, Formatter};

use sedge_pal::file::poll::Watch;
use sedge_pal::time::clock::Timespec;
use smallvec::SmallVec;
use zerocopy::FromZeros;

use crate::base::abi::signal::SigSet;
use crate::base::abi::{Arg, Call, Show, Shown, show_list};
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::objects::signalfd::as_own_thread;
use crate::process::Task;
use crate::process::signal::poll::{read_mask, report_time_left, wait_until_ready};
use crate::vfs::File;

syscalls! { Desc:
    poll(entries: PollList, count: u32, milliseconds: i32), blocking;
    ppoll(entries: PollList, count: u32, timeout: Option<InOut<Timespec>>, mask: Option<In<SigSet>>,
        mask_size: usize), blocking;
}

/// So many fds are waited for without allocating.
pub(super) const FEW: usize = 16;

flags! {
    PollEvents: u16 {
        POLLIN, POLLPRI, POLLOUT, POLLERR, POLLHUP, POLLNVAL, POLLRDNORM, POLLRDBAND, POLLWRNORM,
        POLLWRBAND, POLLMSG = 0x400, POLLREMOVE = 0x1000, POLLRDHUP, POLLFREE = 0x4000,
        POLL_BUSY_LOOP = 0x8000,
    }
}

abi_struct! { PollFd { fd: Fd, events: PollEvents, revents: PollEvents } }

/// An array whose length is the next argument.
#[derive(Clone, Copy)]
struct PollList(InOut<PollFd>);

impl Arg for PollList {
    const IS_OUTPUT: bool = true;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(Arg::from_register(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.read().is_err() {
            return self.0.0.show(f);
        }
        let indexes = 0..call.neighbour::<u32>(1) as usize;
        let entries = indexes.map_while(|index| self.0.at(index).read().ok());
        show_list(
            f,
            entries.map(|entry| {
                fmt::from_fn(move |f| match call.success() {
                    Some(_) => write!(f, "{}", Shown(&entry)),
                    None => write!(f, "{{fd={}, events={}}}", entry.fd, entry.events),
                })
            }),
        )
    }
}

fn poll(task: &Task, entries: PollList, count: u32, milliseconds: i32) -> Result<usize> {
    wait_for_list(task, entries.0, count, Deadline::after_milliseconds(milliseconds), None)
}

fn ppoll(
    task: &Task,
    entries: PollList,
    count: u32,
    timeout: Option<InOut<Timespec>>,
    mask: Option<In<SigSet>>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = Deadline::read(timeout.map(|timeout| timeout.0))?;
    let result = wait_for_list(task, entries.0, count, deadline, read_mask(mask, mask_size)?);
    if let Some(timeout) = timeout {
        report_time_left(task, deadline, |left| timeout.write(&left));
    }
    result
}

fn wait_for_list(
    task: &Task,
    list: InOut<PollFd>,
    count: u32,
    deadline: Deadline,
    mask: Option<SigSet>,
) -> Result<usize> {
    if u64::from(count) > task.files().limit() {
        return Err(EINVAL);
    }
    let mut files = SmallVec::<[Arc<File>; FEW]>::new();
    let mut watches = SmallVec::<[Watch; FEW]>::new();
    let mut chunk = [PollFd::new_zeroed(); FEW];
    for start in (0..count as usize).step_by(FEW) {
        let chunk = &mut chunk[..FEW.min(count as usize - start)];
        list.at(start).read_into(chunk)?;
        watches.extend(chunk.iter().map(|entry| match task.file(entry.fd) {
            Ok(file) => {
                let watch = Watch::new(file.for_polling(task), entry.events.0);
                files.push(file);
                watch
            }
            Err(_) if entry.fd.0 < 0 => Watch::IGNORED,
            Err(_) => Watch::CLOSED,
        }));
    }

    let count_ready = as_own_thread(task, |left| pal::file::poll::poll(&mut watches, left));
    let result = wait_until_ready(task, deadline, mask, count_ready);
    for (index, watch) in watches.iter().enumerate() {
        let revents = list.at(index).0 + memoffset::offset_of!(PollFd, revents);
        Out::new(revents).write(&watch.ready)?;
    }
    result
}
