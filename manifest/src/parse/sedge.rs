//! The `sedge` table: the keys that Gramine does not have.

use std::collections::BTreeSet;
use std::time::Duration;

use super::reader::{Node, Table};
use crate::{Confinement, ForkMemory, Limits, Net, Orphans, Sedge, units};

/// Linux's `HOST_NAME_MAX`.
const MAX_HOSTNAME: usize = 64;

/// `has_image` says that the root is one, whose instance ends with its first process.
pub(super) fn read(sedge: &Table<'_>, has_image: bool) -> Sedge {
    let fork_memory = [("cow", ForkMemory::Cow), ("copy", ForkMemory::Copy)];
    let orphans = [("keep", Orphans::Keep), ("kill", Orphans::Kill)];
    let fds = sedge.array("inherit_fds");
    let fds: BTreeSet<_> = fds.iter().filter_map(|fd| fd.integer(0..=i32::MAX)).collect();
    Sedge {
        fork_memory: sedge.choice("fork_memory", &fork_memory).unwrap_or_default(),
        orphans: sedge.choice("orphans", &orphans).unwrap_or(orphans[usize::from(has_image)].1),
        net: sedge.get("net").and_then(|node| net(&node)).unwrap_or_default(),
        confinement: sedge.choice("confinement", &Confinement::NAMES).unwrap_or_default(),
        inherit_fds: fds.into_iter().filter(|&fd| fd > 2).collect(),
        allow_perf_events: sedge.flag("allow_perf_events").unwrap_or(false),
        as_pid_1: sedge.flag("as_pid_1").unwrap_or(false),
        share_random_state: sedge.flag("insecure__share_random_state").unwrap_or(false),
        hostname: sedge.get("hostname").and_then(|node| hostname(&node)),
        changes: sedge.get("changes").and_then(|node| node.host_path()),
        limits: limits(&sedge.table("limits")),
    }
}

fn net(node: &Node<'_>) -> Option<Net> {
    if node.is_string() {
        let host = node.choice(&[("host", true), ("none", false)])?;
        return Some(if host { Net::Host } else { Net::None });
    }
    if !node.is_table() {
        let fix = "write \"host\", \"none\", or { bind = [8080], connect = [443], udp = false }";
        return node.mismatch("a string or a table", fix);
    }
    let table = node.table();
    let ports = |name| table.array(name).iter().filter_map(|p| p.integer(0..=u16::MAX)).collect();
    let (bind, connect) = (ports("bind"), ports("connect"));
    Some(Net::Ports { bind, connect, udp: table.flag("udp").unwrap_or(false) })
}

fn hostname(node: &Node<'_>) -> Option<String> {
    let name = node.nonempty_string()?;
    if name.len() > MAX_HOSTNAME {
        return node.reject(format!("it is over {MAX_HOSTNAME} bytes long"), "shorten it");
    }
    Some(name.into())
}

fn limits(table: &Table<'_>) -> Limits {
    let size = |name| table.get(name)?.nonzero_size();
    let count = |name| table.get(name)?.integer(1..=i32::MAX as u32);
    Limits {
        memory: size("memory"),
        processes: count("processes"),
        open_files: count("open_files"),
        tmpfs_size: size("tmpfs_size"),
        wall_time: table.get("wall_time").and_then(|node| duration(&node)),
    }
}

fn duration(node: &Node<'_>) -> Option<Duration> {
    if node.value.as_i128().is_some() {
        return node.integer(1..=u32::MAX.into()).map(Duration::from_secs);
    }
    let duration = node.value.as_str().and_then(units::duration);
    duration.filter(|duration| !duration.is_zero()).or_else(|| {
        let fix = "write digits and one of ms, s, m, h or d, as in \"90s\"";
        node.reject("this is not a length of time above zero", fix)
    })
}
