//! `sedge doctor`: puts up a wall around nothing, and tells how that went.

use std::ffi::OsString;
use std::fmt::Write;

use rustix::process::WaitOptions;
use sedge_manifest::{Confinement, Net};

use super::gaps::{Layers, WITHOUT};
use super::openings::{self, Access, Opening};
use super::{Policy, Wall};
use crate::launch::failed_to;
use crate::output::{self, FAILURE, Outcome};

fn around_nothing() -> Outcome<Wall> {
    let mut openings = openings::of_kernel();
    openings.sort();
    let confinement = Confinement::BestEffort;
    Ok(Wall {
        policy: Policy { openings, net: Net::None, ..Policy::default() },
        confinement,
        warns: false,
        layers: Layers::wanted(confinement)?,
        inner_ids: None,
    })
}

/// A variable that spares `sedge run` the attempt at namespaces, if this host refuses them. The
/// attempt costs a process, which a debugger would follow in place of the guest.
pub fn known_refusal() -> Option<(&'static str, OsString)> {
    let mut wall = around_nothing().ok()?;
    let Some(child) = wall.fork().ok()? else { sedge_pal::process::exit(0) };
    let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
    let mut list = std::env::var_os(WITHOUT).unwrap_or_default();
    list.push(",namespaces");
    wall.layers.namespaces.is_err().then_some((WITHOUT, list))
}

/// Gives 0 if the wall is whole, 1 if it has gaps, and 125 if no guest can run.
pub fn doctor() -> Outcome<i32> {
    let mut wall = around_nothing()?;
    let Some(child) = wall.fork().map_err(failed_to("start a process"))? else {
        let status = examine(wall).unwrap_or_else(|failed| failed.report("sedge", FAILURE));
        sedge_pal::process::exit(status as u8)
    };
    let ended = rustix::process::waitpid(Some(child), WaitOptions::empty());
    Ok(ended.ok().flatten().and_then(|(_, status)| status.exit_status()).unwrap_or(FAILURE))
}

/// What the LibOS itself needs.
fn essentials() -> [(&'static str, bool); 2] {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: turns off what is off already.
    let can_dispatch = unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0u64, 0u64, 0u64, 0u64) };
    let has_bases = sedge_pal::system::auxiliary(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0;
    [("Syscall User Dispatch", can_dispatch == 0), ("FSGSBASE", has_bases)]
}

fn examine(mut wall: Wall) -> Outcome<i32> {
    let (mut text, essentials) = (String::new(), essentials());
    let mut row = |name: &str, state: Result<String, &str>| {
        let state = state.map_or_else(|why| format!("no: {why}"), |what| format!("yes: {what}"));
        let _ = writeln!(text, "{name:<23}{state}");
    };
    for (name, is_there) in essentials {
        row(name, is_there.then(|| "guests can run".into()).ok_or("no guest can run"));
    }
    wall.restrict(&[])?;
    let Layers { privileges, namespaces, landlock, seccomp, .. } = &wall.layers;
    let mut layer = |name, state: Result<&(), &String>, what: String| {
        row(name, state.map(|()| what).map_err(String::as_str));
    };
    layer("No privileges", privileges.as_ref(), "no capability, and no way to gain one".into());
    let owners = if wall.inner_ids.is_some() { "; other users' files seem root's" } else { "" };
    let what = format!("a tree of just the mounts, tmpfs sizes, a private loopback{owners}");
    layer("Namespaces", namespaces.as_ref(), what);
    let version = landlock.as_ref().unwrap_or(&0);
    layer("Landlock", landlock.as_ref().map(|_| &()), format!("version {version}"));
    let what = format!("{} host calls are allowed", sedge_pal::surface::CALLS.len());
    layer("seccomp", seccomp.as_ref(), what);

    // The gaps are those of a manifest that asks for everything.
    let asked = [("/a", Access::Write), ("/a/b", Access::Read), ("/c", Access::Tmpfs(1))];
    let gaps = wall.layers.gaps(&Policy {
        openings: asked
            .map(|(path, access)| Opening { path: path.into(), access, follows_links: false })
            .into(),
        net: Net::Ports { bind: Vec::new(), connect: Vec::new(), udp: false },
        ..Policy::default()
    });
    text += if gaps.is_empty() { "\nThe wall is whole.\n" } else { "\nThe wall has gaps:\n" };
    text.extend(gaps.iter().map(|gap| format!("- {gap}\n")));
    if wall.layers.namespaces.is_err() {
        text += "\nWithout namespaces, sedge.net = \"none\" has no loopback either. Look at the sysctls\n\
            user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, and at your\n\
            container's seccomp profile.\n";
    }
    output::write(None, text.as_bytes())?;
    let can_run = essentials.iter().all(|essential| essential.1);
    Ok(if can_run { i32::from(!gaps.is_empty()) } else { FAILURE })
}
