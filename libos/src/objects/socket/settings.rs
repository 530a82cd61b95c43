//! The options that a guest has set on a socket, so that another socket can stand in for it.

use libc::{AF_UNIX, SOL_SOCKET};
use sedge_pal::socket::Socket;
use zerocopy::IntoBytes;

use crate::base::prelude::*;

/// A level, a name and a value.
pub(super) type Setting = (i32, i32, Vec<u8>);

/// The options that are kept. The host refuses those that a kind of socket does not have.
#[rustfmt::skip]
const OPTIONS: [(i32, &[i32]); 5] = {
    use libc::*;
    const SO_RCVPRIORITY: i32 = 82;
    const SO_PASSRIGHTS: i32 = 83;
    const IP_RECVERR_RFC4884: i32 = 26;
    const IP_LOCAL_PORT_RANGE: i32 = 51;
    const IPV6_RECVERR_RFC4884: i32 = 31;
    const TCP_TX_DELAY: i32 = 37;
    const TCP_RTO_MAX_MS: i32 = 44;
    const TCP_RTO_MIN_US: i32 = 45;
    const TCP_DELACK_MAX_US: i32 = 46;
    [
        (SOL_SOCKET, &[
            SO_BINDTOIFINDEX, SO_BROADCAST, SO_DONTROUTE, SO_KEEPALIVE, SO_LINGER, SO_NO_CHECK,
            SO_OOBINLINE, SO_PASSCRED, SO_PASSPIDFD, SO_PASSRIGHTS, SO_PASSSEC, SO_PEEK_OFF,
            SO_PRIORITY, SO_RCVBUF, SO_RCVLOWAT, SO_RCVTIMEO, SO_REUSEADDR, SO_REUSEPORT,
            SO_RXQ_OVFL, SO_SNDBUF, SO_SNDTIMEO, SO_TIMESTAMP, SO_TIMESTAMPING, SO_TIMESTAMPNS,
            SO_ZEROCOPY, SO_BUSY_POLL, SO_MAX_PACING_RATE, SO_NOFCS, SO_RCVMARK, SO_RCVPRIORITY,
            SO_SELECT_ERR_QUEUE, SO_TXREHASH, SO_TXTIME, SO_WIFI_STATUS,
        ]),
        (IPPROTO_IP, &[
            IP_BIND_ADDRESS_NO_PORT, IP_FREEBIND, IP_MINTTL, IP_MTU_DISCOVER, IP_MULTICAST_ALL,
            IP_MULTICAST_IF, IP_MULTICAST_LOOP, IP_MULTICAST_TTL, IP_PKTINFO, IP_RECVERR,
            IP_RECVOPTS, IP_RECVORIGDSTADDR, IP_RECVTOS, IP_RECVTTL, IP_TOS, IP_TTL,
            IP_CHECKSUM, IP_LOCAL_PORT_RANGE, IP_OPTIONS, IP_PASSSEC, IP_RECVERR_RFC4884,
            IP_RECVFRAGSIZE, IP_RETOPTS, IP_UNICAST_IF,
        ]),
        (IPPROTO_IPV6, &[
            IPV6_DONTFRAG, IPV6_MINHOPCOUNT, IPV6_MTU_DISCOVER, IPV6_MULTICAST_HOPS,
            IPV6_MULTICAST_IF, IPV6_MULTICAST_LOOP, IPV6_RECVERR, IPV6_RECVHOPLIMIT,
            IPV6_RECVORIGDSTADDR, IPV6_RECVPKTINFO, IPV6_RECVTCLASS, IPV6_TCLASS,
            IPV6_UNICAST_HOPS, IPV6_V6ONLY, IPV6_2292DSTOPTS, IPV6_2292HOPLIMIT, IPV6_2292HOPOPTS,
            IPV6_2292PKTINFO, IPV6_2292RTHDR, IPV6_ADDR_PREFERENCES, IPV6_AUTOFLOWLABEL,
            IPV6_FLOWINFO, IPV6_FLOWINFO_SEND, IPV6_FREEBIND, IPV6_MULTICAST_ALL, IPV6_RECVDSTOPTS,
            IPV6_RECVERR_RFC4884, IPV6_RECVFRAGSIZE, IPV6_RECVHOPOPTS, IPV6_RECVPATHMTU,
            IPV6_RECVRTHDR, IPV6_UNICAST_IF,
        ]),
        (IPPROTO_TCP, &[
            TCP_CONGESTION, TCP_CORK, TCP_DEFER_ACCEPT, TCP_FASTOPEN, TCP_FASTOPEN_CONNECT, TCP_INQ,
            TCP_KEEPCNT, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_LINGER2, TCP_MAXSEG, TCP_NODELAY,
            TCP_NOTSENT_LOWAT, TCP_SYNCNT, TCP_USER_TIMEOUT, TCP_DELACK_MAX_US,
            TCP_FASTOPEN_NO_COOKIE, TCP_RTO_MAX_MS, TCP_RTO_MIN_US, TCP_SAVE_SYN,
            TCP_THIN_LINEAR_TIMEOUTS, TCP_TX_DELAY, TCP_WINDOW_CLAMP,
        ]),
        (IPPROTO_UDP, &[UDP_CORK, UDP_GRO, UDP_NO_CHECK6_RX, UDP_NO_CHECK6_TX, UDP_SEGMENT]),
    ]
};

fn option(socket: Socket<'_>, level: i32, name: i32) -> Option<Vec<u8>> {
    let mut value = [0; 40];
    socket.own_option(level, name, &mut value).ok().map(|len| value[..len].to_vec())
}

/// Whether the gateway has made it. Its filter, device and IP options are then the wall's.
pub(super) fn is_gateways(socket: Socket<'_>) -> bool {
    pal::broker::has(pal::broker::Duties::GATEWAY)
        && socket.option::<i32>(libc::SO_LOCK_FILTER) == Ok(1)
}

/// Those in which `socket` differs from a `fresh` one of its kind.
pub(super) fn changed(socket: Socket<'_>, fresh: Socket<'_>) -> Vec<Setting> {
    const WALLS: [(i32, i32); 2] =
        [(SOL_SOCKET, libc::SO_BINDTOIFINDEX), (libc::IPPROTO_IP, libc::IP_OPTIONS)];
    let is_walled = is_gateways(socket) || is_gateways(fresh);
    let [family, protocol] =
        [libc::SO_DOMAIN, libc::SO_PROTOCOL].map(|it| socket.option::<i32>(it));
    let levels = OPTIONS.iter().filter(|&&(level, _)| match level {
        SOL_SOCKET => true,
        libc::IPPROTO_IP => family != Ok(AF_UNIX),
        libc::IPPROTO_IPV6 => family == Ok(libc::AF_INET6),
        _ => protocol == Ok(level),
    });
    let all = levels.flat_map(|&(level, names)| names.iter().map(move |&name| (level, name)));
    let differing = |(level, name)| {
        let value = option(socket, level, name)?;
        (option(fresh, level, name).as_ref() != Some(&value)).then_some((level, name, value))
    };
    all.filter(|option| !is_walled || !WALLS.contains(option)).filter_map(differing).collect()
}

/// The options that the host changes in an attempt to connect, as they were before it.
pub(super) struct BeforeConnect([Option<Vec<u8>>; 2]);

impl BeforeConnect {
    const NAMES: [i32; 2] = [libc::TCP_MAXSEG, libc::TCP_WINDOW_CLAMP];

    pub fn of(socket: Socket<'_>) -> Self {
        Self(Self::NAMES.map(|name| option(socket, libc::IPPROTO_TCP, name)))
    }

    /// Like [`changed`], without what such an attempt has done.
    pub fn changed(self, socket: Socket<'_>, fresh: Socket<'_>) -> Vec<Setting> {
        let mut all = changed(socket, fresh);
        all.retain(|(level, name, _)| *level != libc::IPPROTO_TCP || !Self::NAMES.contains(name));
        for (name, value) in Self::NAMES.into_iter().zip(self.0) {
            let own =
                value.filter(|it| Some(it) != option(fresh, libc::IPPROTO_TCP, name).as_ref());
            all.extend(own.map(|value| (libc::IPPROTO_TCP, name, value)));
        }
        all
    }
}

pub(super) fn apply(settings: &[Setting], fd: &HostFd) -> Result<()> {
    for (level, name, value) in settings {
        // The host doubles the size of a buffer that it is given.
        let is_size = *level == SOL_SOCKET && matches!(*name, libc::SO_SNDBUF | libc::SO_RCVBUF);
        let half =
            value.first_chunk().filter(|_| is_size).map(|&size| i32::from_ne_bytes(size) / 2);
        Socket(fd).set_own_option(
            *level,
            *name,
            half.as_ref().map_or(value, |half| half.as_bytes()),
        )?;
    }
    Ok(())
}
