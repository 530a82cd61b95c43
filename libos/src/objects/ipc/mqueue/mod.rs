//! POSIX message queues.
//!
//! A queue's host fd is a FIFO of two pages that carries no message. It is kept empty, half full or
//! full as the queue is, so that `poll` and epoll see the right bits. It also holds `O_NONBLOCK`,
//! and tells whether anyone still has the queue open.
//!
//! The list of names is locked before a queue, and a queue before the cookies of `mq_notify`.

pub(crate) mod file;
pub(crate) mod notify;

use alloc::collections::BTreeMap;

use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;
use sedge_pal::ipc::Level;
use sedge_pal::ipc::futex::Timeout;
use sedge_pal::system::procfs::{HostTask, Source};
use sedge_pal::time::clock::Timespec;
use zerocopy::FromZeros;

use self::notify::Registration;
use super::ProcessId;
use super::permissions::{READ, WRITE};
use crate::base::abi::{InBytes, Mode, OutBytes};
use crate::base::accessor::Accessor;
use crate::base::credentials::capabilities::{Capability, require};
use crate::base::owners::Owners;
use crate::base::prelude::*;
use crate::objects::store::{Locked, with_restart};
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

/// What an fd knows of its queue.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct MessageQueue {
    id: u64,
    rights: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Names {
    next_id: u64,
    ids: BTreeMap<Vec<u8>, u64>,
    /// The queues that have lost their names, and go when their last fd has.
    removed: Vec<u64>,
    /// For each queue, the user whose `RLIMIT_MSGQUEUE` it counts against, and with how many bytes.
    charges: BTreeMap<u64, (u32, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Queue {
    owners: Owners,
    capacity: usize,
    longest: usize,
    /// With their priorities, in the order of delivery.
    messages: Vec<(u32, Vec<u8>)>,
    /// The process of each thread that is waiting for a message.
    receivers: Vec<ProcessId>,
    pub registration: Option<Registration>,
    /// That of its inode, which has nothing to do with its messages.
    size: i64,
}

/// The size that Linux gives a new queue.
const FIRST_SIZE: i64 = 80;

fn state_name(id: u64) -> String {
    format!("mq.{id}")
}

fn fifo_name(id: u64) -> Vec<u8> {
    format!("mq.{id}.fifo").into_bytes()
}

fn is_unlimited(task: &Task) -> bool {
    task.credentials().can(Capability::CAP_SYS_RESOURCE)
}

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
            messages: Vec::new(),
            receivers: Vec::new(),
            registration: None,
            size: FIRST_SIZE,
        })
    }

    /// Locks the queue behind an fd that has `rights`.
    pub fn lock(task: &Task, file: &File, rights: u32) -> Result<Locked<Self>> {
        match file.require::<MessageQueue>(EBADF)? {
            open if open.rights & rights == rights => Locked::open(task, state_name(open.id)),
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
        match self.messages.len() {
            0 => Level::Empty,
            count if count < self.capacity => Level::Half,
            _ => Level::Full,
        }
    }
}

impl Names {
    fn lock(task: &Task) -> Result<Locked<Self>> {
        Locked::open_or_default(task, "mq".into())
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

    /// Destroys the nameless queues that nobody has open.
    fn destroy_detached(&mut self, task: &Task) {
        self.removed.retain(|&id| {
            let queue = Locked::<Queue>::open(task, state_name(id));
            // Opening and closing the FIFO would end this process's registration.
            let is_ours = |queue: &Locked<Queue>| {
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
    }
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
    let mut names = Names::lock(task)?;
    names.destroy_detached(task);
    let (id, queue) = match names.ids.get(&name) {
        Some(_) if flags.contains(OpenFlags::O_CREAT | OpenFlags::O_EXCL) => return Err(EEXIST),
        Some(_) if rights == 0 => return Err(EINVAL),
        Some(&id) => {
            let queue = Locked::<Queue>::open(task, state_name(id))?;
            if !Accessor::of(task).is_allowed(task, &queue.status(), rights & 7) {
                return Err(EACCES);
            }
            (id, queue)
        }
        None if !flags.contains(OpenFlags::O_CREAT) => return Err(ENOENT),
        None if names.ids.len() + names.removed.len() >= MOST_QUEUES && !is_unlimited(task) => {
            return Err(ENOSPC);
        }
        None => {
            let (id, queue) = (names.next_id, Queue::new(task, mode.0, attributes)?);
            names.charge(task, id, queue.charge())?;
            let mut queue = Locked::create(task, state_name(id), queue)?;
            queue.commit()?;
            names.ids.insert(name, id);
            names.next_id = id.wrapping_add(1);
            (id, queue)
        }
    };
    let fifo = task.rundir().open_or_make(&fifo_name(id), libc::S_IFIFO)?;
    fifo.control(Control::SetPipeSize, 2 * pal::memory::PAGE)?;
    pal::ipc::set_gauge(&fifo, queue.level())?;
    fifo.control(Control::SetStatusFlags, (flags & OpenFlags::O_NONBLOCK).0.into())?;
    names.commit()?;
    Ok(number.install(File::new(fifo, MessageQueue { id, rights }), true))
}

fn mq_unlink(task: &Task, name: PathArg) -> Result<()> {
    let (name, mut names) = (read_name(name)?, Names::lock(task)?);
    let id = names.ids.remove(&name).ok_or(ENOENT)?;
    // The queues lie in a sticky directory of root's.
    let (who, status) = (Accessor::of(task), Locked::<Queue>::open(task, state_name(id))?.status());
    require(who.uid == 0 || who.owns(&status))?;
    names.removed.push(id);
    names.commit()?;
    names.destroy_detached(task);
    names.commit()
}

fn read_timeout(until: Option<In<Timespec>>) -> Result<Option<Timeout>> {
    let timeout =
        |at: Timespec| if at.is_valid() { Ok(Timeout { at, realtime: true }) } else { Err(EINVAL) };
    until.map(|until| timeout(until.read()?)).transpose()
}

fn status_flags(file: &File) -> Result<StatusFlags> {
    Ok(StatusFlags::from_bits_truncate(file.host.status_flags()?.into()))
}

fn refuse_if_nonblocking(file: &File) -> Result<()> {
    if status_flags(file)?.contains(StatusFlags::O_NONBLOCK) { Err(EAGAIN) } else { Ok(()) }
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
    let mut queue = Queue::lock(task, &file, WRITE)?;
    if len > queue.longest.min(HARD_LIMITS.1) {
        return Err(EMSGSIZE);
    }
    let mut text = vec![0; len];
    pal::guest::read(from.0, &mut text)?;
    while queue.messages.len() >= queue.capacity {
        refuse_if_nonblocking(&file)?;
        queue.wait_for_change(task, timeout.as_ref()).map_err(with_restart)?;
        queue = Queue::lock(task, &file, WRITE)?;
    }

    queue.receivers.retain(|receiver| !receiver.has_ended(task));
    // Each waiting receiver will take one message, which on Linux is never in the queue.
    let is_first = queue.messages.len() == queue.receivers.len();
    let registration = queue.registration.take_if(|_| is_first).filter(|it| it.stands(&file));
    let at = queue.messages.partition_point(|&(other, _)| other >= priority);
    queue.messages.insert(at, (priority, text));
    queue.commit()?;
    let level = pal::ipc::set_gauge(&file.host, queue.level());
    drop(queue);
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
    let mut queue = Queue::lock(task, &file, READ)?;
    if room < queue.longest {
        return Err(EMSGSIZE);
    }
    if queue.messages.is_empty() {
        refuse_if_nonblocking(&file)?;
        queue.receivers.push(process);
        queue.commit()?;
        let mut waited = Ok(());
        while queue.messages.is_empty() && waited.is_ok() {
            waited = queue.wait_for_change(task, timeout.as_ref());
            queue = Queue::lock(task, &file, READ)?;
        }
        queue.receivers.extract_if(.., |receiver| *receiver == process).next();
        if let (Err(error), []) = (waited, &queue.messages[..]) {
            return queue.commit().and(Err(with_restart(error)));
        }
    }
    let (rank, text) = queue.messages.remove(0);
    queue.commit()?;
    pal::ipc::set_gauge(&file.host, queue.level())?;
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
    let queue = Queue::lock(task, &file, 0)?;
    let attributes = Attributes {
        mq_flags: status_flags(&file)?,
        mq_maxmsg: queue.capacity,
        mq_msgsize: queue.longest,
        mq_curmsgs: queue.messages.len(),
        ..Attributes::new_zeroed()
    };
    if let Some(flags) = new {
        file.host.control(Control::SetStatusFlags, flags.0)?;
    }
    old.map_or(Ok(()), |old| old.write(&attributes))
}
