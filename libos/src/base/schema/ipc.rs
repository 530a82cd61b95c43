//! System V message queues and segments. They live in files of the instance's shared directory,
//! which a snapshot copies byte for byte, so their modules work on these very types.

use crate::base::prelude::*;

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
    pub text: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub size: u64,
    pub attached: i64,
    pub detached: i64,
    pub creator: Pid,
    pub last_user: Pid,
}
