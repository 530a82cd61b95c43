//! The network interfaces. As in a container, each seems to be a virtual device.

use alloc::string::ToString;

use sedge_pal::system::procfs::Names;

use crate::base::prelude::*;
use crate::fs::kernfs::Item;
use crate::objects::socket::links::Link;

const FILES: Names = Names(
    "addr_len address broadcast carrier carrier_changes carrier_down_count carrier_up_count dormant \
     duplex flags ifalias ifindex iflink link_mode mtu netdev_group operstate proto_down speed \
     statistics subsystem testing tx_queue_len type uevent",
);
/// In the order of Linux's `struct rtnl_link_stats64`.
const STATISTICS: Names = Names(
    "rx_packets tx_packets rx_bytes tx_bytes rx_errors tx_errors rx_dropped tx_dropped multicast \
     collisions rx_length_errors rx_over_errors rx_crc_errors rx_frame_errors rx_fifo_errors \
     rx_missed_errors tx_aborted_errors tx_carrier_errors tx_fifo_errors tx_heartbeat_errors \
     tx_window_errors rx_compressed tx_compressed rx_nohandler",
);
const STATES: Names = Names("unknown notpresent down lowerlayerdown testing dormant up");

/// `/sys/class/net`.
pub(super) fn class<'a>(names: &[&str]) -> Result<Item<'a>> {
    match *names {
        [] => Ok(Item::directory(Link::names)),
        [name] => Link::named(name.as_bytes())
            .map(|_| Item::link_to(format!("../../devices/virtual/net/{name}"))),
        _ => Err(ENOENT),
    }
}

/// `/sys/devices/virtual/net`.
pub(super) fn device<'a>(names: &[&'a str]) -> Result<Item<'a>> {
    let [name, ref rest @ ..] = *names else { return Ok(Item::directory(Link::names)) };
    let link = Link::named(name.as_bytes())?;
    let file =
        |text: Result<String>| Item { size: 4096, ..Item::text(|| text.map(|it| it + "\n")) };
    Ok(match *rest {
        [] => Item::directory_of(FILES.0),
        ["subsystem"] => Item::link_to("../../../../class/net"),
        ["statistics"] => Item::directory_of(STATISTICS.0),
        ["statistics", counter] => {
            let index = STATISTICS.iter().position(|known| known == counter).ok_or(ENOENT)?;
            let value = link.bytes(libc::IFLA_STATS64).as_chunks().0.get(index).copied();
            file(Ok(value.map_or(0, u64::from_ne_bytes).to_string()))
        }
        ["ifalias"] if link.text(libc::IFLA_IFALIAS).is_empty() => {
            Item { size: 4096, ..Item::text(|| Ok("")) }
        }
        [attribute] if FILES.contains(attribute) => file(show(&link, name, attribute)),
        _ => return Err(ENOENT),
    })
}

fn show(link: &Link, name: &str, attribute: &str) -> Result<String> {
    const DERIVED: i32 = libc::IFF_RUNNING | libc::IFF_LOWER_UP | libc::IFF_DORMANT;
    let number = |kind| link.number(kind).unwrap_or(0);
    let address = |kind| {
        link.bytes(kind).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
    };
    let state = STATES.iter().nth(number(libc::IFLA_OPERSTATE) as usize).unwrap_or("unknown");
    let value = match attribute {
        "address" => return Ok(address(libc::IFLA_ADDRESS)),
        "broadcast" => return Ok(address(libc::IFLA_BROADCAST)),
        "flags" => return Ok(format!("{:#x}", link.info.flags & !DERIVED as u32)),
        "ifalias" => return Ok(String::from_utf8_lossy(link.text(libc::IFLA_IFALIAS)).into()),
        "operstate" => return Ok(state.into()),
        "uevent" => return Ok(format!("INTERFACE={name}\nIFINDEX={}", link.info.index)),
        "addr_len" => link.bytes(libc::IFLA_ADDRESS).len() as u32,
        "carrier" if link.has(libc::IFF_UP) => number(libc::IFLA_CARRIER),
        "carrier_changes" => number(libc::IFLA_CARRIER_CHANGES),
        "carrier_down_count" => number(libc::IFLA_CARRIER_DOWN_COUNT),
        "carrier_up_count" => number(libc::IFLA_CARRIER_UP_COUNT),
        "dormant" if link.has(libc::IFF_UP) => link.has(libc::IFF_DORMANT).into(),
        "ifindex" => link.info.index,
        "iflink" => link.number(libc::IFLA_LINK).unwrap_or(link.info.index),
        "link_mode" => number(libc::IFLA_LINKMODE),
        "mtu" => number(libc::IFLA_MTU),
        "netdev_group" => number(libc::IFLA_GROUP),
        "proto_down" => number(libc::IFLA_PROTO_DOWN),
        "testing" if link.has(libc::IFF_UP) => (state == "testing").into(),
        "tx_queue_len" => number(libc::IFLA_TXQLEN),
        "type" => link.info.kind.into(),
        // Only a driver knows the speed, and one that is down has no carrier to tell of.
        _ => return Err(EINVAL),
    };
    Ok(value.to_string())
}
