//! Sockets as files.

use sedge_pal::socket::Socket;

use super::address::Family;
use super::gateway::{self, RelayedSocket};
use super::interfaces::SocketRequest;
use super::message::MessageFlags;
use super::netlink::NetlinkSocket;
use super::{interfaces, receive, saving, send};
use crate::base::abi::Buffers;
use crate::base::prelude::*;
use crate::objects::host::{self, HostObject};
use crate::process::Task;
use crate::vfs::saver::Saving;
use crate::vfs::{Appearance, File, Transfer};

/// A Unix or an Internet socket.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SocketFile;

fn family(host: &Appearance<'_>) -> Option<Family> {
    (host.stat.file_type() == libc::S_IFSOCK)
        .then(|| Socket(host.host).option(libc::SO_DOMAIN).ok())?
}

fn ioctl(task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
    match SocketRequest(code).name() {
        Some(_) => interfaces::ioctl(task, file, SocketRequest(code), GuestAddr(argument)),
        None => host::ioctl::request(task, file, code, argument),
    }
}

impl HostObject for SocketFile {
    const NAME: &str = "socket";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        let is_plain = |&family: &Family| {
            family != Family::AF_NETLINK && !gateway::is_relayed(Socket(host.host))
        };
        family(host).filter(is_plain).map(|_| Self)
    }

    fn saving() -> Saving {
        Saving::by::<saving::Sockets>()
    }

    fn ioctl(&self, task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
        ioctl(task, file, code, argument)
    }
}

impl HostObject for RelayedSocket {
    const NAME: &str = "relayed socket";
    const IS_PLAIN: bool = false;

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (family(host).is_some() && gateway::is_relayed(Socket(host.host))).then_some(Self)
    }

    fn saving() -> Saving {
        Saving::by::<saving::Sockets>()
    }

    fn write(&self, _: &Task, file: &File, from: Buffers, how: Transfer) -> Result<usize> {
        how.check_stream().and_then(|_| gateway::send(&file.host, None, from))
    }

    fn ioctl(&self, task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
        ioctl(task, file, code, argument)
    }
}

fn message_flags(how: Transfer) -> Result<MessageFlags> {
    Ok(if how.check_stream()? { MessageFlags::empty() } else { MessageFlags::MSG_DONTWAIT })
}

impl HostObject for NetlinkSocket {
    const NAME: &str = "netlink socket";
    const IS_PLAIN: bool = false;

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        family(host).filter(|&family| family == Family::AF_NETLINK)?;
        Socket(host.host).option(libc::SO_PROTOCOL).ok().map(|protocol| Self { protocol })
    }

    fn read(&self, task: &Task, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        let flags = message_flags(how)?;
        if to.after(0)?.is_empty() {
            return Ok(0);
        }
        receive::receive(task, file, None, to, &mut [], flags).map(|received| received.len)
    }

    fn write(&self, task: &Task, file: &File, from: Buffers, how: Transfer) -> Result<usize> {
        send::send(task, file, None, from, &[], message_flags(how)?)
    }

    fn ioctl(&self, task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
        ioctl(task, file, code, argument)
    }
}

pub(super) fn new_socket(host: HostFd, family: Family, protocol: i32) -> File {
    if family == Family::AF_NETLINK {
        File::new(host, NetlinkSocket { protocol })
    } else if gateway::is_relayed(Socket(&host)) {
        File::new(host, RelayedSocket)
    } else {
        File::new(host, SocketFile)
    }
}
