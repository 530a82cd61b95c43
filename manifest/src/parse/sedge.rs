//! The `sedge` table: the keys that Gramine does not have.

use std::collections::BTreeSet;
use std::time::Duration;

use super::reader::{Node, Table};
use crate::{BadValue, Confinement, ForkMemory, Limits, Net, Orphans, Published, Sedge, values};

/// Linux's `HOST_NAME_MAX`.
const MAX_HOSTNAME: usize = 64;

/// `has_image` says that the root is one, whose instance ends with its first process.
pub(super) fn read(sedge: &Table<'_>, has_image: bool) -> Sedge {
    let fork_memory = [("cow", ForkMemory::Cow), ("copy", ForkMemory::Copy)];
    let orphans = [("keep", Orphans::Keep), ("kill", Orphans::Kill)];
    let fds = sedge.array("inherit_fds");
    let fds: BTreeSet<_> = fds.iter().filter_map(|fd| fd.integer(0..=i32::MAX)).collect();
    let allow = sedge.array("allow");
    let allow: Vec<_> = allow.iter().filter_map(|it| accept(it, it.string()?.parse())).collect();
    let publish = published(&sedge.array("publish"));
    let class = |node: &Node<'_>| Some(node.located(node.nonempty_string()?.into()));
    let has_gateway = !allow.is_empty() || !publish.is_empty();
    let net = sedge.get("net").and_then(|node| match net(&node)? {
        net if has_gateway && net != Net::None => node.reject(
            "sedge.allow and sedge.publish are for a private network, and this is the host's",
            "remove sedge.net",
        ),
        net => Some(net),
    });
    Sedge {
        fork_memory: sedge.choice("fork_memory", &fork_memory).unwrap_or_default(),
        orphans: sedge.choice("orphans", &orphans).unwrap_or(orphans[usize::from(has_image)].1),
        net: net.unwrap_or(if has_gateway { Net::None } else { Net::Host }),
        allow,
        publish,
        confinement: sedge.choice("confinement", &Confinement::NAMES).unwrap_or_default(),
        inherit_fds: fds.into_iter().filter(|&fd| fd > 2).collect(),
        devices: sedge.array("devices").iter().filter_map(class).collect(),
        allow_perf_events: sedge.flag("allow_perf_events").unwrap_or(false),
        as_pid_1: sedge.flag("as_pid_1").unwrap_or(false),
        share_random_state: sedge.flag("insecure__share_random_state").unwrap_or(false),
        hostname: sedge.get("hostname").and_then(|node| hostname(&node)),
        changes: sedge.get("changes").and_then(|node| node.host_path()),
        limits: limits(&sedge.table("limits")),
        name: sedge.get("name").and_then(|it| accept(&it, values::instance_name(it.string()?))),
        names_refusals: false,
        detach: sedge.flag("detach").unwrap_or(false),
        report: sedge.get("report").and_then(|node| node.host_path()),
    }
}

fn accept<T>(node: &Node<'_>, value: Result<T, BadValue>) -> Option<T> {
    value.map_or_else(|BadValue { problem, fix }| node.reject(problem, fix), Some)
}

fn published(nodes: &[Node<'_>]) -> Vec<Published> {
    nodes.iter().fold(Vec::new(), |mut all, node| {
        let one = node.string().and_then(|text| accept(node, text.parse::<Published>()));
        all.extend(one.filter(|one| accept(node, one.check_against(&all)).is_some()));
        all
    })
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
        millicpus: table.get("cpus").and_then(|node| cpus(&node)),
        overlay_size: size("overlay_size"),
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
    accept(node, values::length_of_time(node.value.as_str().unwrap_or_default()))
}

fn cpus(node: &Node<'_>) -> Option<u32> {
    let number = node.value.as_f64().map(|number| number.to_string());
    accept(node, values::cpus(number.as_deref().or(node.value.as_str()).unwrap_or_default()))
}
