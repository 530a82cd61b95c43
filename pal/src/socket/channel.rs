//! Streams between the LibOS of one process and another, or the launcher. No signal interrupts
//! them, and a broken one raises none.

use crate::broker::{self, Duties};
use crate::errno::{EINTR, EPIPE, Result};
use crate::fd::HostFd;
use crate::guest::{Sink, Source};
use crate::socket::{self, Address, Socket};

/// Linux's `struct cmsghdr` with one fd.
#[repr(C)]
struct Rights {
    len: usize,
    level: i32,
    kind: i32,
    fd: i32,
}

impl Rights {
    const LEN: usize = 20;

    fn new(len: usize, fd: i32) -> Self {
        Self { len, level: libc::SOL_SOCKET, kind: libc::SCM_RIGHTS, fd }
    }
}

pub(crate) fn persist(mut call: impl FnMut() -> Result<u64>) -> Result<u64> {
    loop {
        match call() {
            Err(EINTR) => {}
            result => return result,
        }
    }
}

impl Socket<'_> {
    /// One `sendmsg` of the LibOS's own bytes.
    pub fn send_own(self, bytes: &[u8], fd: Option<&HostFd>, flags: i32) -> Result<usize> {
        let (data, rights) = (Source::own(bytes), fd.map(|fd| Rights::new(Rights::LEN, fd.0)));
        let (control, len) =
            rights.as_ref().map_or((0, 0), |at| (&raw const *at as _, Rights::LEN));
        let header = [0, 0, &raw const data as usize, 1, control, len, 0];
        let flags = flags | libc::MSG_NOSIGNAL;
        // SAFETY: `header` is a struct msghdr, and the call only reads what that points at.
        persist(|| unsafe { host!(SYS_sendmsg, self.0, header.as_ptr(), flags) })
            .map(|len| len as _)
    }

    /// One `recvmsg` into the LibOS's own bytes.
    pub fn receive_own(self, bytes: &mut [u8], flags: i32) -> Result<(usize, Option<HostFd>)> {
        let (data, mut rights) = (Sink::own(bytes), Rights::new(0, -1));
        let room = if flags & libc::MSG_PEEK == 0 { Rights::LEN } else { 0 };
        let mut header = [0, 0, &raw const data as usize, 1, &raw mut rights as usize, room, 0];
        let flags = flags | libc::MSG_CMSG_CLOEXEC;
        // SAFETY: `header` is a struct msghdr, whose buffers may be written for their lengths.
        let len = persist(|| unsafe { host!(SYS_recvmsg, self.0, header.as_mut_ptr(), flags) })?;
        let has_fd = rights.len == Rights::LEN && rights.kind == libc::SCM_RIGHTS;
        Ok((len as usize, has_fd.then(|| HostFd(rights.fd))))
    }

    /// Reads an option whose value holds no pointer, and returns its length.
    pub fn own_option(self, level: i32, name: i32, value: &mut [u8]) -> Result<usize> {
        if (level, name) == (libc::SOL_SOCKET, libc::SO_GET_FILTER) {
            return Err(crate::errno::EINVAL);
        }
        let mut len = value.len() as u32;
        // SAFETY: writes at most `len` bytes; the one option that counts otherwise is refused.
        unsafe { host!(SYS_getsockopt, self.0, level, name, value.as_mut_ptr(), &raw mut len) }?;
        Ok(len as usize)
    }

    pub fn has_filter(self) -> bool {
        let (level, name, mut len) = (libc::SOL_SOCKET, libc::SO_GET_FILTER, 0_u32);
        // SAFETY: with no room given, writes only the length.
        unsafe { host!(SYS_getsockopt, self.0, level, name, 0, &raw mut len) }.is_ok() && len != 0
    }

    pub fn set_own_option(self, level: i32, name: i32, value: &[u8]) -> Result<()> {
        // SAFETY: only reads.
        unsafe { host!(SYS_setsockopt, self.0, level, name, value.as_ptr(), value.len()) }.map(drop)
    }
}

pub struct Channel(pub HostFd);

fn socket_at(directory: &HostFd, name: &str, flags: i32) -> Result<(HostFd, Address)> {
    let family = libc::AF_UNIX as u16;
    let path = alloc::format!("{}/{name}", socket::short_path(directory));
    let address = Address::new(&[&family.to_ne_bytes(), path.as_bytes()])?;
    Ok((socket::new(family, (libc::SOCK_STREAM | flags) as u32, 0)?, address))
}

/// Makes a socket `name`, which must not exist, for [`Channel::connect`].
pub fn listen(directory: &HostFd, name: &str) -> Result<HostFd> {
    let (listener, address) = socket_at(directory, name, libc::SOCK_NONBLOCK)?;
    Socket(&listener).bind(&address)?;
    Socket(&listener).listen(libc::SOMAXCONN).map(|()| listener)
}

impl Channel {
    pub fn connect(directory: &HostFd, name: &str) -> Result<Self> {
        let (socket, address) = socket_at(directory, name, 0)?;
        if broker::has(Duties::CONNECT) {
            return Socket(&socket).connect_through_broker(&address).map(|()| Self(socket));
        }
        let address = address.bytes();
        // SAFETY: reads the address.
        persist(|| unsafe { host!(SYS_connect, &socket, address.as_ptr(), address.len()) })?;
        Ok(Self(socket))
    }

    /// Does not wait.
    pub fn accept(listener: &HostFd) -> Result<Self> {
        // SAFETY: takes no pointer.
        HostFd::opened(unsafe { host!(SYS_accept4, listener, 0, 0, libc::SOCK_CLOEXEC) }).map(Self)
    }

    /// Sends all of `bytes`, and with the first a copy of `fd`.
    pub fn send(&self, mut bytes: &[u8], mut fd: Option<&HostFd>) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[Socket(&self.0).send_own(bytes, fd.take(), 0)?..];
        }
        Ok(())
    }

    /// Fills `bytes`. The end of the stream gives `EPIPE`.
    pub fn receive(&self, mut bytes: &mut [u8]) -> Result<Option<HostFd>> {
        let mut passed = None;
        while !bytes.is_empty() {
            let (len @ 1.., fd) = Socket(&self.0).receive_own(bytes, 0)? else { return Err(EPIPE) };
            (bytes, passed) = (&mut bytes[len..], passed.or(fd));
        }
        Ok(passed)
    }
}
