//! The way out of a private network, and into it. `docs/network.md` is the guide.
//!
//! The wall refuses a guest every TCP `bind`, `listen` and `connect`, and a thread of the supervisor makes those
//! that the manifest allows. For an exit or a published port it gives the guest a socket of the host's
//! network, so no byte is copied. A request is hostile, and can hold up nothing but this thread.

mod dns;
mod exits;
mod filters;
mod inside;
mod loopback;
mod ports;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use dns::NameServer;
use exits::Exits;
pub use exits::{Refusals, is_public};
use inside::Inside;
pub use inside::prepare;
use ports::Ports;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, sockopt};
use rustix::thread::{CapabilitySet, CapabilitySets};
use sedge_manifest::Manifest;
use sedge_pal::broker::{LONGEST_REQUEST, Message, NetworkRequest, Request};

use crate::error::failed_to;
use crate::{host, rights};

pub struct Gateway {
    /// From the broker.
    channel: OwnedFd,
    inside: Inside,
    names: NameServer,
    exits: Arc<Exits>,
    ports: Ports,
}

impl Gateway {
    /// `parts` are those of [`prepare`]. The published ports are taken from now on.
    pub fn new(
        manifest: &Manifest,
        parts: Vec<OwnedFd>,
        has_namespace: bool,
        refusals: Arc<Refusals>,
    ) -> crate::Result<Self> {
        let (channel, inside, resolver) = Inside::assemble(parts, has_namespace)
            .map_err(failed_to("set up the private network"))?;
        let exits = Arc::new(Exits::new(manifest.sedge.allow.clone(), refusals));
        let names = NameServer::new(resolver, exits.clone(), manifest.sedge.hostname.clone());
        Ok(Self { channel, inside, names, exits, ports: Ports::hold(&manifest.sedge.publish)? })
    }

    /// Serves in a thread, until no guest is left.
    pub fn start(mut self) -> io::Result<()> {
        let serve = move || {
            // Root's other capabilities would count in the calls that are made for a guest.
            let held = rustix::thread::capabilities(None)
                .map_or(CapabilitySet::empty(), |it| it.effective);
            let kept = held & CapabilitySet::NET_BIND_SERVICE;
            let sets = CapabilitySets {
                effective: kept,
                permitted: kept,
                inheritable: CapabilitySet::empty(),
            };
            let mut buffer = vec![0; LONGEST_REQUEST];
            let mut goes_on = rustix::thread::set_capabilities(None, sets).is_ok();
            while goes_on {
                let sources = [Some(self.channel.as_fd()), Some(self.names.as_fd())];
                let [has_request, has_query] = host::await_any(sources, None);
                if has_query {
                    self.names.serve();
                }
                goes_on = !has_request || self.serve(&mut buffer);
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }

    /// Answers as the broker does. Returns whether that is still there.
    fn serve(&mut self, buffer: &mut [u8]) -> bool {
        let Ok((bytes @ [_, ..], mut fds)) =
            rights::receive(&self.channel, buffer, RecvFlags::empty())
        else {
            return false;
        };
        let result = match (postcard::from_bytes(bytes), fds.get(1)) {
            (Ok(Message { request: Request::Network(request), .. }), socket) => {
                self.answer(request, socket.map(AsFd::as_fd))
            }
            _ => Err(Errno::INVAL),
        };
        fds.truncate(1);
        let register = result.as_ref().err().map_or(0, |error| -i64::from(error.raw_os_error()));
        let given: Vec<_> = result.iter().flatten().map(AsFd::as_fd).collect();
        for reply in &fds {
            let _ = rights::send(reply, &register.to_ne_bytes(), &given, SendFlags::DONTWAIT);
        }
        // The guest goes on once the reply's socket is closed, and then holds the only copy.
        drop(result);
        true
    }

    fn answer(
        &mut self,
        request: NetworkRequest<'_>,
        socket: Option<BorrowedFd<'_>>,
    ) -> Result<Option<OwnedFd>> {
        let Some(socket) = socket else {
            return match (request, &self.inside) {
                (NetworkRequest::Socket { kind, protocol }, Inside::Mapped(loopback)) => {
                    loopback.socket(kind, protocol).map(Some)
                }
                _ => Err(Errno::INVAL),
            };
        };
        // A Unix socket's address could be any of the host's.
        let families = [AddressFamily::INET, AddressFamily::INET6, AddressFamily::NETLINK];
        if !families.contains(&sockopt::socket_domain(socket)?) {
            return Err(Errno::ACCESS);
        }
        let is_inside = self.inside.holds(socket);
        match (request, &mut self.inside) {
            (NetworkRequest::Connect { address, .. }, _) if socket::is_unspecified(address) => {
                socket::connect_to_bytes(socket, address).map(|()| None)
            }
            (NetworkRequest::Connect { address, waits }, _) if is_inside => {
                self.connect(socket, address, waits)
            }
            (NetworkRequest::Connect { address, waits }, _) if socket::is_tcp(socket) => {
                let to = self.way_to(socket, socket::internet(socket, address)?)?;
                socket::finish(socket, waits, || rustix::net::connect(socket, &to)).map(|()| None)
            }
            (NetworkRequest::Bind(address), inside) if is_inside => {
                inside.bind(socket, address).map(|()| None)
            }
            (NetworkRequest::Listen { port, backlog }, inside) if is_inside => {
                match self.ports.replacement(socket, port)? {
                    None => inside.listen(socket, backlog).map(|()| None),
                    new => Ok(new),
                }
            }
            (NetworkRequest::Listen { backlog, .. }, _) if sockopt::socket_acceptconn(socket)? => {
                rustix::net::listen(socket, backlog).map(|()| None)
            }
            (NetworkRequest::Listen { port, backlog }, _) => {
                self.ports.listen(socket, port, backlog).map(|()| None)
            }
            (NetworkRequest::Send { address, data }, Inside::Mapped(loopback)) if is_inside => {
                loopback.send(socket, address, data).map(|()| None)
            }
            _ => Err(Errno::ACCESS),
        }
    }

    /// For a socket of the private network. A server of the guest's goes before one of the host's.
    fn connect(
        &mut self,
        socket: BorrowedFd<'_>,
        address: &[u8],
        waits: bool,
    ) -> Result<Option<OwnedFd>> {
        /// The loopback answers at once, unless the host has put its work off.
        const PATIENCE: Duration = Duration::from_millis(50);
        let result = self.inside.connect(socket, address);
        let Some(to) = socket::internet(socket, address).ok().filter(|_| socket::is_tcp(socket))
        else {
            return result.map(|()| None);
        };
        let is_local = socket::is_local(to);
        let leads_out =
            || self.ports.host_end(to.port()).is_some() || self.exits.allows(socket::plain(to));
        let goes_out = match result {
            Err(Errno::NETUNREACH | Errno::ADDRNOTAVAIL) => !is_local,
            Err(Errno::CONNREFUSED) => is_local && leads_out(),
            Err(Errno::INPROGRESS) => {
                is_local && leads_out() && socket::has_failed(socket, PATIENCE)
            }
            _ => false,
        };
        if goes_out {
            self.way_to(socket, to)?;
            return socket::new_tcp(socket).map(Some);
        }
        let mut first = Some(result);
        socket::finish(socket, waits, || {
            first.take().unwrap_or_else(|| self.inside.connect(socket, address))
        })
        .map(|()| None)
    }

    /// Where in the host's network the guest's `to` is, if `socket` may go there.
    fn way_to(&self, socket: BorrowedFd<'_>, to: SocketAddr) -> Result<SocketAddr> {
        match self.ports.host_end(to.port()).filter(|_| socket::is_local(to)) {
            Some(published) => socket::for_family(socket, published).ok_or(Errno::CONNREFUSED),
            None if self.exits.admit(socket::plain(to)) => Ok(to),
            None => Err(Errno::NETUNREACH),
        }
    }
}
