//! `getsockopt` and `setsockopt`.

use core::fmt::{self, Formatter};

use sedge_pal::socket::{OptionName, Socket};
use sedge_pal::time::clock::Timeval;
use zerocopy::IntoBytes;

use super::address::Family;
use super::credentials::{self, Identity};
use super::option_names::{Level, SocketOption, option_name};
use super::{netlink, translate};
use crate::base::abi::{Arg, Call, Quoted, Show};
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::objects::pidfd::PidFd;
use crate::process::Task;
use crate::vfs::File;

syscalls! { Network:
    getsockopt(fd: Fd, level: Level, name: Name, value: Value<true>, len: InOut<i32>),
        partial("no options for eBPF, IPsec, the firewall or TCP_ZEROCOPY_RECEIVE");
    setsockopt(fd: Fd, level: Level, name: Name, value: Value<false>, len: i32),
        partial("no options for eBPF, IPsec, the firewall or multicast routing");
}

abi_struct! { Linger { l_onoff: i32, l_linger: i32 } }

/// An option of the level that comes before it.
#[derive(Clone, Copy)]
struct Name(i32);

impl Arg for Name {
    fn from_register(register: u64) -> Self {
        Self(register as i32)
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match option_name(call.neighbour(-1), self.0) {
            Some(name) => f.write_str(name),
            None => self.0.show(f),
        }
    }
}

/// A pointer to the value of the option that comes before it.
#[derive(Clone, Copy)]
struct Value<const IS_OUTPUT: bool>(GuestAddr);

impl<const IS_OUTPUT: bool> Arg for Value<IS_OUTPUT> {
    const IS_OUTPUT: bool = IS_OUTPUT;

    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let reported = || call.success().and_then(|_| call.neighbour::<In<u32>>(1).read().ok());
        let len = if IS_OUTPUT { reported() } else { Some(call.neighbour(1)) };
        let mut bytes = vec![0; len.unwrap_or(0).min(64) as usize];
        if len.is_none() || pal::guest::read(self.0, &mut bytes).is_err() {
            return self.0.show(f);
        }
        let is_socket_level = call.neighbour::<Level>(-2) == Level::SOL_SOCKET;
        match (is_socket_level.then(|| call.neighbour(-1)), bytes.len()) {
            (Some(SocketOption::SO_LINGER), 8) => In::<Linger>::new(self.0).show_in(call, f),
            (Some(SocketOption::SO_PEERCRED), 12) => In::<Identity>::new(self.0).show_in(call, f),
            (Some(SocketOption::SO_RCVTIMEO | SocketOption::SO_SNDTIMEO), 16) => {
                In::<Timeval>::new(self.0).show_in(call, f)
            }
            (_, 4) => In::<[i32; 1]>::new(self.0).show_in(call, f),
            _ => write!(f, "{}", Quoted(&bytes)),
        }
    }
}

/// Fails as Linux does for an option that it does not know.
fn admit(file: &File, level: Level, name: Name, is_read: bool) -> Result<OptionName> {
    if option_name(level, name.0).is_some() {
        return Ok(OptionName { level: level.0, name: name.0 });
    }
    let error = match (Family::of_socket(file)?, level) {
        (_, Level::SOL_SOCKET) => ENOPROTOOPT,
        (Family::AF_UNIX, _) => EOPNOTSUPP,
        (Family::AF_INET, Level::SOL_IP) => ENOPROTOOPT,
        (Family::AF_INET, _)
            if is_read && level != Socket(&file.host).option(libc::SO_PROTOCOL)? =>
        {
            EOPNOTSUPP
        }
        _ => ENOPROTOOPT,
    };
    Err(unsupported(format_args!("socket option {} of level {level}", name.0), error))
}

fn setsockopt(
    task: &Task,
    fd: Fd,
    level: Level,
    name: Name,
    value: Value<false>,
    len: i32,
) -> Result<()> {
    let file = task.file(fd)?;
    let (socket, option) = (Socket(&file.host), admit(&file, level, name, false)?);
    if level == Level::SOL_NETLINK
        && matches!(name.0, libc::NETLINK_ADD_MEMBERSHIP | libc::NETLINK_DROP_MEMBERSHIP)
        && netlink::client(task, &file)?.is_some()
    {
        let group = if len >= 4 { In::new(value.0).read()? } else { 0 };
        return socket.set_own_option(
            level.0,
            name.0,
            netlink::host_group(&file, group)?.as_bytes(),
        );
    }
    socket.set_option(option, value.0, len)
}

fn getsockopt(
    task: &Task,
    fd: Fd,
    level: Level,
    name: Name,
    value: Value<true>,
    len: InOut<i32>,
) -> Result<()> {
    let file = task.file(fd)?;
    let (socket, option) = (Socket(&file.host), admit(&file, level, name, true)?);
    let room = || usize::try_from(len.read()?).map_err(|_| EINVAL);
    let answer = |bytes: &[u8]| {
        let bytes = &bytes[..room()?.min(bytes.len())];
        pal::guest::write(value.0, bytes)?;
        len.write(&(bytes.len() as i32))
    };
    match (level, SocketOption(name.0)) {
        (Level::SOL_SOCKET, SocketOption::SO_PEERCRED) => {
            answer(credentials::peer(task, socket)?.as_bytes())
        }
        (Level::SOL_SOCKET, SocketOption::SO_PROTOCOL)
            if let Some(protocol) = netlink::protocol(&file) =>
        {
            answer(protocol.as_bytes())
        }
        // The gateway's are none of the guest's business, and sshd takes any for an attack.
        (Level::SOL_IP, SocketOption(libc::IP_OPTIONS)) if super::settings::is_gateways(socket) => {
            answer(&[])
        }
        (Level::SOL_SOCKET, SocketOption::SO_PEERNAME) => {
            let peer = translate::for_guest(task, &file, socket.peer_name()?)?;
            if room()? > peer.bytes().len() { Err(EINVAL) } else { answer(peer.bytes()) }
        }
        (Level::SOL_SOCKET, SocketOption::SO_PEERPIDFD) => {
            let pidfd = socket.peer_pidfd()?;
            let number = task.files().reserve()?;
            answer(number.fd.as_bytes())?;
            number.install(File::new(pidfd, PidFd), true);
            Ok(())
        }
        (Level::SOL_SOCKET, SocketOption::SO_PEERGROUPS)
            if let Some(groups) = credentials::peer_groups(task, socket)? =>
        {
            match groups.as_bytes() {
                bytes if bytes.len() > room()? => len.write(&(bytes.len() as i32)).and(Err(ERANGE)),
                bytes => answer(bytes),
            }
        }
        (Level::SOL_SOCKET, SocketOption::SO_PEERGROUPS) => {
            socket.copy_option(option, value.0, len.0)?;
            let mut groups =
                (0..room()? / size_of::<u32>()).map(|index| InOut::new(value.0).at(index));
            groups.try_for_each(|group| group.write(&task.config().guest_gid(group.read()?)))
        }
        _ => socket.copy_option(option, value.0, len.0),
    }
}
