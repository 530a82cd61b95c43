//! `select` and `pselect6`, by way of the host's `poll`.

use core::fmt::{self, Formatter};

use libc::{
    POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, POLLRDBAND, POLLRDNORM, POLLWRBAND,
    POLLWRNORM,
};
use sedge_pal::file::poll::{PollTimeout, Watch};
use sedge_pal::time::clock::{Timespec, Timeval};
use smallvec::{SmallVec, smallvec};

use super::poll::FEW;
use crate::base::abi::signal::SigSet;
use crate::base::abi::{Arg, Call, Show, show_list};
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::objects::signalfd::as_own_thread;
use crate::process::Task;
use crate::process::signal::poll::{read_mask, report_time_left, wait_until_ready};
use crate::vfs::File;

syscalls! { Desc:
    select(count: i32, readable: Option<FdSet>, writable: Option<FdSet>, urgent: Option<FdSet>,
        timeout: Option<InOut<Timeval>>), blocking;
    pselect6(count: i32, readable: Option<FdSet>, writable: Option<FdSet>, urgent: Option<FdSet>,
        timeout: Option<InOut<Timespec>>, mask: Option<In<MaskArgument>>), blocking;
}

/// The poll bits that count for each of the three sets.
const MEANINGS: [u16; 3] = [
    (POLLIN | POLLRDNORM | POLLRDBAND | POLLHUP | POLLERR | POLLNVAL) as u16,
    (POLLOUT | POLLWRNORM | POLLWRBAND | POLLERR | POLLNVAL) as u16,
    (POLLPRI | POLLNVAL) as u16,
];

abi_struct! { MaskArgument { set: GuestAddr, size: usize } }

/// A bit for each fd below the call's first argument.
#[derive(Clone, Copy)]
struct FdSet(InOut<u64>);

/// The positions of the bits that are set in the word at `index`.
fn positions(index: usize, mut word: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let bit = core::num::NonZero::new(word)?.trailing_zeros();
        word &= word - 1;
        Some(index * 64 + bit as usize)
    })
}

impl Arg for FdSet {
    const IS_OUTPUT: bool = true;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(Arg::from_register(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.read().is_err() {
            return self.0.0.show(f);
        }
        let count = (call.registers[0] as i32).clamp(0, 1 << 20) as usize;
        let words = (0..count.div_ceil(64)).map_while(|index| self.0.at(index).read().ok());
        let fds = words.enumerate().flat_map(|(index, word)| positions(index, word));
        show_list(f, fds.filter(|&fd| fd < count))
    }
}

fn select(
    task: &Task,
    count: i32,
    readable: Option<FdSet>,
    writable: Option<FdSet>,
    urgent: Option<FdSet>,
    timeout: Option<InOut<Timeval>>,
) -> Result<usize> {
    let sets = [readable, writable, urgent];
    let Some(timeout) = timeout else {
        return wait_for_sets(task, count, sets, Deadline::Never, None);
    };
    let Timeval { seconds, microseconds } = timeout.read()?;
    let seconds = seconds.wrapping_add(microseconds / 1_000_000);
    let deadline =
        Deadline::after(Timespec { seconds, nanoseconds: microseconds % 1_000_000 * 1000 })?;
    let result = wait_for_sets(task, count, sets, deadline, None);
    report_time_left(task, deadline, |left| {
        timeout.write(&Timeval { seconds: left.seconds, microseconds: left.nanoseconds / 1000 })
    });
    result
}

fn pselect6(
    task: &Task,
    count: i32,
    readable: Option<FdSet>,
    writable: Option<FdSet>,
    urgent: Option<FdSet>,
    timeout: Option<InOut<Timespec>>,
    mask: Option<In<MaskArgument>>,
) -> Result<usize> {
    let mask = mask.map(In::read).transpose()?;
    let deadline = Deadline::read(timeout.map(|timeout| timeout.0))?;
    let mask =
        mask.map_or(Ok(None), |mask| read_mask(Arg::from_register(mask.set.0), mask.size))?;
    let result = wait_for_sets(task, count, [readable, writable, urgent], deadline, mask);
    if let Some(timeout) = timeout {
        report_time_left(task, deadline, |left| timeout.write(&left));
    }
    result
}

/// An fd that is in at least one of the sets.
struct Candidate {
    fd: usize,
    is_in: [bool; 3],
    _open: Arc<File>,
}

impl Candidate {
    fn ready_sets(&self, watch: &Watch) -> impl Iterator<Item = usize> {
        let (is_in, ready) = (self.is_in, watch.ready);
        (0..3).filter(move |&set| is_in[set] && ready & MEANINGS[set] != 0)
    }
}

fn wait_for_sets(
    task: &Task,
    count: i32,
    sets: [Option<FdSet>; 3],
    deadline: Deadline,
    mask: Option<SigSet>,
) -> Result<usize> {
    let count = usize::try_from(count).map_err(|_| EINVAL)?;
    let count = if count > 64 { count.min(task.files().capacity()) } else { count };
    let mut words: [SmallVec<[u64; 16]>; 3] = [(); _].map(|()| smallvec![0; count.div_ceil(64)]);
    for (set, words) in sets.iter().zip(&mut words) {
        set.map_or(Ok(()), |set| set.0.read_into(words))?;
    }

    let mut candidates = SmallVec::<[Candidate; FEW]>::new();
    let mut watches = SmallVec::<[Watch; FEW]>::new();
    for index in 0..count.div_ceil(64) {
        let here = words.each_mut().map(|words| core::mem::take(&mut words[index]));
        for fd in positions(index, here[0] | here[1] | here[2]).filter(|&fd| fd < count) {
            let (file, is_in) =
                (task.file(Fd(fd as i32))?, here.map(|word| word >> (fd % 64) & 1 == 1));
            let wanted = (0..3).filter(|&set| is_in[set]).fold(0, |bits, set| bits | MEANINGS[set]);
            watches.push(Watch::new(file.for_polling(task), wanted));
            candidates.push(Candidate { fd, is_in, _open: file });
        }
    }

    let count_ready = as_own_thread(task, |mut left| {
        loop {
            let reported = pal::file::poll::poll(&mut watches, left)?;
            let pairs = candidates.iter().zip(&watches);
            let total = pairs.map(|(candidate, watch)| candidate.ready_sets(watch).count()).sum();
            if reported == 0 || total > 0 || matches!(left, PollTimeout::Zero) {
                return Ok(total);
            }
            // `poll` reports a hangup unasked, where `select` sleeps on.
            watches
                .iter_mut()
                .filter(|watch| watch.ready != 0)
                .for_each(|watch| *watch = Watch::IGNORED);
            left = deadline.poll_timeout();
        }
    });
    let total = wait_until_ready(task, deadline, mask, count_ready)?;

    for (candidate, watch) in candidates.iter().zip(&watches) {
        for set in candidate.ready_sets(watch) {
            words[set][candidate.fd / 64] |= 1 << (candidate.fd % 64);
        }
    }
    for (set, words) in sets.iter().zip(&words) {
        set.map_or(Ok(()), |set| set.0.write_all(words))?;
    }
    Ok(total)
}
