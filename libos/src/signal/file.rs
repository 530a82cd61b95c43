//! `signalfd`.
//!
//! A read takes from the LibOS's own queues. The host fd is only an [`Indicator`] for poll and epoll,
//! which [`update`] keeps on while a signal of its mask is pending. A forked child has other queues,
//! and so gets other indicators.

use alloc::sync::Weak;

use sedge_pal::guest::Sink;
use sedge_pal::signal::SigInfo;
use sedge_pal::time::timer::Indicator;
use zerocopy::{FromZeros, IntoBytes};

use super::{SigSet, calls, deliver, route};
use crate::fd::Kind;
use crate::file::Buffers;
use crate::prelude::*;

const DIFFERENCE: &str = "poll counts the signals of all threads, and ignores those of a process that \
    got the fd over a socket; a forked child's mask and O_NONBLOCK are its own";

syscalls! { Signal:
    signalfd(fd: Fd, mask: In<SigSet>, size: usize), partial(DIFFERENCE);
    signalfd4(fd: Fd, mask: In<SigSet>, size: usize, flags: Flags), partial(DIFFERENCE);
}

flags! { Flags: u32 { SFD_CLOEXEC, SFD_NONBLOCK } }

/// What the fds of one signalfd have in common.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    id: u64,
    /// For a process that has no [`Watch`] for it.
    first_mask: SigSet,
}

/// A signalfd of this process. It is dropped some time after the last fd is closed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Watch {
    identity: Identity,
    mask: SigSet,
    /// Any of its fds, if that is still open.
    #[serde(skip)]
    file: Weak<File>,
    #[serde(skip)]
    is_on: Option<bool>,
}

impl Watch {
    fn all_files(&self, task: &Task) -> impl Iterator<Item = Arc<File>> {
        let files = task.process.files.list().into_iter().map(|open| open.file);
        files.filter(
            |file| matches!(file.kind, Kind::Signals(identity) if identity == self.identity),
        )
    }

    fn any_file(&mut self, task: &Task) -> Option<Arc<File>> {
        let file = self.file.upgrade().or_else(|| self.all_files(task).next())?;
        self.file = Arc::downgrade(&file);
        Some(file)
    }
}

/// Call it after a change to the queues, holding no lock. `added` is what has just been queued.
pub(crate) fn update(task: &Task, added: SigSet) {
    if task.process.attributes.lock().signal_files.is_empty() {
        return;
    }
    let threads = task.process.threads.lock();
    let shared = task.process.signals.pending.set().0;
    let pending = threads.values().fold(shared, |set, thread| set | thread.signals.pending.set().0);
    task.process.attributes.lock().signal_files.retain_mut(|watch| {
        let Some(file) = watch.any_file(task) else { return false };
        let is_on = pending & watch.mask.0 != 0;
        if watch.is_on != Some(is_on) || added.0 & pending & watch.mask.0 != 0 {
            watch.is_on = Indicator(&file.host).set(is_on).ok().map(|()| is_on);
        }
        true
    });
}

/// Parts a new process's indicators from its parent's.
pub(crate) fn forked(task: &Task) {
    for watch in &task.process.attributes.lock().signal_files {
        let files: Vec<_> = watch.all_files(task).collect();
        let Some(first) = files.first() else { continue };
        let own = is_nonblocking(first).and_then(Indicator::open);
        if let Err(error) =
            own.and_then(|own| files.iter().try_for_each(|file| file.host.replace_with(&own)))
        {
            tracing::warn!("a signalfd polls as its parent's does: {error}");
        }
    }
}

fn is_nonblocking(file: &File) -> Result<bool> {
    Ok(Flags(file.host.status_flags()?).contains(Flags::SFD_NONBLOCK))
}

fn signalfd(task: &Task, fd: Fd, mask: In<SigSet>, size: usize) -> Result<Fd> {
    signalfd4(task, fd, mask, size, Flags::empty())
}

fn signalfd4(task: &Task, mut fd: Fd, mask: In<SigSet>, size: usize, flags: Flags) -> Result<Fd> {
    let (mask, flags) =
        (SigSet(SigSet::read(mask, size)?.0 & !SigSet::UNBLOCKABLE.0), flags.known()?);
    if fd.0 == -1 {
        let mut identity = Identity { id: 0, first_mask: mask };
        pal::system::random(Sink::own(identity.id.as_mut_bytes()), libc::GRND_INSECURE)?;
        let file = File::new(
            Indicator::open(flags.contains(Flags::SFD_NONBLOCK))?,
            Kind::Signals(identity),
        );
        fd = task.process.files.install(file, flags.contains(Flags::SFD_CLOEXEC))?;
    }
    let file = task.file(fd)?;
    let Kind::Signals(identity) = file.kind else { return Err(EINVAL) };
    {
        let watches = &mut task.process.attributes.lock().signal_files;
        watches.retain(|watch| watch.identity != identity);
        watches.push(Watch { identity, mask, file: Arc::downgrade(&file), is_on: None });
    }
    update(task, SigSet(0));
    Ok(fd)
}

/// `struct signalfd_siginfo`.
#[derive(zerocopy::FromBytes, IntoBytes, zerocopy::Immutable)]
#[repr(C)]
struct Record {
    signal: i32,
    errno: i32,
    code: i32,
    sender: [u32; 2],
    fd: u32,
    timer: u32,
    band: u32,
    overruns: u32,
    trap_number: u32,
    status: u32,
    integer: u32,
    pointer: u64,
    times: [u64; 2],
    address: u64,
    rest: [u64; 6],
}

impl From<SigInfo> for Record {
    fn from(SigInfo { signal, errno, code, fields, .. }: SigInfo) -> Self {
        let [first, second, user_time, system_time] = fields;
        let halves = [first as u32, (first >> 32) as u32];
        let plain = Self { signal, errno, code, ..Self::new_zeroed() };
        let polled = Self { band: halves[0], fd: second as u32, ..plain };
        let valued = Self { integer: second as u32, pointer: second, ..plain };
        match code {
            libc::SI_TIMER => Self { timer: halves[0], overruns: halves[1], ..valued },
            libc::SI_SIGIO => polled,
            ..0 => Self { sender: halves, ..valued },
            libc::SI_USER | libc::SI_KERNEL.. => Self { sender: halves, ..plain },
            _ if signal == libc::SIGCHLD => Self {
                sender: halves,
                status: second as u32,
                times: [user_time, system_time],
                ..plain
            },
            _ if SigSet::SYNCHRONOUS.has(signal) => Self { address: first, ..plain },
            _ => polled,
        }
    }
}

/// Takes as many signals as there is room for.
pub(crate) fn read(task: &Task, file: &File, identity: Identity, to: Buffers) -> Result<usize> {
    let room: usize = to.after(0)?.iter().map(|part| part.iov_len).sum();
    if room < size_of::<Record>() {
        return Err(EINVAL);
    }
    let watched = task
        .process
        .attributes
        .lock()
        .signal_files
        .iter()
        .find(|watch| watch.identity == identity)
        .map(|watch| watch.mask);
    let mask = watched.unwrap_or(identity.first_mask);
    pal::signal::hold_terminal_signals(0);
    route::collect(task);
    let first = match deliver::take(task, mask) {
        Some(info) => info,
        None if is_nonblocking(file)? => return Err(EAGAIN),
        None => calls::await_signal(task, mask, None).or(Err(Errno::ERESTARTSYS))?,
    };
    let taken = [first].into_iter().chain(core::iter::from_fn(|| deliver::take(task, mask)));
    let traced = taken
        .take(room / size_of::<Record>())
        .inspect(|info| crate::trace::signal(task, info, "accepted"));
    to.scatter(traced.map(Record::from).collect::<Vec<_>>().as_bytes())
}
