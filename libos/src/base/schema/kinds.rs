//! What each kind of file and each subsystem stores under its name.

use alloc::collections::BTreeMap;

use sedge_pal::time::clock::Timespec;

use super::files::FdTarget;
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;

/// The state of the kind `trusted`.
#[derive(Serialize, Deserialize)]
pub(crate) struct TrustedFile {
    pub hash: [u8; 32],
    pub size: u64,
}

/// The state of the kind `private eventfd`: the process that made it.
pub(crate) type PrivateEventFd = Pid;

/// The state of the kind `signalfd`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SignalFd {
    pub id: u64,
    pub first_mask: SigSet,
}

/// The state of the subsystem `signalfd` is a list of these.
#[derive(Serialize, Deserialize)]
pub(crate) struct Watch {
    pub signalfd: SignalFd,
    pub mask: SigSet,
}

/// The state of the subsystem `epoll`: the guest's fd by the host's number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Registrations(pub Vec<Option<Fd>>);

/// The state of the subsystem `encrypted`: the keys that the process has set.
pub(crate) type Keys = BTreeMap<String, [u8; 16]>;

/// The host object of the kind `eventfd`.
#[derive(Serialize, Deserialize)]
pub(crate) struct EventFd {
    pub count: u64,
    pub is_semaphore: bool,
}

/// The host object of the kind `timerfd`.
#[derive(Serialize, Deserialize)]
pub(crate) struct TimerFd {
    pub clock: i32,
    pub ticks: i64,
    /// As given to `timerfd_settime`.
    pub flags: u32,
    /// The nanoseconds until it expires next.
    pub left: i64,
    pub interval: Timespec,
    /// What its clock reads then.
    pub end: i64,
}

/// The host object of the kind `pidfd`: its process.
pub(crate) type PidFd = Pid;

/// The host object of the kind `epoll instance` is a list of these.
#[derive(Serialize, Deserialize)]
pub(crate) struct EpollEntry {
    pub target: FdTarget,
    /// The host number that it was added under.
    pub number: i32,
    pub events: u32,
    pub data: u64,
}

/// The host object of the kind `pipe`.
#[derive(Serialize, Deserialize)]
pub(crate) struct PipeEnd {
    /// Pipes are numbered in the order of their first ends.
    pub number: u32,
    /// Only the first end has it.
    pub pipe: Option<Pipe>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pipe {
    /// A FIFO's inode.
    pub fifo: Option<u32>,
    pub capacity: u64,
    /// What each read gave, which for a pipe of packets is one packet.
    pub pieces: Vec<Vec<u8>>,
    pub has_packets: bool,
    /// A FIFO that has yet to have a writer has not.
    pub has_hung_up: bool,
}

/// The host object of the kind `socket`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Socket {
    pub family: i32,
    pub kind: i32,
    /// An address without its family, or empty. A Unix socket's is the guest's.
    pub name: Vec<u8>,
    /// The guest's absolute path for the file that leads to it, and that file's mode.
    pub file: Option<(Vec<u8>, u32)>,
    /// Those that differ from a new socket's, by level and name.
    pub options: Vec<(i32, i32, Vec<u8>)>,
    pub state: SocketState,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SocketState {
    Unconnected,
    Listening {
        backlog: i32,
    },
    /// A UDP socket, with the address of its peer.
    Connected(Vec<u8>),
    /// Its peer is outside the snapshot.
    Reset,
    /// A Unix socket with what it has yet to read. Its peer is a description, or has been closed.
    Paired {
        peer: Option<u32>,
        unread: Vec<Vec<u8>>,
        is_shut: bool,
    },
}

/// The host object of the kind `inotify instance` is a list of these.
#[derive(Serialize, Deserialize)]
pub(crate) struct InotifyWatch {
    pub number: i32,
    pub mask: u32,
    pub inode: u32,
}

/// The host object of the kind `pseudo-terminal`.
#[derive(Serialize, Deserialize)]
pub(crate) enum PtyEnd {
    Master(Pty),
    /// With the index of its master's description.
    Slave(u32),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pty {
    /// Its name in `/dev/pts`, and the permissions there.
    pub index: u32,
    pub permissions: u32,
    /// The kernel's `struct termios` and `struct winsize`.
    pub modes: [u32; 9],
    pub window: [u16; 4],
    pub is_locked: bool,
    pub is_exclusive: bool,
    pub has_packets: bool,
    /// Whether its slave has been open, and is no more.
    pub has_hung_up: bool,
    /// What the slave has yet to read, and what the master has.
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// The session that it controls, and its foreground group. Each is 0 if there is none.
    pub session: Pid,
    pub foreground: Pid,
}

/// The subsystem `aio contexts` is a list of these, with a gap for each unused index.
#[derive(Serialize, Deserialize)]
pub(crate) struct AioContext {
    pub id: u64,
    pub capacity: u32,
    /// Those that the guest has yet to take, each a `struct io_event`.
    pub events: Vec<[u64; 4]>,
}
