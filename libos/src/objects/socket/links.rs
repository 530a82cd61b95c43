//! The interfaces of the guest's network. The host's `/sys` would show those of the host's.

use sedge_pal::socket::Socket;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::netlink_format::{Header, attribute, first, messages, push_attribute};
use crate::base::path::before_nul;
use crate::base::prelude::*;

abi_struct! {
    /// Linux's `struct ifinfomsg`.
    LinkInfo { family: u16, kind: u16, index: u32, flags: u32, change: u32 }
}

pub(crate) struct Link {
    pub info: LinkInfo,
    attributes: Vec<u8>,
}

/// Gives none where the guest may have no netlink socket, and so has no network.
fn ask(flags: i32, attributes: &[u8]) -> Result<Vec<Link>> {
    let (family, kind) = (libc::AF_NETLINK as u16, libc::SOCK_RAW as u32);
    let host = match pal::socket::new(family, kind, libc::NETLINK_ROUTE) {
        Err(EACCES | EAFNOSUPPORT) => return Ok(Vec::new()),
        host => host?,
    };
    let body = [LinkInfo::new_zeroed().as_bytes(), attributes].concat();
    Socket(&host).send_own(&Header::request(libc::RTM_GETLINK, flags).with(&body), None, 0)?;
    let (mut links, mut room) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        // The host has the next part ready by the time it returns.
        let len = match Socket(&host).receive_own(&mut room, libc::MSG_DONTWAIT) {
            Err(EAGAIN) => return Ok(links),
            received => received?.0,
        };
        let found = messages(&room[..len]).filter(|(header, _)| header.kind == libc::RTM_NEWLINK);
        let found = found.filter_map(|(_, body)| LinkInfo::read_from_prefix(body).ok());
        links.extend(found.map(|(info, attributes)| Link { info, attributes: attributes.into() }));
    }
}

impl Link {
    pub fn names() -> Result<Vec<String>> {
        let name = |link: &Self| String::from_utf8(link.text(libc::IFLA_IFNAME).into()).ok();
        Ok(ask(libc::NLM_F_DUMP, &[])?.iter().filter_map(name).collect())
    }

    pub fn named(name: &[u8]) -> Result<Self> {
        if name.len() >= libc::IFNAMSIZ {
            return Err(ENOENT);
        }
        let mut wanted = Vec::new();
        push_attribute(&mut wanted, libc::IFLA_IFNAME, &[name, b"\0"].concat());
        ask(0, &wanted)?.pop().filter(|link| link.text(libc::IFLA_IFNAME) == name).ok_or(ENOENT)
    }

    /// It is empty if the interface has none.
    pub fn bytes(&self, kind: u16) -> &[u8] {
        attribute(&self.attributes, kind).unwrap_or_default()
    }

    pub fn text(&self, kind: u16) -> &[u8] {
        before_nul(self.bytes(kind))
    }

    /// An attribute of one byte or four.
    pub fn number(&self, kind: u16) -> Option<u32> {
        first(self.bytes(kind)).or_else(|| first::<u8>(self.bytes(kind)).map(u32::from))
    }

    pub fn has(&self, flag: i32) -> bool {
        self.info.flags & flag as u32 != 0
    }
}
