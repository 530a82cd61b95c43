//! Makes for the guest the host calls that the wall cannot hold to the instance by itself.
//!
//! It runs in the reaper, outside the wall and without capabilities. A request is hostile: all that
//! is checked and then used is an fd or a number, and no call here waits for what a guest may hold back.

mod files;
mod processes;
mod sockets;
mod terminals;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use files::Files;
use rustix::net::{RecvFlags, SendFlags};
use sedge_libos::Registry;
use sedge_pal::broker::{Duties, LONGEST_REQUEST, Message, Request};
use sedge_pal::errno::{EINVAL, EIO, EPERM};
use sedge_pal::{Errno, HostFd, Result};

use super::Policy;
use crate::host::borrow;
use crate::rights;

pub struct Broker {
    socket: OwnedFd,
    duties: Duties,
    files: Files,
    abstract_prefix: Vec<u8>,
    /// The launcher's `/proc`.
    proc: Option<OwnedFd>,
    gateway: Option<OwnedFd>,
    buffer: Vec<u8>,
}

fn errno(error: impl Into<io::Error>) -> Errno {
    let number = error.into().raw_os_error().unwrap_or(libc::EIO);
    Errno::check(i64::from(-number) as u64).err().unwrap_or(EIO)
}

/// The socket that came with a request.
struct Reply(HostFd);

impl Reply {
    fn send(&self, result: Result<Option<HostFd>>) {
        let register = result.as_ref().err().map_or(0, |error| error.to_register()).to_ne_bytes();
        let fds: Vec<_> = result.iter().flatten().map(borrow).collect();
        let _ = rights::send(borrow(&self.0), &register, &fds, SendFlags::DONTWAIT);
    }
}

impl Broker {
    pub(super) fn new(
        socket: OwnedFd,
        duties: Duties,
        policy: Policy,
        proc: Option<OwnedFd>,
        gateway: Option<OwnedFd>,
    ) -> Self {
        let files =
            Files::new(policy.paths, policy.pins, policy.inherited, policy.container.is_some());
        Self {
            socket,
            duties,
            files,
            abstract_prefix: policy.abstract_prefix,
            proc,
            gateway,
            buffer: Vec::new(),
        }
    }

    /// All that must stay open for it.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [&self.socket].into_iter().chain(&self.proc).chain(&self.gateway).map(AsFd::as_fd)
    }

    /// Answers one request, if one is waiting. Returns false once no guest can ask any more.
    pub fn serve(&mut self, registry: &'static Registry) -> bool {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.resize(LONGEST_REQUEST, 0);
        let (len, fds) = match rights::receive(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
            Ok((bytes, fds)) => (bytes.len(), fds),
            Err(error) => return error == rustix::io::Errno::AGAIN,
        };
        let mut fds = fds.into_iter().map(crate::host::pal_fd);
        if let Some(reply) = fds.next().map(Reply) {
            let (fds, broker): (Vec<_>, _) = (fds.collect(), std::process::id());
            match postcard::from_bytes(&buffer[..len]) {
                // The gateway replies. A guest that holds it up only stalls itself.
                Ok(Message { request: Request::Network(_), .. })
                    if let Some(gateway) = &self.gateway =>
                {
                    let fds: Vec<_> =
                        [&reply.0].into_iter().chain(fds.first()).map(borrow).collect();
                    let _ = rights::send(gateway, &buffer[..len], &fds, SendFlags::empty());
                }
                Ok(message) => self.answer(&message, &fds, &reply, registry),
                Err(_) => reply.send(Err(EINVAL)),
            }
            // The guest goes on once `reply` is closed, and by then holds the only copy of each file.
            drop(fds);
            drop(reply);
            if std::process::id() != broker {
                sedge_pal::process::exit(0);
            }
        }
        self.buffer = buffer;
        len > 0
    }

    fn answer(
        &mut self,
        &Message { sender, request }: &Message<'_>,
        fds: &[HostFd],
        reply: &Reply,
        registry: &'static Registry,
    ) {
        use Duties as D;
        let has = |duties| self.duties.intersects(duties);
        let result = match (request, fds) {
            (Request::File(change), [file]) if has(D::METADATA | D::ENTRIES) => {
                self.files.change(file, change).map(|()| None)
            }
            (Request::Open { flags, mode }, [file]) if has(D::ENTRIES | D::TERMINALS) => {
                self.files.open(sender, file, flags, mode).map(Some)
            }
            (Request::Entry(name, change), [directory, other @ ..])
                if has(D::ENTRIES | D::TERMINALS) =>
            {
                self.files.change_entry(sender, (directory, name), change, other.first())
            }
            (Request::Process(target, change), _) if has(D::SCHEDULING | D::SIGNALS) => {
                processes::change(target, change, fds.first()).map(|()| None)
            }
            (Request::Connect(name), [socket, file @ ..]) if has(D::CONNECT) => {
                let address =
                    sockets::address(name, file.first(), &self.abstract_prefix, &self.files);
                match address.and_then(|to| {
                    sockets::as_deputy(sender, reply, registry, || sockets::connect(socket, &to))
                }) {
                    Ok(()) => return,
                    Err(error) => Err(error),
                }
            }
            (Request::Listen(backlog), [socket]) if has(D::GATEWAY) => {
                match sockets::as_deputy(sender, reply, registry, || {
                    sockets::listen(socket, backlog)
                }) {
                    Ok(()) => return,
                    Err(error) => Err(error),
                }
            }
            (Request::Socket { kind, protocol, is_pair }, []) if has(D::SOCKETS) => {
                sockets::make(kind, protocol, is_pair, reply).map(Some)
            }
            (Request::Setting(target, setting, value), []) if let Some(proc) = &self.proc => {
                processes::set(proc, target, setting, value).map(|()| None)
            }
            _ => Err(EPERM),
        };
        reply.send(result);
    }
}

impl AsFd for Broker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
