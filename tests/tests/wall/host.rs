//! Which layers this host offers, and older hosts that it can stand in for.

use std::sync::OnceLock;

use sedge_tests::workload::{SedgeCopy, unprivileged};

/// As values of `--insecure-without`: this host, a container, one that shows part of its `/proc`, Linux
/// 6.1, a kernel without Landlock, a container on Linux 6.12, and Ubuntu 24.04.
pub const HOSTS: [&[&str]; 7] = [
    &[],
    &["namespaces"],
    &["pids"],
    &["landlock-3"],
    &["landlock"],
    &["namespaces", "landlock-7"],
    &["namespaces", "landlock-5"],
];

fn doctors_report() -> &'static str {
    static REPORT: OnceLock<String> = OnceLock::new();
    REPORT.get_or_init(|| {
        let sedge = SedgeCopy::new().unwrap();
        // A fork in another thread may still have the copy open for writing.
        let ask = |_| unprivileged(sedge.path()).arg("doctor").output().ok();
        String::from_utf8((0..10_000).find_map(ask).unwrap().stdout).unwrap()
    })
}

fn offered(row: &str) -> Option<&'static str> {
    let line = doctors_report().lines().find_map(|line| line.strip_prefix(row));
    line?.trim_start().strip_prefix("yes: ")
}

/// Whether a layer is up when those in `without` are left out. `landlock-N` means that version.
pub fn is_up(layer: &str, without: &[&str]) -> bool {
    let version = |name: &str| name.strip_prefix("landlock-").map(|n| n.parse::<u32>().unwrap());
    let has = |row, name| offered(row).is_some() && !without.contains(&name);
    match layer {
        "namespaces" => has("Namespaces", layer),
        "pids" => {
            is_up("namespaces", without)
                && !without.contains(&layer)
                && !doctors_report().contains("Pid namespace          no")
        }
        "seccomp" => has("seccomp", layer),
        _ => {
            let (needed, hosts) = (version(layer).unwrap_or(2), offered("Landlock"));
            has("Landlock", "landlock")
                && hosts
                    .is_some_and(|text| text["version ".len()..].parse::<u32>().unwrap() >= needed)
                && without.iter().filter_map(|name| version(name)).all(|unused| unused > needed)
        }
    }
}

/// Those of [`HOSTS`] that have a wall here.
pub fn walled() -> impl Iterator<Item = &'static [&'static str]> {
    HOSTS.into_iter().filter(|without| is_up("namespaces", without) || is_up("landlock", without))
}

/// Says so if this host lacks the layer.
pub fn can_judge(layer: &str, what: impl std::fmt::Display) -> bool {
    let is_there = is_up(layer, &[]);
    if !is_there {
        sedge_tests::not_judged(format_args!("{what}, since this host lacks {layer}"));
    }
    is_there
}
