//! Host calls that the wall refuses, and that a process outside it makes after a check.
//!
//! seccomp sees neither a path nor whose a pid is. So where no namespace and no Landlock rule keeps
//! a call inside the instance, the guest's processes may not make it, and ask the broker instead.
//! A request is one message. Its first fd is a socket for the reply, and the others are what the call
//! acts on. The broker resolves no path, so nothing can change between its check and its call.

use core::net::SocketAddr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicU16};

use serde::{Deserialize, Serialize};

use crate::abi::{Limit, SigInfo, Timespec};
use crate::errno::{E2BIG, EINVAL, EIO, Errno, Result};
use crate::fd::{HostFd, rights};
use crate::pid::{HostPid, host_tid};

bitflags::bitflags! {
    /// The kinds of call that go through the broker.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Duties: u16 {
        /// Changes to a file's mode, owner, times, flags and extended attributes.
        const METADATA = 1;
        /// Writes that Landlock refuses only because a read-only mount lies nearby.
        const ENTRIES = 2;
        /// Opening pseudo-terminals.
        const TERMINALS = 4;
        /// Changes to another thread's scheduling, or another process's limits.
        const SCHEDULING = 8;
        /// Sending signals, and naming who is signalled when a file is ready.
        const SIGNALS = 16;
        /// Connecting Unix sockets.
        const CONNECT = 32;
        /// Making Unix sockets, in a network namespace whose abstract names are the instance's own.
        const SOCKETS = 64;
        /// Writing a [`TaskSetting`].
        const SETTINGS = 128;
        /// There are no Unix datagram sockets, since they can send to any name without connecting.
        const NO_DATAGRAMS = 1 << 8;
        /// Binding and connecting TCP sockets, which is a [`NetworkRequest`], and listening on any.
        const GATEWAY = 1 << 9;
        /// Connecting sockets of every other kind too.
        const EVERY_CONNECT = 1 << 10;
        /// Making Internet sockets, and all that is done with a UDP one but receiving.
        const LOOPBACK = 1 << 11;
    }
}

/// No request is longer: an extended attribute has at most 64 KiB.
pub const LONGEST_REQUEST: usize = 72 << 10;
/// Longer than any `struct sockaddr_un`, so the host takes an address of this length for every
/// family but that one.
pub const PADDED_ADDRESS: u32 = size_of::<libc::sockaddr_storage>() as u32;

#[derive(Serialize, Deserialize)]
pub struct Message<'a> {
    /// The thread that asks, by its own word. Only its umask and its name as a peer follow from it.
    pub sender: HostPid,
    #[serde(borrow)]
    pub request: Request<'a>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request<'a> {
    /// With the file.
    File(#[serde(borrow)] FileChange<'a>),
    /// Opens again the file that comes with it, without waiting. The reply has the new fd.
    Open {
        flags: i32,
        mode: u32,
    },
    /// With the directory that holds this name.
    Entry(&'a [u8], EntryChange<'a>),
    Process(HostPid, ProcessChange<'a>),
    /// With the socket, and with the socket's file unless there is an abstract name. It does not wait.
    Connect(Option<&'a [u8]>),
    /// The reply has a Unix socket. For a pair, a second reply has the other.
    Socket {
        kind: u32,
        protocol: i32,
        is_pair: bool,
    },
    Setting(HostPid, TaskSetting, i64),
    /// Has a Unix socket listen, with this backlog.
    Listen(i32),
    Network(#[serde(borrow)] NetworkRequest<'a>),
}

/// What the broker passes on to the gateway. Each address is a `struct sockaddr` of the guest's, and
/// each request but the first comes with a socket.
///
/// If a socket of the instance's network cannot do what is asked, the reply has a new one of the
/// host's network, with which to ask again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum NetworkRequest<'a> {
    /// The reply has a socket for the instance's loopback.
    Socket {
        kind: u32,
        protocol: i32,
    },
    Bind(&'a [u8]),
    /// The socket must not block. If the guest `waits`, a connection that is made at once counts as made.
    Connect {
        address: &'a [u8],
        waits: bool,
    },
    /// `port` is the one that the guest has bound, or 0.
    Listen {
        port: u16,
        backlog: i32,
    },
    /// A datagram.
    Send {
        address: &'a [u8],
        data: &'a [u8],
    },
}

/// Where an instance without a network namespace has its loopback: the guest's port P is `port` at the
/// address of the host's loopback whose last two bytes are P.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MappedLoopback {
    pub port: u16,
}

impl MappedLoopback {
    pub const PREFIX: [u8; 2] = [127, 83];

    pub fn on_host(self, port: u16) -> SocketAddr {
        let ([a, b], [c, d]) = (Self::PREFIX, port.to_be_bytes());
        ([a, b, c, d], self.port).into()
    }

    pub fn guest_port(self, host: SocketAddr) -> Option<u16> {
        let SocketAddr::V4(host) = host else { return None };
        let [a, b, c, d] = host.ip().octets();
        ([a, b] == Self::PREFIX && host.port() == self.port).then(|| u16::from_be_bytes([c, d]))
    }
}

/// A number in a file of `/proc/PID`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum TaskSetting {
    CoreFilter,
    OomAdjustment,
    OomScoreAdjustment,
}

impl TaskSetting {
    pub fn name(self) -> &'static str {
        match self {
            Self::CoreFilter => "coredump_filter",
            Self::OomAdjustment => "oom_adj",
            Self::OomScoreAdjustment => "oom_score_adj",
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum FileChange<'a> {
    Mode(u32),
    Owners(u32, u32),
    Times(Option<[Timespec; 2]>),
    Length(i64),
    SetAttribute {
        name: &'a [u8],
        value: &'a [u8],
        flags: u32,
    },
    RemoveAttribute(&'a [u8]),
    /// An `ioctl` request that changes the file, and its argument.
    Flags(u32, &'a [u8]),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum EntryChange<'a> {
    /// The reply has the new file's fd.
    Create {
        flags: i32,
        mode: u32,
    },
    MakeDirectory(u32),
    MakeNode(u32, u32),
    MakeSymlink(&'a [u8]),
    /// With the file too.
    MakeLink,
    /// With the socket too.
    Bind,
    Remove {
        is_directory: bool,
    },
    /// With the new directory too.
    Rename {
        to: &'a [u8],
        flags: u32,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ProcessChange<'a> {
    Limit(u32, Limit),
    Nice(i32),
    IoPriority(u32),
    Affinity(&'a [u8]),
    Policy(i32, i32),
    /// A `struct sched_attr`.
    Attributes(&'a [u8]),
    /// `rt_sigqueueinfo`, or with a thread `rt_tgsigqueueinfo`.
    Queue(Option<HostPid>, SigInfo),
    /// `tgkill`.
    KillThread(HostPid, i32),
    /// `kill` of the group with this id.
    KillGroup(i32),
    /// `F_SETOWN_EX` of this kind, with the file.
    Own(i32),
}

static SOCKET: AtomicI32 = AtomicI32::new(-1);
static DUTIES: AtomicU16 = AtomicU16::new(0);

/// Has this process and its forks ask through `socket`.
pub fn install(socket: &'static HostFd, duties: Duties) {
    SOCKET.store(socket.0, Relaxed);
    DUTIES.store(duties.bits(), Relaxed);
}

/// Whether the broker has any of these.
#[inline]
pub fn has(duties: Duties) -> bool {
    DUTIES.load(Relaxed) & duties.bits() != 0
}

fn send(request: Request<'_>, reply: &HostFd, files: &[&HostFd]) -> Result<()> {
    let message = Message { sender: host_tid(), request };
    let bytes = postcard::to_allocvec(&message).or(Err(EINVAL))?;
    if bytes.len() > LONGEST_REQUEST {
        return Err(E2BIG);
    }
    rights::send(SOCKET.load(Relaxed), &bytes, &[&[reply], files].concat(), 0).map(drop)
}

/// The socket on which a request is answered.
pub(crate) struct Replies(HostFd);

impl Replies {
    #[cold]
    pub fn to(request: Request<'_>, files: &[&HostFd]) -> Result<Self> {
        let [ours, theirs] = rights::socket_pair(libc::AF_UNIX as _, libc::SOCK_SEQPACKET as _, 0)?;
        send(request, &theirs, files).map(|()| Self(ours))
    }

    /// A reply is a syscall's return register, and perhaps an fd.
    fn receive(&self) -> Result<Option<HostFd>> {
        let mut register = [0; 8];
        match rights::receive(&self.0, &mut register, 0)? {
            (8, fd) => Errno::check(u64::from_ne_bytes(register)).map(|_| fd),
            _ => Err(EIO),
        }
    }

    pub fn fd(&self) -> Result<HostFd> {
        self.receive()?.ok_or(crate::errno::EMFILE)
    }
}

/// Waits for the broker to close its end, which it does last. Until then it may hold a file that the
/// guest goes on to close, and so keep that file's locks, its peer waiting, or `execve` from it.
impl Drop for Replies {
    fn drop(&mut self) {
        while let Ok((1.., _)) = rights::receive(&self.0, &mut [0], 0) {}
    }
}

/// It is not interrupted, since the broker never waits.
#[cold]
pub(crate) fn ask(request: Request<'_>, files: &[&HostFd]) -> Result<()> {
    Replies::to(request, files)?.receive().map(drop)
}

/// Gives the fd of the reply, if that has one.
#[cold]
pub fn ask_gateway(request: NetworkRequest<'_>, socket: Option<&HostFd>) -> Result<Option<HostFd>> {
    Replies::to(Request::Network(request), socket.as_slice())?.receive()
}

/// Sleeps before another try at what the broker could not do without waiting.
pub(crate) fn pause() -> Result<()> {
    let (clock, span) = (libc::CLOCK_MONOTONIC, Timespec::from_nanoseconds(2_000_000));
    // SAFETY: reads a struct timespec.
    unsafe { host_blocking!(SYS_clock_nanosleep, clock, 0, &raw const span, 0) }.map(drop)
}
