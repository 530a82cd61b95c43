//! Netlink route sockets.
//!
//! Programs use their pid as a port id, and every instance has a pid 1. So a guest's port ids are
//! moved to a range of the host's that depends on the instance, and moved back in what it reads.

use sedge_pal::socket::{Address, Socket};
use zerocopy::{FromBytes, IntoBytes};

use super::address::{Groups, NetlinkAddress};
use super::message::MessageFlags;
use super::{cookies, netlink};
use crate::base::abi::Buffers;
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::objects::host::timeouts::{Direction, timeout};
use crate::process::Task;
use crate::vfs::File;

abi_struct! { Header { len: u32, kind: u16, flags: u16, sequence: u32, port: u32 } }

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NetlinkSocket;

#[inline]
pub(crate) fn is_netlink(file: &File) -> bool {
    !file.is_plain() && file.downcast::<NetlinkSocket>().is_some()
}

/// The host's port id for the guest's, and the guest's for the host's. The kernel's is 0 for both.
fn other_side(task: &Task, port: u32) -> u32 {
    let key = digest(&task.config().instance_id) as u32 >> 2 | 1 << 30;
    if port == 0 || port == key { port } else { port ^ key }
}

/// Translates an address, in either direction.
pub(super) fn translate(task: &Task, address: Address) -> Address {
    let moved = |name: NetlinkAddress| NetlinkAddress { port: other_side(task, name.port), ..name };
    NetlinkAddress::of(&address)
        .and_then(|name| Address::new(&[moved(name).as_bytes()]).ok())
        .unwrap_or(address)
}

fn is_bound(socket: Socket<'_>) -> Result<bool> {
    Ok(NetlinkAddress::of(&socket.name()?).is_some_and(|name| name.port != 0))
}

pub(super) fn bind(task: &Task, socket: Socket<'_>, address: Address) -> Result<()> {
    match NetlinkAddress::of(&address) {
        Some(name) if name.port == 0 && !is_bound(socket)? => {
            bind_automatically(task, socket, name.groups)
        }
        _ => socket.bind(&translate(task, address)),
    }
}

/// As on Linux, a process's first socket gets its pid, and further ones get negative numbers.
fn bind_automatically(task: &Task, socket: Socket<'_>, groups: Groups) -> Result<()> {
    let attempt = |port: i32| {
        let port = other_side(task, port as u32);
        let name = NetlinkAddress { family: libc::AF_NETLINK as u16, _padding: 0, port, groups };
        socket.bind(&Address::new(&[name.as_bytes()])?)
    };
    let ports = [task.pid()].into_iter().chain((i32::MIN..-4096).rev());
    ports.map(attempt).find(|result| *result != Err(EADDRINUSE)).unwrap_or(Err(EADDRINUSE))
}

/// Gives a netlink socket its port id before the host would.
#[inline]
pub(super) fn before_sending(task: &Task, file: &File) -> Result<()> {
    let socket = Socket(&file.host);
    if !netlink::is_netlink(file) || is_bound(socket)? {
        return Ok(());
    }
    match bind_automatically(task, socket, Groups::empty()) {
        // Another thread was first.
        Err(EINVAL) => Ok(()),
        result => result,
    }
}

/// Translates the port ids in the `len` bytes of messages that the guest has just received.
pub(super) fn after_receiving(task: &Task, data: Buffers, len: usize) -> Result<()> {
    let mut bytes = data.gather(len)?;
    let mut offset = 0;
    while let Some((header, _)) =
        bytes.get(offset..).and_then(|rest| Header::read_from_prefix(rest).ok())
    {
        let moved = Header { port: other_side(task, header.port), ..header };
        bytes[offset..][..size_of::<Header>()].copy_from_slice(moved.as_bytes());
        offset += (header.len as usize).max(size_of::<Header>()).next_multiple_of(4);
    }
    data.scatter(&bytes).map(drop)
}

/// A socket without a port gets nothing from the host, but may get the cookies of `mq_notify`.
pub(super) fn receive_cookie(
    task: &Task,
    file: &File,
    data: Buffers,
    flags: MessageFlags,
) -> Result<Option<usize>> {
    let is_portless = || is_bound(Socket(&file.host)) == Ok(false);
    if !is_portless() {
        return Ok(None);
    }
    let blocks = !flags.contains(MessageFlags::MSG_DONTWAIT)
        && file.host.status_flags()? & libc::O_NONBLOCK as u32 == 0
        && timeout(&file.host, Direction::Receive)? == Deadline::Never;
    let Some(cookie) = cookies::take(task, &file.host, || blocks && is_portless())? else {
        return Ok(None);
    };
    data.scatter(&cookie).map(Some)
}
