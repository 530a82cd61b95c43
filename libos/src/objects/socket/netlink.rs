//! Netlink sockets. On the host, each that the LibOS answers is a route socket.
//!
//! Programs use their pid as a port id, and every instance has a pid 1. So a guest's port ids are
//! moved to a range of the host's that depends on the instance, and moved back in what it reads.

use sedge_pal::socket::{Address, Socket};
use zerocopy::{FromBytes, IntoBytes};

use super::address::{Groups, NetlinkAddress};
use super::answered::Client;
use super::message::MessageFlags;
use super::netlink_format::Header;
use super::{cookies, netlink};
use crate::base::abi::Buffers;
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::objects::host::timeouts::{Direction, timeout};
use crate::process::Task;
use crate::vfs::File;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NetlinkSocket {
    pub(super) protocol: i32,
}

/// The guest has no devices, and so no events of theirs. The groups for those stand in for route groups
/// in which nothing is ever sent: this many, from this bit on.
const SILENT_GROUPS: u32 = 5;
const FIRST_SILENT_GROUP: u32 = 12;

/// Whether it is the LibOS that answers this protocol.
pub(super) fn is_emulated(protocol: i32) -> bool {
    matches!(protocol, libc::NETLINK_SOCK_DIAG | libc::NETLINK_KOBJECT_UEVENT)
}

pub(super) fn protocol(file: &File) -> Option<i32> {
    file.downcast::<NetlinkSocket>().map(|socket| socket.protocol)
}

/// `Some` if it is the LibOS that answers on this netlink socket.
pub(super) fn client<'a>(task: &'a Task, file: &'a File) -> Result<Option<Client<'a>>> {
    let Some(protocol) = protocol(file).filter(|&it| is_emulated(it)) else {
        return Ok(None);
    };
    let socket = Socket(&file.host);
    let port = other_side(task, NetlinkAddress::of(&socket.name()?).map_or(0, |name| name.port));
    Ok(Some(Client { task, socket, protocol, port }))
}

/// The host's number for a group that the guest joins or leaves, on a socket that the LibOS answers.
pub(super) fn host_group(file: &File, group: u32) -> Result<u32> {
    match (protocol(file), group) {
        (Some(libc::NETLINK_KOBJECT_UEVENT), 1..=SILENT_GROUPS) => Ok(group + FIRST_SILENT_GROUP),
        (Some(libc::NETLINK_SOCK_DIAG), 1..) => Err(EPERM),
        _ => Err(EINVAL),
    }
}

/// Translates an address that the host has reported.
pub(super) fn for_guest(task: &Task, file: &File, address: Address) -> Result<Address> {
    match NetlinkAddress::of(&address) {
        Some(name) if protocol(file).is_none_or(is_emulated) => {
            let name =
                NetlinkAddress { groups: Groups(name.groups.0 >> FIRST_SILENT_GROUP), ..name };
            Ok(translate(task, Address::new(&[name.as_bytes()])?))
        }
        _ => Ok(translate(task, address)),
    }
}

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

pub(super) fn bind(task: &Task, file: &File, address: Address) -> Result<()> {
    let socket = Socket(&file.host);
    let Some(name) = NetlinkAddress::of(&address) else { return socket.bind(&address) };
    let groups = match (protocol(file), name.groups.0) {
        (protocol, groups) if groups == 0 || !protocol.is_some_and(is_emulated) => name.groups,
        (Some(libc::NETLINK_SOCK_DIAG), _) => return Err(EPERM),
        (_, groups) => Groups((groups % (1 << SILENT_GROUPS)) << FIRST_SILENT_GROUP),
    };
    if name.port == 0 && !is_bound(socket)? {
        return bind_automatically(task, socket, groups);
    }
    socket.bind(&translate(task, Address::new(&[NetlinkAddress { groups, ..name }.as_bytes()])?))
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
