//! Streams between the LibOS of one process and another, or the launcher. No signal interrupts
//! them, and a broken one raises none.

use super::{Address, Socket, UNIX};
use crate::broker::{self, Duties};
use crate::errno::{EPIPE, Result};
use crate::fd::HostFd;
use crate::host::retry;

pub struct Channel(pub HostFd);

fn socket_at(directory: &HostFd, name: &str, flags: i32) -> Result<(HostFd, Address)> {
    let address = Address::of_entry(directory, name.as_bytes())?;
    Ok((super::new(UNIX, (libc::SOCK_STREAM | flags) as u32, 0)?, address))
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
        retry(|| unsafe { host!(SYS_connect, &socket, address.as_ptr(), address.len()) })?;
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
