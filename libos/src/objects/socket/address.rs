//! Socket addresses as arguments, and how the trace shows them.

use core::fmt::{self, Formatter};
use core::net::{Ipv4Addr, Ipv6Addr};

use sedge_pal::socket::{Address, Socket};
use zerocopy::FromBytes;
use zerocopy::network_endian::{U16, U32};

use crate::base::abi::{Arg, Call, Quoted, Show};
use crate::base::path::before_nul;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::File;
use crate::vfs::owners::overriding;

constants! {
    Family: i32 {
        AF_UNSPEC, AF_UNIX, AF_INET, AF_AX25, AF_IPX, AF_APPLETALK, AF_NETROM, AF_BRIDGE, AF_ATMPVC,
        AF_X25, AF_INET6, AF_ROSE, AF_NETBEUI, AF_SECURITY, AF_KEY, AF_NETLINK, AF_PACKET, AF_ASH,
        AF_ECONET, AF_ATMSVC, AF_RDS, AF_SNA, AF_IRDA, AF_PPPOX, AF_WANPIPE, AF_LLC, AF_IB, AF_MPLS,
        AF_CAN, AF_TIPC, AF_BLUETOOTH, AF_IUCV, AF_RXRPC, AF_ISDN, AF_PHONET, AF_IEEE802154, AF_CAIF,
        AF_ALG, AF_NFC, AF_VSOCK, AF_KCM = 41, AF_QIPCRTR = 42, AF_SMC = 43, AF_XDP, AF_MCTP = 45,
    }
}

impl Family {
    pub fn of_socket(file: &File) -> Result<Self> {
        Socket(&file.host).option(libc::SO_DOMAIN)
    }

    /// The address of this family that has `body`.
    pub fn address(self, body: &[u8]) -> Result<Address> {
        Address::new(&[&(self.0 as u16).to_ne_bytes(), body])
    }
}

/// An address's family, and the bytes that follow it.
#[inline]
pub(crate) fn split(address: &Address) -> (Family, &[u8]) {
    match u16::read_from_prefix(address.bytes()) {
        Ok((family, body)) => (Family(family.into()), body),
        Err(_) => (Family::AF_UNSPEC, &[]),
    }
}

/// The host's address for a peer.
pub(super) struct Destination {
    pub address: Address,
    /// The socket file, if the address leads to it through this fd.
    pub file: Option<Arc<File>>,
}

impl Destination {
    /// Runs `call`, which connects or sends there, past a mode that binds only the host's user.
    pub fn reach<T>(&self, task: &Task, call: impl FnMut() -> Result<T>) -> Result<T> {
        overriding(task, self.file.as_deref().map(|file| (file, &b""[..])).as_slice(), call)
    }
}

/// An address that the call reads. The next argument is its length.
#[derive(Clone, Copy)]
pub(super) struct InAddress(pub GuestAddr);

impl InAddress {
    /// Linux reports an fd that is no socket before it looks at the address.
    #[inline]
    pub fn read_for(self, file: &File, len: u32) -> Result<Address> {
        Address::from_guest(self.0, len).or_else(|error| Family::of_socket(file).and(Err(error)))
    }
}

impl Arg for InAddress {
    #[inline]
    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        show_at(f, self.0, call.neighbour(1))
    }
}

/// Room for an address. The next argument points at its size.
#[derive(Clone, Copy)]
pub(super) struct OutAddress(pub GuestAddr);

impl OutAddress {
    /// Writes as much as fits, and reports the whole length.
    #[inline]
    pub fn write(self, len: InOut<i32>, address: &Address) -> Result<()> {
        let (room, bytes) = (usize::try_from(len.read()?).map_err(|_| EINVAL)?, address.bytes());
        pal::guest::write(self.0, &bytes[..room.min(bytes.len())])?;
        len.write(&(bytes.len() as i32))
    }
}

impl Arg for OutAddress {
    const IS_OUTPUT: bool = true;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match call.success().and_then(|_| call.neighbour::<In<u32>>(1).read().ok()) {
            Some(len) => show_at(f, self.0, len),
            None => self.0.show(f),
        }
    }
}

pub(super) fn show_at(f: &mut Formatter<'_>, start: GuestAddr, len: u32) -> fmt::Result {
    match Address::from_guest(start, len) {
        Ok(address) if len >= 2 => address.show(f),
        _ => start.show(f),
    }
}

#[derive(FromBytes)]
#[repr(C)]
struct Ipv4Body {
    port: U16,
    host: [u8; 4],
}

#[derive(FromBytes)]
#[repr(C, packed)]
struct Ipv6Body {
    port: U16,
    flow: U32,
    host: [u8; 16],
    scope: u32,
}

impl Show for Address {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (family, body) = split(self);
        write!(f, "{{sa_family={family}")?;
        match family {
            Family::AF_UNIX if let [0, name @ ..] = body => {
                write!(f, ", sun_path=@{}", Quoted(name))?
            }
            Family::AF_UNIX if !body.is_empty() => {
                write!(f, ", sun_path={}", Quoted(before_nul(body)))?
            }
            Family::AF_INET
                if let Ok((Ipv4Body { port, host }, _)) = FromBytes::read_from_prefix(body) =>
            {
                write!(f, ", sin_addr={}, sin_port={port}", Ipv4Addr::from(host))?;
            }
            Family::AF_INET6
                if let Ok((Ipv6Body { port, flow, host, scope }, _)) =
                    FromBytes::read_from_prefix(body) =>
            {
                let host = Ipv6Addr::from(host);
                write!(
                    f,
                    ", sin6_addr={host}, sin6_port={port}, sin6_flowinfo={flow}, sin6_scope_id={scope}"
                )?;
            }
            Family::AF_NETLINK if let Some(name) = NetlinkAddress::of(self) => {
                write!(f, ", nl_pid={}, nl_groups={}", name.port, name.groups)?;
            }
            _ if body.is_empty() => {}
            _ => write!(f, ", sa_data={}", Quoted(body))?,
        }
        f.write_str("}")
    }
}

flags! {
    Groups: u32 {
        RTMGRP_LINK, RTMGRP_NOTIFY, RTMGRP_NEIGH, RTMGRP_TC, RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_MROUTE,
        RTMGRP_IPV4_ROUTE, RTMGRP_IPV4_RULE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_MROUTE,
        RTMGRP_IPV6_ROUTE, RTMGRP_IPV6_IFINFO, RTMGRP_IPV6_PREFIX,
    }
}

abi_struct! { NetlinkAddress { family: u16, _padding: u16, port: u32, groups: Groups } }

impl NetlinkAddress {
    pub fn of(address: &Address) -> Option<Self> {
        let (name, _) = Self::read_from_prefix(address.bytes()).ok()?;
        (i32::from(name.family) == libc::AF_NETLINK).then_some(name)
    }
}

constants! {
    SocketType: u32 { SOCK_STREAM, SOCK_DGRAM, SOCK_RAW, SOCK_RDM, SOCK_SEQPACKET, SOCK_DCCP, SOCK_PACKET = 10 }
}
