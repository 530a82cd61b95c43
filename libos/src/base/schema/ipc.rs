//! System V objects and POSIX message queues. A snapshot has them in files of the instance's shared
//! directory; see `objects/ipc/saving.rs`.

use alloc::collections::BTreeMap;

use crate::base::owners::Owners;
use crate::base::prelude::*;

/// The first word of a file that holds its bytes in slots. `objects/store/slots.rs` has the layout.
pub(crate) const STORE_SLOTS: u64 = u64::from_le_bytes(*b"slots 1\n");

abi_struct! {
    /// The start of the files `msg.ID` and `shm.ID`, in memory's layout. It says where the encoded
    /// value lies, and has no length if there is none.
    #[derive(Deserialize)]
    StoreHead { offset: u64, len: u64 }
}

abi_struct! {
    /// The files `msg` and `shm` are arrays of these, in memory's layout. In the place of the first
    /// is the next sequence number. `state` is 0 if it is free, 1 if used, and 2 after `IPC_RMID`.
    #[derive(Deserialize)]
    IpcTableEntry { key: i32, sequence: u16, state: u16 }
}

abi_struct! {
    /// Linux's `struct ipc64_perm`.
    #[derive(Serialize, Deserialize)]
    IpcPermissions {
        key: i32,
        uid: u32,
        gid: u32,
        cuid: u32,
        cgid: u32,
        mode: u32,
        seq: u32,
        _padding: u32,
        _unused: [u64; 2],
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IpcObject<T> {
    pub id: i32,
    pub permissions: IpcPermissions,
    pub changed: i64,
    pub body: T,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MessageQueue {
    pub messages: Vec<Message>,
    /// It limits both the bytes and the number of messages.
    pub capacity: u64,
    /// When, and by whom.
    pub last_send: (i64, Pid),
    pub last_receive: (i64, Pid),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
    pub kind: i64,
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub size: u64,
    pub attached: i64,
    pub detached: i64,
    pub creator: Pid,
    pub last_user: Pid,
}

/// A process that an object remembers. A restore gives it its new host id.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    pub pid: Pid,
    pub host: HostPid,
}

flags! { OperationFlags: u16 { IPC_NOWAIT, SEM_UNDO = 0x1000 } }

abi_struct! {
    /// Linux's `struct sembuf`.
    #[derive(Serialize, Deserialize)]
    SemaphoreOperation { sem_num: u16, sem_op: i16, sem_flg: OperationFlags }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Semaphore {
    pub value: u16,
    pub last_user: Pid,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Progress {
    Blocked(SemaphoreOperation),
    Ended(Result<()>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SemaphoreWaiter {
    pub process: ProcessId,
    pub tid: Pid,
    pub operations: Vec<SemaphoreOperation>,
    pub progress: Progress,
}

/// What is added to each semaphore when a process ends.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SemaphoreUndo {
    pub process: ProcessId,
    pub adjustments: BTreeMap<u16, i16>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SemaphoreSet {
    pub semaphores: Vec<Semaphore>,
    pub operated: i64,
    pub waiters: Vec<SemaphoreWaiter>,
    pub undos: Vec<SemaphoreUndo>,
}

/// What an fd knows of its POSIX queue.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OpenQueue {
    pub id: u64,
    pub rights: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct QueueNames {
    pub next_id: u64,
    pub ids: BTreeMap<Vec<u8>, u64>,
    /// The queues that have lost their names, and go when their last fd has.
    pub removed: Vec<u64>,
    /// For each queue, the user whose `RLIMIT_MSGQUEUE` it counts against, and with how many bytes.
    pub charges: BTreeMap<u64, (u32, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PosixQueue {
    pub owners: Owners,
    pub capacity: usize,
    pub longest: usize,
    /// With their priorities, in the order of delivery.
    pub messages: Vec<(u32, serde_bytes::ByteBuf)>,
    /// The process of each thread that is waiting for a message.
    pub receivers: Vec<ProcessId>,
    pub registration: Option<QueueRegistration>,
    /// That of its inode, which has nothing to do with its messages.
    pub size: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum QueueNotice {
    Silent,
    Signal { signal: i32, value: u64 },
    Cookie { socket: u64, cookie: [u8; 32] },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct QueueRegistration {
    pub process: ProcessId,
    pub notice: QueueNotice,
}
