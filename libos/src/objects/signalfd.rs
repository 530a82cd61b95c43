//! `signalfd`.
//!
//! A read takes from the LibOS's own queues. The host fd is only an [`Indicator`] for poll and epoll,
//! which is on while a signal of its mask is pending. Another process has other queues, and so gets
//! another indicator.
//!
//! A signal for one thread shows to that thread alone. Among several threads, it calls the others
//! out of their waits, and has the indicators show its own signals for one look.
//!
//! The turn to look is locked first, then the list of threads, and then the list of watches.

use alloc::sync::Weak;
use core::any::Any;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicU64};

use sedge_pal::file::poll::PollTimeout;
use sedge_pal::guest::Sink;
use sedge_pal::signal::SigInfo;
use sedge_pal::time::clock::Timespec;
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

const DIFFERENCE: &str = "another process's mask and O_NONBLOCK are its own";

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
        state.1.news.fetch_add(1, SeqCst);
        state.refresh(task, SigSet(0));
        // One that began to wait before there was any signalfd is not listed.
        task.threads().values().filter(|it| it.tid() != task.tid()).for_each(|it| task.wake(it));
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
pub(crate) struct Watches(Mutex<Vec<Watch>>, Pollers);

/// The threads that poll, in a process that has several.
#[derive(Default)]
struct Pollers {
    /// A thread holds it to begin to wait, and for the whole of a look at its own signals.
    turn: Mutex<()>,
    waiting: Mutex<Vec<Pid>>,
    /// The thread whose own signals the indicators show, or 0.
    viewer: AtomicI32,
    /// Counts the changes after which a thread must look again.
    news: AtomicU64,
}

impl Watches {
    /// The signals that any signalfd reads.
    fn watched(&self) -> u64 {
        self.0.lock().iter().fold(0, |set, watch| set | watch.mask.0)
    }

    /// Sets the indicators. `added` is a new edge, even for one that is on.
    fn refresh(&self, task: &Task, added: SigSet) {
        let threads = task.threads();
        if let (1, Some(&only)) = (threads.len(), threads.keys().next()) {
            self.1.viewer.store(only, SeqCst);
        }
        let own = threads.get(&self.1.viewer.load(SeqCst)).map(|it| it.signals().pending.set().0);
        let pending = task.process_signals().pending.set().0 | own.unwrap_or(0);
        self.0.lock().retain_mut(|watch| {
            let Some(file) = watch.any_file(task) else { return false };
            let is_on = pending & watch.mask.0 != 0;
            if watch.is_on != Some(is_on) || added.0 & pending & watch.mask.0 != 0 {
                watch.is_on = Indicator(&file.host).set(is_on).ok().map(|()| is_on);
            }
            true
        });
    }

    fn show_to(&self, task: &Task, viewer: Pid) {
        if self.1.viewer.swap(viewer, SeqCst) != viewer {
            self.refresh(task, SigSet(0));
        }
    }

    /// Interrupts the host call of each other waiting thread that `is_meant` picks by its own signals.
    fn call_out(&self, task: &Task, is_meant: impl Fn(SigSet) -> bool) {
        let (waiting, threads) = (self.1.waiting.lock().clone(), task.threads());
        let others = waiting.iter().filter(|&&tid| tid != task.tid());
        let meant = others.filter_map(|tid| threads.get(tid));
        meant.filter(|it| is_meant(it.signals().pending.set())).for_each(|it| task.wake(it));
    }

    /// `looked` is the count of news at the last look in this call.
    #[inline(never)]
    fn poll(
        &self,
        task: &Task,
        (timeout, looked): (PollTimeout, &mut Option<u64>),
        count_ready: &mut dyn FnMut(PollTimeout) -> Result<usize>,
    ) -> Result<usize> {
        let Pollers { turn, waiting, news, .. } = &self.1;
        let turn = turn.lock();
        waiting.lock().push(task.tid());
        let (news, mut ready) = (Some(news.load(SeqCst)), Ok(0));
        if *looked != news && task.thread_signals().pending.set().0 & self.watched() != 0 {
            *looked = news;
            self.call_out(task, |_| true);
            while waiting.lock().len() > 1 {
                pal::thread::yield_now();
            }
            self.show_to(task, task.tid());
            ready = count_ready(PollTimeout::Zero);
        }
        if ready == Ok(0) {
            // To leave a view in place keeps an edge from being reported twice.
            let only_looks =
                matches!(timeout, PollTimeout::Zero | PollTimeout::After(Timespec::ZERO));
            if !only_looks || self.1.viewer.load(SeqCst) != task.tid() {
                self.show_to(task, 0);
            }
            drop(turn);
            ready = count_ready(timeout);
        }
        waiting.lock().retain(|&tid| tid != task.tid());
        ready
    }
}

/// Makes a poll of host fds see each signalfd as the calling thread should.
#[inline]
pub(crate) fn as_own_thread(
    task: &Task,
    mut count_ready: impl FnMut(PollTimeout) -> Result<usize>,
) -> impl FnMut(PollTimeout) -> Result<usize> {
    let mut looked = None;
    move |timeout| {
        let find = || task.subsystems().find_map(|it| (it as &dyn Any).downcast_ref::<Watches>());
        match task.has_other_threads().then(find).flatten() {
            None => count_ready(timeout),
            Some(state) => state.poll(task, (timeout, &mut looked), &mut count_ready),
        }
    }
}

impl State for Watches {
    type Image = Vec<Watch>;

    fn checkpoint(&self) -> Vec<Watch> {
        self.0.lock().clone()
    }

    fn restore(watches: Vec<Watch>) -> Self {
        Self(Mutex::new(watches), Pollers::default())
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
        self.refresh(task, added);
        let news = added.0 & self.watched();
        if news != 0 {
            self.1.news.fetch_add(1, SeqCst);
            self.call_out(task, |own| own.0 & news != 0);
        }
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
