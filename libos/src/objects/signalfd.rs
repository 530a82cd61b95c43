//! `signalfd`.
//!
//! A read takes from the LibOS's own queues. The host fd is only an [`Indicator`] for poll and epoll,
//! which is on while a signal of its mask is pending. Another process has other queues, and so gets
//! another indicator. The list of threads is locked before the list of watches.

use alloc::sync::Weak;

use sedge_pal::guest::Sink;
use sedge_pal::signal::SigInfo;
use sedge_pal::time::timer::Indicator;
use zerocopy::{FromZeros, IntoBytes};

use crate::base::abi::signal::SigSet;
use crate::base::abi::{Buffers, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State, decode, encode};
use crate::process::clone_args::CloneFlags;
use crate::process::signal::interrupt::await_signal;
use crate::process::signal::{deliver, route};
use crate::process::{Subsystem, Task, log};
use crate::vfs::{File, FileOperations, Transfer};

const DIFFERENCE: &str =
    "poll counts the signals of all threads; another process's mask and O_NONBLOCK are its own";

syscalls! { Signal:
    signalfd(fd: Fd, mask: In<SigSet>, size: usize), partial(DIFFERENCE);
    signalfd4(fd: Fd, mask: In<SigSet>, size: usize, flags: Flags), partial(DIFFERENCE);
}

flags! { Flags: u32 { SFD_CLOEXEC, SFD_NONBLOCK } }

/// What the fds of one signalfd have in common.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct SignalFd {
    id: u64,
    /// For a process that has no [`Watch`] for it yet.
    first_mask: SigSet,
}

impl From<schema::SignalFd> for SignalFd {
    fn from(schema::SignalFd { id, first_mask }: schema::SignalFd) -> Self {
        Self { id, first_mask }
    }
}

impl SignalFd {
    fn saved(self) -> schema::SignalFd {
        schema::SignalFd { id: self.id, first_mask: self.first_mask }
    }

    fn files(self, task: &Task) -> impl Iterator<Item = Arc<File>> {
        let files = task.files().list().into_iter().map(|open| open.file);
        files.filter(move |file| file.downcast() == Some(&self))
    }

    /// Parts its fds in this process from the indicator of the process that they came from.
    fn take_own_indicator(self, task: &Task) {
        let files: Vec<_> = self.files(task).collect();
        let Some(first) = files.first() else { return };
        let replace = |own| files.iter().try_for_each(|it| it.host.replace_with(&own));
        if let Err(error) = first.is_nonblocking().and_then(Indicator::open).and_then(replace) {
            tracing::warn!("a signalfd polls as another process's does: {error}");
        }
    }

    fn mask(self, task: &Task) -> Option<SigSet> {
        let watches = task.subsystem::<Watches>().0.lock();
        watches.iter().find(|watch| watch.signalfd == self).map(|watch| watch.mask)
    }

    fn watch(self, task: &Task, file: &Arc<File>, mask: SigSet) {
        let state = task.subsystem::<Watches>();
        let mut watches = state.0.lock();
        watches.retain(|watch| watch.signalfd != self);
        watches.push(Watch { signalfd: self, mask, file: Arc::downgrade(file), is_on: None });
        drop(watches);
        state.signals_changed(task, SigSet(0));
    }
}

impl FileOperations for SignalFd {
    fn name() -> &'static str {
        "signalfd"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        Ok(Some(encode(&self.saved())))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        decode::<schema::SignalFd>(saved).map(Self::from)
    }

    /// Takes as many signals as there is room for.
    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        let (task, may_wait) = (Task::of(caller), how.check_stream()?);
        let room: usize = to.after(0)?.iter().map(|part| part.iov_len).sum();
        if room < size_of::<Record>() {
            return Err(EINVAL);
        }
        let mask = self.mask(task).unwrap_or(self.first_mask);
        pal::signal::hold_terminal_signals(0);
        route::collect(task);
        let first = match deliver::take(task, mask) {
            Some(info) => info,
            None if !may_wait || file.is_nonblocking()? => return Err(EAGAIN),
            None => await_signal(task, mask, None).or(Err(Errno::ERESTARTSYS))?,
        };
        let taken = [first].into_iter().chain(core::iter::from_fn(|| deliver::take(task, mask)));
        let traced = taken
            .take(room / size_of::<Record>())
            .inspect(|info| log::signal(task, info, "accepted"));
        to.scatter(traced.map(Record::from).collect::<Vec<_>>().as_bytes())
    }

    fn write(&self, _: &dyn Caller, file: &File, _: Buffers, how: Transfer) -> Result<usize> {
        Err(if how.offset.is_some() { ESPIPE } else { file.refusal(EINVAL, "cannot be written") })
    }

    /// Linux's `noop_llseek`.
    fn seek(&self, _: &dyn Caller, _: &File, _: i64, _: Whence) -> Result<u64> {
        Ok(0)
    }

    fn link_text(&self, _: &dyn Caller) -> Option<Vec<u8>> {
        Some(b"anon_inode:[signalfd]".to_vec())
    }

    fn received(&self, caller: &dyn Caller, file: &Arc<File>) {
        let task = Task::of(caller);
        let own = self.files(task).find(|other| !Arc::ptr_eq(other, file));
        match &own {
            Some(own) => _ = file.host.replace_with(&own.host),
            None => self.take_own_indicator(task),
        }
        self.watch(task, file, self.mask(task).unwrap_or(self.first_mask));
    }
}

/// A signalfd of this process. It is dropped some time after the last fd is closed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Watch {
    signalfd: SignalFd,
    mask: SigSet,
    /// Any of its fds, if that is still open.
    #[serde(skip)]
    file: Weak<File>,
    #[serde(skip)]
    is_on: Option<bool>,
}

impl Watch {
    fn any_file(&mut self, task: &Task) -> Option<Arc<File>> {
        let file = self.file.upgrade().or_else(|| self.signalfd.files(task).next())?;
        self.file = Arc::downgrade(&file);
        Some(file)
    }
}

#[derive(Default)]
pub(crate) struct Watches(Mutex<Vec<Watch>>);

impl State for Watches {
    type Image = Vec<Watch>;

    fn checkpoint(&self) -> Vec<Watch> {
        self.0.lock().clone()
    }

    fn restore(watches: Vec<Watch>) -> Self {
        Self(Mutex::new(watches))
    }

    fn forked(&self) {
        self.0.lock().iter_mut().for_each(|watch| watch.is_on = None);
    }

    fn executed(&self) {}

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        let save =
            |watch: &Watch| schema::Watch { signalfd: watch.signalfd.saved(), mask: watch.mask };
        Self::store(to, &self.0.lock().iter().map(save).collect::<Vec<_>>())
    }

    fn load(from: &mut schema::Process, _: &mut HostFds) -> Outcome<Vec<Watch>> {
        let load = |schema::Watch { signalfd, mask }| Watch {
            signalfd: signalfd.into(),
            mask,
            file: Weak::new(),
            is_on: None,
        };
        Ok(Self::stored::<Vec<_>>(from)?.into_iter().map(load).collect())
    }
}

impl Subsystem for Watches {
    fn name() -> &'static str {
        "signalfd"
    }

    fn child_started(&self, caller: &dyn Caller, _: CloneFlags) {
        self.0.lock().iter().for_each(|watch| watch.signalfd.take_own_indicator(Task::of(caller)));
    }

    fn signals_changed(&self, caller: &dyn Caller, added: SigSet) {
        let task = Task::of(caller);
        if self.0.lock().is_empty() {
            return;
        }
        let (threads, shared) = (task.threads(), task.process_signals().pending.set().0);
        let pending = threads.values().fold(shared, |set, it| set | it.signals().pending.set().0);
        self.0.lock().retain_mut(|watch| {
            let Some(file) = watch.any_file(task) else { return false };
            let is_on = pending & watch.mask.0 != 0;
            if watch.is_on != Some(is_on) || added.0 & pending & watch.mask.0 != 0 {
                watch.is_on = Indicator(&file.host).set(is_on).ok().map(|()| is_on);
            }
            true
        });
    }
}

fn signalfd(task: &Task, fd: Fd, mask: In<SigSet>, size: usize) -> Result<Fd> {
    signalfd4(task, fd, mask, size, Flags::empty())
}

fn signalfd4(task: &Task, mut fd: Fd, mask: In<SigSet>, size: usize, flags: Flags) -> Result<Fd> {
    let (mask, flags) =
        (SigSet(SigSet::read(mask, size)?.0 & !SigSet::UNBLOCKABLE.0), flags.known()?);
    if fd.0 == -1 {
        let mut new = SignalFd { id: 0, first_mask: mask };
        pal::system::random(Sink::own(new.id.as_mut_bytes()), libc::GRND_INSECURE)?;
        let file = File::new(Indicator::open(flags.contains(Flags::SFD_NONBLOCK))?, new);
        fd = task.files().install(file, flags.contains(Flags::SFD_CLOEXEC))?;
    }
    let file = task.file(fd)?;
    file.require::<SignalFd>(EINVAL)?.watch(task, &file, mask);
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
