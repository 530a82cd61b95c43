//! The ioctls of sockets, most of which ask about network interfaces.

use sedge_pal::socket::Socket;

use super::links::Link;
use crate::base::error::unsupported;
use crate::base::path::before_nul;
use crate::base::prelude::*;
use crate::objects::host::owner;
use crate::process::Task;
use crate::vfs::File;

constants! {
    SocketRequest: u32 {
        FIOSETOWN = 0x8901, SIOCSPGRP = 0x8902, FIOGETOWN = 0x8903, SIOCGPGRP = 0x8904,
        SIOCATMARK = 0x8905, SIOCGSTAMP = 0x8906, SIOCGSTAMPNS = 0x8907, SIOCOUTQNSD = 0x894b,
        SIOCGSTAMP_NEW = 0x8010_8906, SIOCGSTAMPNS_NEW = 0x8010_8907,
        SIOCGIFNAME, SIOCGIFCONF, SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFDSTADDR, SIOCGIFBRDADDR,
        SIOCGIFNETMASK, SIOCGIFMETRIC, SIOCGIFMTU, SIOCGIFHWADDR, SIOCGIFINDEX, SIOCGIFTXQLEN,
        SIOCGIFMAP, SIOCGARP, SIOCETHTOOL,
        SIOCADDRT, SIOCDELRT, SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFDSTADDR, SIOCSIFBRDADDR,
        SIOCSIFNETMASK, SIOCSIFMETRIC, SIOCSIFMTU, SIOCSIFNAME, SIOCSIFHWADDR, SIOCSIFTXQLEN,
        SIOCSIFMAP, SIOCADDMULTI, SIOCDELMULTI, SIOCDIFADDR, SIOCSARP, SIOCDARP,
    }
}

/// Answers a request that has a name in [`SocketRequest`].
pub(crate) fn ioctl(
    task: &Task,
    file: &File,
    request: SocketRequest,
    argument: GuestAddr,
) -> Result<u64> {
    use SocketRequest as R;
    match request {
        R::FIOSETOWN | R::SIOCSPGRP => {
            owner::set_signed(task, file, In::new(argument).read()?).map(|()| 0)
        }
        R::FIOGETOWN | R::SIOCGPGRP => {
            Out::new(argument).write(&owner::get_signed(task, file)?).map(|()| 0)
        }
        R::SIOCATMARK
        | R::SIOCOUTQNSD
        | R::SIOCGSTAMP
        | R::SIOCGSTAMPNS
        | R::SIOCGSTAMP_NEW
        | R::SIOCGSTAMPNS_NEW
        | R::SIOCGIFNAME
        | R::SIOCGIFCONF
        | R::SIOCGIFFLAGS
        | R::SIOCGIFADDR
        | R::SIOCGIFDSTADDR
        | R::SIOCGIFBRDADDR
        | R::SIOCGIFNETMASK
        | R::SIOCGIFMETRIC
        | R::SIOCGIFMTU
        | R::SIOCGIFHWADDR
        | R::SIOCGIFINDEX
        | R::SIOCGIFTXQLEN
        | R::SIOCGIFMAP
        | R::SIOCGARP => Socket(&file.host).query(request.0, argument),
        R::SIOCETHTOOL => ethtool(In::new(argument).read()?).map(|()| 0),
        // The others change the host's network, which takes a privilege.
        _ => In::<u8>::new(argument).read().and(Err(EPERM)),
    }
}

abi_struct! {
    /// Linux's `struct ifreq`, with `ifr_data`.
    InterfaceRequest { name: [u8; 16], data: GuestAddr, _rest: [u64; 2] }
}

/// Answers what needs no driver. The wall lets no request through to one.
fn ethtool(InterfaceRequest { name, data, .. }: InterfaceRequest) -> Result<()> {
    const ETHTOOL_GLINK: u32 = 0x0a;
    const ETHTOOL_GET_TS_INFO: u32 = 0x41;
    let command = In::<u32>::new(data).read()?;
    let link = Link::named(before_nul(&name[..libc::IFNAMSIZ - 1])).or(Err(ENODEV))?;
    match command {
        ETHTOOL_GLINK => Out::new(data).write(&[command, link.has(libc::IFF_LOWER_UP).into()]),
        ETHTOOL_GET_TS_INFO => {
            let sends =
                u32::from(link.has(libc::IFF_LOOPBACK)) * libc::SOF_TIMESTAMPING_TX_SOFTWARE;
            let stamps =
                libc::SOF_TIMESTAMPING_SOFTWARE | libc::SOF_TIMESTAMPING_RX_SOFTWARE | sends;
            // It has no clock of its own.
            Out::new(data).write(&[command, stamps, u32::MAX, 0, 0, 0, 0, 0, 0, 0, 0])
        }
        _ => Err(unsupported(format_args!("ethtool command {command:#x}"), EOPNOTSUPP)),
    }
}
