//! POSIX message queues.
//!
//! A queue's host fd is a FIFO of two pages that carries no message. It holds `O_NONBLOCK`, and tells
//! whether anyone still has the queue open. Once a queue has been polled, the FIFO is kept empty, half
//! full or full as the queue is, so that `poll` and epoll see the right bits.

pub(crate) mod file;
pub(crate) mod notify;

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;
use sedge_pal::ipc::Level;
use sedge_pal::ipc::futex::Timeout;
use sedge_pal::system::procfs::{HostTask, Source};
use sedge_pal::time::clock::Timespec;
use zerocopy::FromZeros;

use super::ProcessId;
use super::messages::{Entry, Messages};
use super::permissions::{READ, WRITE};
use crate::base::abi::{InBytes, Mode, OutBytes};
use crate::base::accessor::Accessor;
use crate::base::credentials::capabilities::{Capability, require};
use crate::base::owners::Owners;
use crate::base::prelude::*;
pub(crate) use crate::base::schema::OpenQueue as MessageQueue;
use crate::base::schema::{PosixQueue, QueueNames as Names, QueueRegistration};
use crate::objects::store::{CONFLICT, Stored, Value, Words, discard, retry, with_restart};
use crate::process::Task;
use crate::vfs::File;

syscalls! { Ipc:
    mq_open(name: PathArg, flags: OpenFlags, mode: Mode, attributes: Option<In<Attributes>>),
        partial("there is no /dev/mqueue; a queue seeks only to its start");
    mq_unlink(name: PathArg);
    mq_timedsend(fd: Fd, text: InBytes, len: usize, priority: u32, until: Option<In<Timespec>>), blocking;
    mq_timedreceive(fd: Fd, text: OutBytes, room: usize, priority: Option<Out<u32>>,
        until: Option<In<Timespec>>), blocking;
    mq_getsetattr(fd: Fd, new: Option<In<Attributes>>, old: Option<Out<Attributes>>);
}

/// Linux's defaults in `fs.mqueue`.
const MOST_QUEUES: usize = 256;
const MOST_MESSAGES: usize = 10;
const LONGEST_MESSAGE: usize = 8192;
/// The same two with `CAP_SYS_RESOURCE`.
const HARD_LIMITS: (usize, usize) = (65536, 16 << 20);
const PRIORITIES: u32 = 32768;
pub(super) const LIMITS: super::Limits = &[
    ("fs/mqueue/msg_default", &[MOST_MESSAGES as u64]),
    ("fs/mqueue/msg_max", &[MOST_MESSAGES as u64]),
    ("fs/mqueue/msgsize_default", &[LONGEST_MESSAGE as u64]),
    ("fs/mqueue/msgsize_max", &[LONGEST_MESSAGE as u64]),
    ("fs/mqueue/queues_max", &[MOST_QUEUES as u64]),
];

constants! { Access: u32 { O_RDONLY, O_WRONLY, O_RDWR } }
flags! { OpenFlags: u32, with Access = 3 { O_CREAT, O_EXCL, O_NONBLOCK, O_CLOEXEC } }
flags! { StatusFlags: u64 { O_NONBLOCK } }

abi_struct! {
    /// Linux's `struct mq_attr`.
    Attributes { mq_flags: StatusFlags, mq_maxmsg: usize, mq_msgsize: usize, mq_curmsgs: usize, _reserved: [u64; 4] }
}

/// The size that Linux gives a new queue.
const FIRST_SIZE: i64 = 80;

fn state_name(id: u64) -> String {
    format!("ipc.mq.{id}")
}

fn fifo_name(id: u64) -> Vec<u8> {
    format!("mq.{id}.fifo").into_bytes()
}

fn is_unlimited(task: &Task) -> bool {
    task.credentials().can(Capability::CAP_SYS_RESOURCE)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Queue {
    owners: Owners,
    capacity: usize,
    longest: usize,
    messages: Messages,
    /// The process of each thread that is waiting for a message.
    receivers: Vec<ProcessId>,
    pub(super) registration: Option<QueueRegistration>,
    /// That of its inode, which has nothing to do with its messages.
    size: i64,
}

impl Value for Queue {
    fn words(&mut self) -> Option<&mut Words> {
        Some(&mut self.messages.words)
    }
}

impl Value for Names {}

impl Queue {
    fn new(task: &Task, mode: u32, attributes: Option<Attributes>) -> Result<Self> {
        let (capacity, longest) =
            attributes.map_or((MOST_MESSAGES, LONGEST_MESSAGE), |it| (it.mq_maxmsg, it.mq_msgsize));
        let limits =
            if is_unlimited(task) { HARD_LIMITS } else { (MOST_MESSAGES, LONGEST_MESSAGE) };
        if !(1..=limits.0).contains(&capacity) || !(1..=limits.1).contains(&longest) {
            return Err(EINVAL);
        }
        let Accessor { uid, gid, .. } = Accessor::of(task);
        let mode = libc::S_IFREG | mode & 0o7777 & !umask()?;
        Ok(Self {
            owners: Owners { uid, gid, mode, special_device: 0 },
            capacity,
            longest,
            messages: Messages::default(),
            receivers: Vec::new(),
            registration: None,
            size: FIRST_SIZE,
        })
    }

    pub(super) fn open(task: &Task, id: u64) -> Result<Stored<Self>> {
        Stored::open(task, state_name(id))
    }

    /// Reads the queue behind an fd that has `rights`.
    pub fn read(task: &Task, file: &File, rights: u32) -> Result<Stored<Self>> {
        match file.require::<MessageQueue>(EBADF)? {
            open if open.rights & rights == rights => Self::open(task, open.id),
            _ => Err(EBADF.because("the queue is not open for this")),
        }
    }

    fn status(&self) -> Stat {
        let mut stat = Stat::default();
        self.owners.apply(&mut stat);
        stat
    }

    /// What Linux reckons that it takes when it is full.
    fn charge(&self) -> u64 {
        const NODE: usize = 48;
        let nodes = self.capacity + self.capacity.min(PRIORITIES as usize);
        (self.capacity * self.longest + nodes * NODE) as u64
    }

    fn level(&self) -> Level {
        match self.messages.count() {
            0 => Level::Empty,
            count if count < self.capacity => Level::Half,
            _ => Level::Full,
        }
    }

    /// A receiver that is waiting lists itself again in a copy.
    pub(super) fn save(&self) -> Result<PosixQueue> {
        let Self { owners, capacity, longest, ref messages, registration, size, .. } = *self;
        let save = |entry: Entry| Ok((entry.priority, messages.text(&entry)?.into()));
        let messages = messages.entries().map(|entry| save(entry?)).collect::<Result<_>>()?;
        let receivers = Vec::new();
        Ok(PosixQueue { owners, capacity, longest, messages, receivers, registration, size })
    }

    pub(super) fn restore(task: &Task, id: u64, saved: PosixQueue) -> Result<()> {
        let PosixQueue { owners, capacity, longest, mut registration, size, .. } = saved;
        let (mut messages, receivers) = (Messages::default(), Vec::new());
        saved.messages.iter().try_for_each(|(priority, text)| messages.push(*priority, 0, text))?;
        registration.iter_mut().for_each(|it| it.process.follow_restore(task));
        // It may be in an epoll list.
        task.registry().has_polled_queues.store(1, SeqCst);
        let queue = Self { owners, capacity, longest, messages, receivers, registration, size };
        Stored::create(task, state_name(id), queue)?.commit(task)
    }
}

/// Brings the FIFO to the queue's level. Others may be doing the same, each by what it has read.
fn show_level(task: &Task, mut queue: Stored<Queue>, fifo: &HostFd) -> Result<()> {
    /// A guest can do anything to the FIFO.
    const MOST_STEPS: usize = 64;
    if task.registry().has_polled_queues.load(SeqCst) == 0 {
        return Ok(());
    }
    for _ in 0..MOST_STEPS {
        let has_adjusted = pal::ipc::adjust_gauge(fifo, queue.level())?;
        match queue.is_current(task)? {
            true if !has_adjusted => break,
            true => {}
            false => queue = queue.reopen(task)?,
        }
    }
    Ok(())
}

impl Names {
    fn read(task: &Task) -> Result<Stored<Self>> {
        Stored::open_or_default(task, "mq".into())
    }

    /// Counts a new queue against its maker's real user.
    fn charge(&mut self, task: &Task, id: u64, bytes: u64) -> Result<()> {
        let Self { ids, removed, charges, .. } = self;
        charges.retain(|id, _| removed.contains(id) || ids.values().any(|named| named == id));
        let user = task.credentials().uid.real;
        let own = charges.values().filter(|(payer, _)| *payer == user);
        let total = own.fold(bytes, |total, (_, bytes)| total.saturating_add(*bytes));
        if total > pal::process::limit(libc::RLIMIT_MSGQUEUE)?.soft {
            return Err(EMFILE.because("the user's queues would exceed RLIMIT_MSGQUEUE"));
        }
        charges.insert(id, (user, bytes));
        Ok(())
    }

    /// Destroys the nameless queues that nobody has open, and returns the list.
    fn destroy_detached(task: &Task) -> Result<Stored<Self>> {
        let mut names = Self::read(task)?;
        let count = names.removed.len();
        names.removed.retain(|&id| {
            let queue = Queue::open(task, id);
            // Opening and closing the FIFO would end this process's registration.
            let is_ours = |queue: &Stored<Queue>| {
                queue.registration.as_ref().is_some_and(|it| it.is_of(task))
            };
            let is_open = || {
                !matches!(
                    task.rundir().open(&fifo_name(id), libc::O_WRONLY | libc::O_NONBLOCK),
                    Err(ENXIO | ENOENT)
                )
            };
            if queue.as_ref().is_ok_and(is_ours) || is_open() {
                return true;
            }
            task.rundir().remove(&fifo_name(id));
            !matches!(queue.and_then(|queue| queue.destroy(task)), Ok(()) | Err(EINVAL))
        });
        if names.removed.len() < count {
            names.commit(task)?;
        }
        Ok(names)
    }
}

/// Those of all queues, with or without a name.
pub(super) fn ids(task: &Task) -> Result<Vec<u64>> {
    let names = Names::read(task)?;
    Ok(names.ids.values().chain(&names.removed).copied().collect())
}

/// Only the host knows it, and asking by `umask` would change it for a moment.
fn umask() -> Result<u32> {
    let status = Source::Task(HostTask::process(pal::thread::host_tid()), "status").read()?;
    let digits =
        status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Umask:\t"));
    digits.and_then(|digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()).ok_or(EIO)
}

fn read_name(name: PathArg) -> Result<Vec<u8>> {
    match &name.read()?[..] {
        [] => Err(ENOENT),
        name if name.contains(&b'/') || matches!(name, b"." | b"..") => Err(EACCES),
        name if name.len() > 255 => Err(ENAMETOOLONG),
        name => Ok(name.to_vec()),
    }
}

fn mq_open(
    task: &Task,
    name: PathArg,
    flags: OpenFlags,
    mode: Mode,
    attributes: Option<In<Attributes>>,
) -> Result<Fd> {
    let attributes = attributes.map(In::read).transpose()?;
    let (name, number) = (read_name(name)?, task.files().reserve()?);
    let rights = [READ, WRITE, READ | WRITE, 0][flags.0 as usize & 3];
    let (id, fifo) = retry(|| {
        let names = Names::destroy_detached(task)?;
        match names.ids.get(&name) {
            Some(_) if flags.contains(OpenFlags::O_CREAT | OpenFlags::O_EXCL) => Err(EEXIST),
            Some(_) if rights == 0 => Err(EINVAL),
            Some(&id) => {
                let fifo = open_existing(task, id, rights);
                // From now on the open FIFO keeps the queue.
                let is_named = Names::read(task)?.ids.get(&name) == Some(&id);
                if is_named { Ok((id, fifo?)) } else { Err(CONFLICT) }
            }
            None if !flags.contains(OpenFlags::O_CREAT) => Err(ENOENT),
            None if names.ids.len() + names.removed.len() >= MOST_QUEUES && !is_unlimited(task) => {
                Err(ENOSPC)
            }
            None => create(task, names, &name, Queue::new(task, mode.0, attributes)?),
        }
    })?;
    fifo.control(Control::SetPipeSize, 2 * pal::memory::PAGE)?;
    show_level(task, Queue::open(task, id)?, &fifo)?;
    fifo.control(Control::SetStatusFlags, (flags & OpenFlags::O_NONBLOCK).0.into())?;
    Ok(number.install(File::new(fifo, MessageQueue { id, rights }), true))
}

fn open_existing(task: &Task, id: u64, rights: u32) -> Result<HostFd> {
    let queue = Queue::open(task, id)?;
    if !Accessor::of(task).is_allowed(task, &queue.status(), rights & 7) {
        return Err(EACCES);
    }
    task.rundir().open(&fifo_name(id), libc::O_RDWR)
}

/// Draws an id, makes the queue's files, and only then gives it its name.
fn create(
    task: &Task,
    mut names: Stored<Names>,
    name: &[u8],
    queue: Queue,
) -> Result<(u64, HostFd)> {
    let id = names.next_id;
    names.next_id = id.wrapping_add(1);
    names.commit(task)?;
    let make = || {
        names.charge(task, id, queue.charge())?;
        Stored::create(task, state_name(id), queue)?.commit(task)?;
        let fifo = task.rundir().open_or_make(&fifo_name(id), libc::S_IFIFO)?;
        names.ids.insert(name.to_vec(), id);
        names.commit(task).map(|()| (id, fifo))
    };
    make().inspect_err(|_| {
        discard(task, state_name(id));
        task.rundir().remove(&fifo_name(id));
    })
}

fn mq_unlink(task: &Task, name: PathArg) -> Result<()> {
    let name = read_name(name)?;
    retry(|| {
        let mut names = Names::read(task)?;
        let id = names.ids.remove(&name).ok_or(ENOENT)?;
        let status = match Queue::open(task, id) {
            Err(_) if !names.is_current(task)? => return Err(CONFLICT),
            queue => queue?.status(),
        };
        // The queues lie in a sticky directory of root's.
        let who = Accessor::of(task);
        require(who.uid == 0 || who.owns(&status))?;
        names.removed.push(id);
        names.commit(task)
    })?;
    retry(|| Names::destroy_detached(task)).map(drop)
}

fn read_timeout(until: Option<In<Timespec>>) -> Result<Option<Timeout>> {
    let timeout =
        |at: Timespec| if at.is_valid() { Ok(Timeout { at, realtime: true }) } else { Err(EINVAL) };
    until.map(|until| timeout(until.read()?)).transpose()
}

fn status_flags(file: &File) -> Result<StatusFlags> {
    Ok(StatusFlags::from_bits_truncate(file.host.status_flags()?.into()))
}

/// The caller may have been misled by a FIFO whose last user has got no further than the queue.
fn refuse_if_nonblocking(task: &Task, file: &File) -> Result<()> {
    match status_flags(file)?.contains(StatusFlags::O_NONBLOCK) {
        true => show_level(task, Queue::read(task, file, 0)?, &file.host).and(Err(EAGAIN)),
        false => Ok(()),
    }
}

fn mq_timedsend(
    task: &Task,
    fd: Fd,
    from: InBytes,
    len: usize,
    priority: u32,
    until: Option<In<Timespec>>,
) -> Result<()> {
    let timeout = read_timeout(until)?;
    if priority >= PRIORITIES {
        return Err(EINVAL);
    }
    let file = task.file(fd)?;
    let mut first = Some(Queue::read(task, &file, WRITE)?);
    if first.as_ref().is_some_and(|queue| len > queue.longest.min(HARD_LIMITS.1)) {
        return Err(EMSGSIZE);
    }
    let mut text = vec![0; len];
    pal::guest::read(from.0, &mut text)?;
    let (queue, registration) = retry(|| {
        let mut queue = first.take().map_or_else(|| Queue::read(task, &file, WRITE), Ok)?;
        while queue.messages.count() >= queue.capacity {
            refuse_if_nonblocking(task, &file)?;
            queue.wait_for_change(task, timeout.as_ref()).map_err(with_restart)?;
            queue = Queue::read(task, &file, WRITE)?;
        }
        queue.receivers.retain(|receiver| !receiver.has_ended(task));
        // Each waiting receiver will take one message, which on Linux is never in the queue.
        let is_first = queue.messages.count() == queue.receivers.len();
        let registration = queue.registration.take_if(|_| is_first).filter(|it| it.stands(&file));
        queue.messages.push(priority, 0, &text)?;
        queue.commit(task).map(|()| (queue, registration))
    })?;
    let level = show_level(task, queue, &file.host);
    if let Some(registration) = registration {
        registration.fire(task);
    }
    level
}

fn mq_timedreceive(
    task: &Task,
    fd: Fd,
    to: OutBytes,
    room: usize,
    priority: Option<Out<u32>>,
    until: Option<In<Timespec>>,
) -> Result<usize> {
    let (timeout, file, process) = (read_timeout(until)?, task.file(fd)?, ProcessId::of(task));
    let (mut is_listed, mut waited) = (false, Ok(()));
    let (queue, (rank, text)) = retry(|| {
        loop {
            let mut queue = Queue::read(task, &file, READ)?;
            if room < queue.longest {
                return Err(EMSGSIZE);
            }
            if queue.messages.count() > 0 || waited.is_err() {
                queue.receivers.extract_if(.., |it| is_listed && *it == process).next();
                let message = queue.messages.pop()?;
                queue.commit(task)?;
                let error = with_restart(waited.err().unwrap_or(EAGAIN));
                return Ok((queue, message.ok_or(error)?));
            }
            if !is_listed {
                refuse_if_nonblocking(task, &file)?;
                queue.receivers.push(process);
                queue.commit(task)?;
                is_listed = true;
            }
            waited = queue.wait_for_change(task, timeout.as_ref());
        }
    })?;
    show_level(task, queue, &file.host)?;
    priority.map_or(Ok(()), |priority| priority.write(&rank))?;
    pal::guest::write(to.0, &text).map(|()| text.len())
}

fn mq_getsetattr(
    task: &Task,
    fd: Fd,
    new: Option<In<Attributes>>,
    old: Option<Out<Attributes>>,
) -> Result<()> {
    let new = new.map(|new| new.read()?.mq_flags.known()).transpose()?;
    let file = task.file(fd)?;
    let queue = Queue::read(task, &file, 0)?;
    let attributes = Attributes {
        mq_flags: status_flags(&file)?,
        mq_maxmsg: queue.capacity,
        mq_msgsize: queue.longest,
        mq_curmsgs: queue.messages.count(),
        ..Attributes::new_zeroed()
    };
    if let Some(flags) = new {
        file.host.control(Control::SetStatusFlags, flags.0)?;
    }
    old.map_or(Ok(()), |old| old.write(&attributes))
}
