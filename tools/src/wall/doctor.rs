//! `sedge doctor`: puts up a wall around nothing, and tells how that went.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::WaitOptions;
use sedge_manifest::{Confinement, Net};
use sedge_pal::broker::Duties;

use super::gaps::{Layers, WITHOUT};
use super::openings::{self, Access, Opening};
use super::{Forked, Policy, Wall};
use crate::launch::failed_to;
use crate::output::{self, FAILURE, Outcome};

/// Ubuntu's switch that takes every capability from a user namespace.
const APPARMOR_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

fn around_nothing() -> Outcome<Wall> {
    let mut openings = openings::of_kernel();
    openings.sort();
    let policy = Policy { openings, shared: "/".into(), net: Net::None, ..Policy::default() };
    Wall::around(policy, Confinement::BestEffort)
}

/// A variable that spares `sedge run` the attempts at namespaces that this host refuses. Each
/// costs a process, which a debugger would follow in place of the guest.
pub fn known_refusal() -> Option<(&'static str, OsString)> {
    let mut wall = around_nothing().ok()?;
    let Forked::Parent(child, _) = wall.fork().ok()? else { sedge_pal::process::exit(0) };
    let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
    let mut list = std::env::var_os(WITHOUT).unwrap_or_default();
    list.push(if wall.layers.namespaces.is_err() { ",namespaces" } else { ",pids" });
    (!wall.layers.has_pid_namespace()).then_some((WITHOUT, list))
}

/// Gives 0 if the wall is whole, 1 if it has gaps, and 125 if no guest can run.
pub fn doctor() -> Outcome<i32> {
    let (mut wall, remedy) = (around_nothing()?, remedy(super::binary_path().as_deref()));
    let Forked::Parent(child, _) = wall.fork().map_err(failed_to("start a process"))? else {
        let examined = examine(wall, &remedy);
        sedge_pal::process::exit(examined.unwrap_or_else(|it| it.report("sedge", FAILURE)) as u8)
    };
    let ended = rustix::process::waitpid(Some(child), WaitOptions::empty());
    Ok(ended.ok().flatten().and_then(|(_, status)| status.exit_status()).unwrap_or(FAILURE))
}

/// Whether the processor has XSAVE and the kernel uses it. Signal frames need it.
pub fn has_xsave() -> bool {
    const OSXSAVE: u32 = 1 << 27;
    std::arch::x86_64::__cpuid(1).ecx & OSXSAVE != 0
}

/// What the LibOS itself needs.
fn essentials() -> [(&'static str, bool); 2] {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    // SAFETY: turns off what is off already.
    let can_dispatch = unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0u64, 0u64, 0u64, 0u64) };
    [("Syscall User Dispatch", can_dispatch == 0), ("XSAVE", has_xsave())]
}

fn describe(layers: &Layers, has_user_namespace: bool) -> String {
    let mut text = String::new();
    let mut row = |name: &str, state: Result<&(), &String>, what: &str| {
        let state = state.map_or_else(|why| format!("no: {why}"), |()| format!("yes: {what}"));
        let _ = writeln!(text, "{name:<23}{state}");
    };
    for (name, is_there) in essentials() {
        row(name, is_there.then_some(&()).ok_or(&"no guest can run".into()), "guests can run");
    }
    let Layers { privileges, namespaces, pids, landlock, seccomp, .. } = layers;
    row("No privileges", privileges.as_ref(), "no capability, and no way to gain one");
    let owners = if has_user_namespace { "; other users' files seem root's" } else { "" };
    let what =
        format!("a tree of just the mounts, private tmpfs mounts, a private loopback{owners}");
    row("Namespaces", namespaces.as_ref(), &what);
    if namespaces.is_ok() {
        row("Pid namespace", pids.as_ref(), "other processes are out of sight");
    }
    let version = landlock.as_ref().unwrap_or(&0);
    row("Landlock", landlock.as_ref().map(|_| &()), &format!("version {version}"));
    let what = format!("{} host calls are allowed", sedge_pal::allowlist::CALLS.len());
    row("seccomp", seccomp.as_ref(), &what);
    text
}

fn examine(mut wall: Wall, remedy: &str) -> Outcome<i32> {
    wall.restrict(&[])?;
    let layers = &wall.layers;
    let mut text = describe(layers, wall.inner_ids.is_some());
    // The gaps are those of a manifest that asks for everything.
    let sized = Opening { path: "/a".into(), access: Access::Tmpfs(Some(1)), follows_links: false };
    let net = Net::Ports { bind: Vec::new(), connect: Vec::new(), udp: false };
    let policy = Policy { openings: vec![sized], net, ..Policy::default() };
    let gaps = layers.gaps(&policy);
    if layers.absence().is_some() {
        text += "\nThere is no wall, so a guest runs only with --confinement off. A wall needs namespaces\n\
            on Linux 5.14 or later, or Landlock on 5.19 or later.\n";
    } else if gaps.is_empty() {
        text += "\nThe wall is whole.\n";
    } else {
        text += "\nThe wall has gaps, of which a run warns if its manifest depends on one:\n";
        text.extend(gaps.iter().map(|gap| format!("- {gap}\n")));
    }
    if layers.namespaces.is_err() {
        text += "\nWithout namespaces, a hostile guest can see the names of your files and the command\n\
            lines of your processes, and sedge.net = \"none\" has no loopback.\n";
        if layers.duties(&policy).contains(Duties::CONNECT) {
            text += "Unix datagram sockets are refused, since this Landlock cannot confine them.\n";
        }
        text += remedy;
    }
    output::write(None, text.as_bytes())?;
    let can_run = essentials().iter().all(|essential| essential.1);
    Ok(if can_run { i32::from(!gaps.is_empty()) } else { FAILURE })
}

/// How to get namespaces.
fn remedy(binary: Option<&Path>) -> String {
    let is_restricted =
        std::fs::read(APPARMOR_RESTRICTION).is_ok_and(|text| text.trim_ascii() == b"1");
    match binary.filter(|_| is_restricted) {
        Some(binary) => format!(
            "\nAppArmor forbids them. This allows them for whatever program lies at this one path:\n\n\
             sudo tee /etc/apparmor.d/sedge <<'EOF'\n\
             abi <abi/4.0>,\n\
             profile sedge \"{}\" flags=(unconfined) {{\n  userns,\n}}\n\
             EOF\n\
             sudo apparmor_parser -r /etc/apparmor.d/sedge\n",
            apparmor_literal(binary)
        ),
        None => "To get them, look at the sysctl user.max_user_namespaces, and at your container's seccomp\n\
            profile.\n"
            .into(),
    }
}

/// A path in a profile's quotes, where it would otherwise be a pattern.
fn apparmor_literal(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'*' | b'?' | b'[' | b']' | b'{' | b'}' | b'^' | b'"' | b'\\' | b'@' => {
            format!("\\{}", byte as char)
        }
        b' '..=b'~' => String::from(byte as char),
        _ => format!("\\{byte:03o}"),
    };
    path.as_os_str().as_bytes().iter().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_in_a_profile_matches_only_itself() {
        assert_eq!(
            super::apparmor_literal("/a b/{x}*\"\nEOF".as_ref()),
            r#"/a b/\{x\}\*\"\012EOF"#
        );
    }
}
