//! System V message queues.

use core::fmt::{self, Formatter};

use super::messages::{Entry, Messages};
use super::permissions::{Permissions, READ, WRITE};
use super::sysv::{Body, ControlArg, GetFlags, Object};
use super::table::Key;
use super::{now, without_restart};
use crate::base::abi::{Arg, Call, InBytes, Show};
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::base::schema;
use crate::objects::store::{CONFLICT, Stored, Value, Words, retry};
use crate::process::Task;

syscalls! { Ipc:
    msgget(key: Key, flags: GetFlags);
    msgsnd(id: i32, message: MessageArg<false>, len: usize, flags: MessageFlags), blocking;
    msgrcv(id: i32, message: MessageArg<true>, room: usize, kind: i64, flags: MessageFlags), blocking;
    msgctl(id: i32, command: Command, argument: Control);
}

/// Linux's defaults for `kernel.msgmax` and `kernel.msgmnb`.
const LONGEST_MESSAGE: usize = 8192;
const DEFAULT_CAPACITY: u64 = 16384;
pub(super) const LIMITS: super::Limits = &[
    ("kernel/msgmax", &[LONGEST_MESSAGE as u64]),
    ("kernel/msgmnb", &[DEFAULT_CAPACITY]),
    ("kernel/msgmni", &[Queue::MOST as u64]),
];

flags! { MessageFlags: u32 { IPC_NOWAIT, MSG_NOERROR, MSG_EXCEPT, MSG_COPY = 0o40000 } }
constants! { Command: i32 { IPC_RMID, IPC_SET, IPC_STAT, IPC_INFO, MSG_STAT, MSG_INFO, MSG_STAT_ANY = 13 } }

type Control = ControlArg<Status, { Command::MSG_STAT.0 }, { Command::MSG_STAT_ANY.0 }>;

abi_struct! {
    /// Linux's `struct msqid64_ds`.
    Status {
        permissions: Permissions,
        sent: i64,
        received: i64,
        changed: i64,
        bytes: u64,
        count: u64,
        capacity: u64,
        last_sender: Pid,
        last_receiver: Pid,
        _unused: [u64; 2],
    }
}

/// A `struct msgbuf`: a type, and then as many bytes as the next argument or the result says.
#[derive(Clone, Copy)]
struct MessageArg<const IS_OUTPUT: bool>(InOut<i64>);

impl<const IS_OUTPUT: bool> MessageArg<IS_OUTPUT> {
    fn text(self) -> GuestAddr {
        self.0.at(1).0
    }
}

impl<const IS_OUTPUT: bool> Arg for MessageArg<IS_OUTPUT> {
    const IS_OUTPUT: bool = IS_OUTPUT;

    fn from_register(register: u64) -> Self {
        Self(Arg::from_register(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let len = if IS_OUTPUT { call.success() } else { Some(call.neighbour(1)) };
        let Some((len, kind)) = len.zip(self.0.read().ok()) else { return self.0.0.show(f) };
        write!(f, "{{mtype={kind}, mtext=")?;
        InBytes(self.text())
            .show_in(&Call { registers: &[0, len, 0, 0, 0, 0], index: 0, result: None }, f)?;
        f.write_str("}")
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Queue {
    /// All have the same priority.
    pub messages: Messages,
    /// It limits both the bytes and the number of messages.
    capacity: u64,
    /// When, and by whom.
    last_send: (i64, Pid),
    last_receive: (i64, Pid),
}

impl Value for Queue {
    fn words(&mut self) -> Option<&mut Words> {
        Some(&mut self.messages.words)
    }
}

impl Body for Queue {
    const KIND: &str = "msg";
    const MOST: usize = 32000;
    type Saved = schema::MessageQueue;

    fn save(&self) -> Result<Self::Saved> {
        let Self { ref messages, capacity, last_send, last_receive } = *self;
        let save = |it: Entry| Ok(schema::Message { kind: it.kind, text: messages.text(&it)? });
        let messages = messages.entries().map(|entry| save(entry?)).collect::<Result<_>>()?;
        Ok(Self::Saved { messages, capacity, last_send, last_receive })
    }

    fn load(_: &Task, saved: Self::Saved) -> Result<Self> {
        let Self::Saved { capacity, last_send, last_receive, .. } = saved;
        let mut messages = Messages::default();
        saved.messages.iter().try_for_each(|it| messages.push(0, it.kind, &it.text))?;
        Ok(Self { messages, capacity, last_send, last_receive })
    }
}

impl Queue {
    pub(super) fn has_room_for(&self, len: usize) -> bool {
        self.messages.bytes().saturating_add(len) as u64 <= self.capacity
            && (self.messages.count() as u64) < self.capacity
    }

    /// Linux's `find_msg`.
    pub(super) fn find(&self, kind: i64, flags: MessageFlags) -> Result<Option<Entry>> {
        let mut least = None::<Entry>;
        for (index, entry) in (0..).zip(self.messages.entries()) {
            let entry = entry?;
            let is_it = match kind {
                _ if flags.contains(MessageFlags::MSG_COPY) => index == kind,
                0 => true,
                ..0 => {
                    if entry.kind
                        <= least.map_or(kind.saturating_neg(), |it| it.kind.saturating_sub(1))
                    {
                        least = Some(entry);
                    }
                    entry.kind == 1
                }
                _ => (entry.kind == kind) != flags.contains(MessageFlags::MSG_EXCEPT),
            };
            if is_it {
                return Ok(Some(entry));
            }
        }
        Ok(least)
    }
}

impl Object<Queue> {
    fn status(&self) -> Status {
        let queue = &self.body;
        Status {
            permissions: self.permissions,
            sent: queue.last_send.0,
            received: queue.last_receive.0,
            changed: self.changed,
            bytes: queue.messages.bytes() as u64,
            count: queue.messages.count() as u64,
            capacity: queue.capacity,
            last_sender: queue.last_send.1,
            last_receiver: queue.last_receive.1,
            _unused: [0; 2],
        }
    }
}

fn msgget(task: &Task, key: Key, flags: GetFlags) -> Result<i32> {
    Object::get(
        task,
        key,
        flags,
        |_| true,
        || Ok(Queue { capacity: DEFAULT_CAPACITY, ..Queue::default() }),
    )
}

fn msgsnd(
    task: &Task,
    id: i32,
    message: MessageArg<false>,
    len: usize,
    flags: MessageFlags,
) -> Result<()> {
    let kind = message.0.read()?;
    if len > LONGEST_MESSAGE || id < 0 || kind < 1 {
        return Err(EINVAL);
    }
    let mut text = vec![0; len];
    pal::guest::read(message.text(), &mut text)?;
    when_possible(task, id, (flags, EAGAIN), |queue| {
        queue.permissions.check(task, WRITE)?;
        if !queue.body.has_room_for(len) {
            return Ok(None);
        }
        queue.body.messages.push(0, kind, &text)?;
        queue.body.last_send = (now(), task.pid());
        queue.commit(task).map(Some)
    })
}

/// Repeats `attempt` until it gives something. Under `IPC_NOWAIT` it fails with `busy` instead.
fn when_possible<T>(
    task: &Task,
    id: i32,
    (flags, busy): (MessageFlags, Errno),
    attempt: impl Fn(&mut Stored<Object<Queue>>) -> Result<Option<T>>,
) -> Result<T> {
    let mut queue = Object::read(task, id)?;
    loop {
        match attempt(&mut queue) {
            Ok(Some(done)) => return Ok(done),
            Ok(None) if flags.contains(MessageFlags::IPC_NOWAIT) => return Err(busy),
            Ok(None) => queue.wait_for_change(task, None).map_err(without_restart)?,
            Err(CONFLICT) => {}
            Err(error) => return Err(error),
        }
        queue = Object::read_again(task, id)?;
    }
}

fn msgrcv(
    task: &Task,
    id: i32,
    to: MessageArg<true>,
    room: usize,
    kind: i64,
    flags: MessageFlags,
) -> Result<usize> {
    let (copies, waits) =
        (flags.contains(MessageFlags::MSG_COPY), !flags.contains(MessageFlags::IPC_NOWAIT));
    if room > isize::MAX as usize || copies && (waits || flags.contains(MessageFlags::MSG_EXCEPT)) {
        return Err(EINVAL);
    }
    let (kind, text) = when_possible(task, id, (flags, ENOMSG), |queue| {
        queue.permissions.check(task, READ)?;
        let Some(entry) = queue.body.find(kind, flags)? else { return Ok(None) };
        if entry.len > room && !flags.contains(MessageFlags::MSG_NOERROR) {
            return Err(E2BIG);
        }
        let text = queue.body.messages.text(&entry)?;
        if !copies {
            queue.body.messages.remove(&entry)?;
            queue.body.last_receive = (now(), task.pid());
            queue.commit(task)?;
        } else if entry.len > room {
            return Err(EINVAL);
        }
        Ok(Some((entry.kind, text)))
    })?;
    let text = &text[..room.min(text.len())];
    to.0.write(&kind)?;
    pal::guest::write(to.text(), text).map(|()| text.len())
}

fn msgctl(task: &Task, id: i32, command: Command, argument: Control) -> Result<i32> {
    let (status, argument) = (argument.0, argument.0.0);
    match command {
        _ if id < 0 => Err(EINVAL),
        Command::IPC_RMID => Object::<Queue>::remove(task, id).map(|()| 0),
        Command::IPC_STAT => {
            status.write(&Object::<Queue>::read_for(task, id, READ)?.status()).map(|()| 0)
        }
        Command::MSG_STAT | Command::MSG_STAT_ANY => {
            let queue = Object::<Queue>::read_at(task, id, command == Command::MSG_STAT_ANY)?;
            status.write(&queue.status()).map(|()| queue.id)
        }
        Command::IPC_SET => retry(|| {
            let (new, mut queue) = (status.read()?, Object::<Queue>::read(task, id)?);
            if new.capacity > DEFAULT_CAPACITY
                && !task.with_credentials(|caller| caller.can(Capability::CAP_SYS_RESOURCE))
            {
                return Err(EPERM);
            }
            queue.change(task, &new.permissions)?;
            queue.body.capacity = new.capacity;
            queue.commit(task).map(|()| 0)
        }),
        Command::IPC_INFO | Command::MSG_INFO => report_limits(task, Out::new(argument), command),
        _ => Err(EINVAL),
    }
}

/// Fills a `struct msginfo`. `MSG_INFO` puts what is in use in place of three unused limits.
fn report_limits(task: &Task, to: Out<[u32; 8]>, command: Command) -> Result<i32> {
    let mut used = [0; 3];
    let highest = Object::<Queue>::for_each(task, |queue| {
        used = [
            used[0] + 1,
            (queue.body.messages.count() as u32).wrapping_add(used[1]),
            (queue.body.messages.bytes() as u32).wrapping_add(used[2]),
        ];
    })?;
    let (capacity, most) = (DEFAULT_CAPACITY as u32, Queue::MOST as u32);
    let [pool, map, total] =
        if command == Command::MSG_INFO { used } else { [most * 16, capacity, capacity] };
    to.write(&[pool, map, LONGEST_MESSAGE as u32, capacity, most, 16, total, 0xffff])
        .map(|()| highest)
}

/// `/proc/sysvipc/msg`.
pub(crate) fn listing(task: &Task) -> Result<String> {
    const HEADING: &str = "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid      \
        stime      rtime      ctime";
    Object::<Queue>::listing(task, HEADING, |queue| {
        let Status { sent, received, changed, bytes, count, last_sender, last_receiver, .. } =
            queue.status();
        [
            format!(" {bytes:10} {count:10} {last_sender:5} {last_receiver:5}"),
            format!("{sent:10} {received:10} {changed:10}"),
        ]
    })
}
