//! An instance's control socket, on which its supervisor answers its user.
//!
//! A guest may have any directory in a mount, so the socket has an abstract name. The wall keeps a guest
//! from those of the host, and each end checks who the other is. A connection carries one [`Ask`].

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use rustix::process::Pid;
use sedge_libos::config::{Config, LowerSpec, MountSpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ending::Usage;
use crate::{host, rights};

#[derive(Serialize, Deserialize)]
pub enum Ask {
    Usage,
    Overlays,
    /// It is answered when the instance has ended.
    Wait,
    /// With a memfd that holds an [`Arrival`], and the streams that are not on a terminal.
    Enter,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// With a memfd that holds the usage of each process.
    Usage(Usage),
    /// With a memfd that lists them.
    Overlays,
    /// With a pidfd, and the terminal's master if there is one.
    Entered,
    Refused(String),
    /// With the wait status.
    Ended(i32),
}

/// A program to start in a running instance. What is not given is as for the instance's first program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// The program, which is looked up in the guest's `PATH`, and its arguments.
    pub arguments: Vec<OsString>,
    /// `NAME=VALUE` strings that are added to the environment.
    pub variables: Vec<OsString>,
    /// Where it starts.
    #[serde(with = "any_path")]
    pub directory: Option<PathBuf>,
    /// Its user and group.
    pub ids: Option<(u32, u32)>,
    /// Its whole state, in a container. With it, `variables` are its whole environment.
    pub setup: Option<sedge_libos::config::Setup>,
}

/// Serde's own form for a path takes only UTF-8.
mod any_path {
    use super::{Deserialize, OsString, PathBuf, Serialize};

    pub fn serialize<S: serde::Serializer>(
        path: &Option<PathBuf>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        path.as_ref().map(|path| path.as_os_str()).serialize(to)
    }

    pub fn deserialize<'a, D: serde::Deserializer<'a>>(
        from: D,
    ) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<OsString>::deserialize(from)?.map(PathBuf::from))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub entry: Entry,
    /// Which of the three streams are on a new terminal, and the rows and columns of that.
    pub is_on_terminal: [bool; 3],
    pub window: (u16, u16),
}

/// An overlay of a running instance.
#[derive(Serialize, Deserialize)]
pub struct LiveOverlay {
    /// Where the guest sees it.
    pub path: Vec<u8>,
    /// The host's directory that holds its upper tree.
    pub source: Vec<u8>,
    pub lower: LowerSpec,
    /// The user and group that the guest began as.
    pub ids: (u32, u32),
}

impl LiveOverlay {
    pub fn all(config: &Config) -> Vec<Self> {
        let overlay = |mount: &MountSpec| {
            let (lower, source) = mount.lower.clone().zip(mount.source.clone())?;
            Some(Self { path: mount.path.clone(), source, lower, ids: (config.uid, config.gid) })
        };
        config.mounts.iter().filter_map(overlay).collect()
    }
}

fn socket(id: &str, flags: SocketFlags) -> io::Result<(OwnedFd, SocketAddrUnix)> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )?;
    let name = format!("sedge control {} {id}", rustix::process::geteuid().as_raw());
    Ok((socket, SocketAddrUnix::new_abstract_name(name.as_bytes())?))
}

/// For what is too long for a message.
pub fn in_memfd(content: &impl Serialize) -> io::Result<OwnedFd> {
    let file =
        std::fs::File::from(rustix::fs::memfd_create("message", rustix::fs::MemfdFlags::CLOEXEC)?);
    std::os::unix::fs::FileExt::write_all_at(&file, &serde_json::to_vec(content)?, 0)
        .map(|()| file.into())
}

/// Reads what [`in_memfd`] has written.
pub fn from_memfd<T: DeserializeOwned>(memfd: OwnedFd) -> io::Result<T> {
    Ok(serde_json::from_reader(io::BufReader::new(std::fs::File::from(memfd)))?)
}

/// Never waits.
pub fn send(socket: impl AsFd, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    Ok(rights::send(socket, &serde_json::to_vec(message)?, fds, SendFlags::DONTWAIT)?)
}

/// `None` once the other end is closed.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> Option<(T, Vec<OwnedFd>)> {
    let mut buffer = [0; 4096];
    let (bytes, fds) = rights::receive(socket, &mut buffer, RecvFlags::empty()).ok()?;
    Some((serde_json::from_slice(bytes).ok()?, fds))
}

/// Gives the socket on which the answers come.
pub fn ask(id: &str, supervisor: Pid, ask: &Ask, fds: &[BorrowedFd<'_>]) -> io::Result<OwnedFd> {
    let (socket, address) = socket(id, SocketFlags::empty())?;
    rustix::net::connect(&socket, &address)?;
    if sockopt::socket_peercred(&socket)?.pid != supervisor {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    send(&socket, ask, fds).map(|()| socket)
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn open(id: &str) -> io::Result<Self> {
        let (socket, address) = socket(id, SocketFlags::NONBLOCK)?;
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, libc::SOMAXCONN)?;
        Ok(Self(socket))
    }

    /// The next connection of this user's, with what it asks.
    pub fn accept(&self) -> Option<(OwnedFd, Ask, Vec<OwnedFd>)> {
        const PATIENCE: Duration = Duration::from_secs(2);
        let client = rustix::net::accept_with(&self.0, SocketFlags::CLOEXEC).ok()?;
        // rustix takes no pid of 0, which a peer in another pid namespace has.
        let (mut peer, mut len) =
            (libc::ucred { pid: 0, uid: !0, gid: !0 }, size_of::<libc::ucred>() as u32);
        let fd = std::os::fd::AsRawFd::as_raw_fd(&client);
        // SAFETY: writes at most the struct.
        unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &raw mut len,
            )
        };
        let is_users = peer.uid == rustix::process::geteuid().as_raw();
        (is_users && host::await_any([Some(client.as_fd())], Some(PATIENCE))[0]).then_some(())?;
        let (ask, fds) = receive(&client)?;
        Some((client, ask, fds))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
