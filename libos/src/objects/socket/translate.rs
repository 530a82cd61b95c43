//! Socket addresses as they cross between guest and host.

use sedge_pal::socket::Address;

use super::address::{Destination, Family, split};
use super::{gateway, netlink, unix};
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::File;

/// Translates an address that `file` is to connect or send to.
#[inline]
pub(super) fn destination(task: &Task, file: &File, address: Address) -> Result<Destination> {
    match split(&address) {
        (Family::AF_UNIX, body) if Family::of_socket(file)? == Family::AF_UNIX => {
            unix::destination(task, file, body)
        }
        _ if netlink::is_netlink(file) => {
            Ok(Destination { address: netlink::translate(task, address), file: None })
        }
        _ => Ok(Destination { address, file: None }),
    }
}

/// [`destination`] for a send. A stream refuses any name, and a sequence of packets ignores it,
/// whatever it leads to.
#[inline]
pub(super) fn recipient(task: &Task, file: &File, address: Address) -> Result<Destination> {
    destination(task, file, address).or_else(|error| {
        match pal::socket::Socket(&file.host).option(libc::SO_TYPE) {
            Ok(libc::SOCK_STREAM | libc::SOCK_SEQPACKET) => {
                Ok(Destination { address: Family::AF_UNIX.address(b"")?, file: None })
            }
            _ => Err(error),
        }
    })
}

/// Translates an address that the host has reported. For an Internet socket it is a peer's.
#[inline]
pub(super) fn for_guest(task: &Task, file: &File, address: Address) -> Result<Address> {
    match split(&address) {
        (Family::AF_UNIX, body) => Family::AF_UNIX.address(&unix::guest_name(task, body)),
        _ if netlink::is_netlink(file) => netlink::for_guest(task, file, address),
        _ => Ok(gateway::peer_name(task, pal::socket::Socket(&file.host), address)),
    }
}

/// Like [`for_guest`], for the sender of a message. One without a name has no address at all.
#[inline]
pub(super) fn of_sender(task: &Task, file: &File, address: Address) -> Result<Address> {
    let address = for_guest(task, file, address)?;
    Ok(if matches!(split(&address), (Family::AF_UNIX, [])) { Address::EMPTY } else { address })
}
