//! `--systemd-cgroup`: a scope that systemd makes, and delegates. It is asked by its own `busctl`.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Pid;

use super::hierarchy::{self, Place};
use crate::host;

/// Whether the user's own manager is meant, and not the system's.
fn is_users() -> bool {
    !host::is_real_root()
}

fn call(method: &str, signature: &str, arguments: &[&str]) -> Result<()> {
    const MANAGER: [&str; 3] = [
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
    ];
    let mut command = Command::new("busctl");
    command.arg(if is_users() { "--user" } else { "--system" }).args(["--", "call"]);
    let output = command.args(MANAGER).args([method, signature]).args(arguments).output();
    let output = output.context("cannot run busctl")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Starts a scope with `process` in it, and gives its cgroups. It ends with its last process.
/// `path` is `SLICE:PREFIX:NAME`.
pub fn start_scope(path: &str, id: &str, process: Pid) -> Result<Vec<Place>> {
    let (slice, unit) = match Vec::from_iter(path.split(':'))[..] {
        [""] => ("", format!("sedge-oci-{id}.scope")),
        [slice, prefix, name] => (slice, format!("{prefix}-{name}.scope")),
        _ => bail!("linux.cgroupsPath: with --systemd-cgroup, {path:?} must be SLICE:PREFIX:NAME"),
    };
    let usual = if is_users() { "user.slice" } else { "system.slice" };
    let pid = process.to_string();
    let arguments = [
        &[&unit, "fail", "6"][..],
        &["Slice", "s", if slice.is_empty() { usual } else { slice }],
        &["PIDs", "au", "1", &pid],
        &["Delegate", "b", "true"],
        &["DefaultDependencies", "b", "false"],
        &["TasksMax", "t", "18446744073709551615"],
        &["CollectMode", "s", "inactive-or-failed"],
        &["0"],
    ];
    call("StartTransientUnit", "ssa(sv)a(sa(sv))", &arguments.concat())
        .with_context(|| format!("systemd does not start {unit:?}"))?;
    // The job has only been queued. systemd moves the process to its own hierarchy first or last.
    let is_scopes = |place: &Place| place.directory.ends_with(&unit);
    let has_arrived = |places: &[Place]| {
        let is_needed = |place: &&Place| place.controllers.is_empty() || place.has("pids");
        places.iter().filter(is_needed).all(is_scopes)
    };
    let arrived = || hierarchy::places_of(&pid).ok().filter(|places| has_arrived(places));
    let places = host::await_some(Duration::from_secs(30), arrived);
    let places = places.with_context(|| format!("systemd has not started {unit:?} in time"))?;
    // It leaves some of the controllers of version 1 alone.
    let path = places
        .iter()
        .find(|it| is_scopes(it))
        .and_then(|it| it.directory.strip_prefix(&it.mount).ok());
    let path = path.context("the host has no cgroups")?.to_owned();
    Ok(places.into_iter().map(|it| Place { directory: it.mount.join(&path), ..it }).collect())
}
