//! `sedge doctor`: what this host offers to confine a guest, what follows from that, and its devices.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sedge_runtime::Without;
use sedge_runtime::devices::{self, CLASSES, Class};
use sedge_runtime::launcher::{HostSupport, Layers, examine_host};

use crate::output::{self, FAILURE, Outcome};

/// Ubuntu's switch that takes every capability from a user namespace.
const APPARMOR_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

fn describe(host: &HostSupport) -> String {
    let mut text = String::new();
    let mut row = |name: &str, state: Result<&(), &String>, what: &str| {
        let state = state.map_or_else(|why| format!("no: {why}"), |()| format!("yes: {what}"));
        let _ = writeln!(text, "{name:<23}{state}");
    };
    for (name, is_there) in
        [("Syscall User Dispatch", host.has_user_dispatch), ("XSAVE", host.has_xsave)]
    {
        row(name, is_there.then_some(&()).ok_or(&"no guest can run".into()), "guests can run");
    }
    let Layers { privileges, namespaces, pids, landlock, seccomp, .. } = &host.layers;
    row("No privileges", privileges.as_ref(), "no capability, and no way to gain one");
    let owners = if host.has_user_namespace { "; other users' files seem root's" } else { "" };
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

fn describe_devices() -> String {
    let row = |class: &Class| {
        let state = match devices::nodes(class) {
            Ok(nodes) => format!("yes: {}", nodes.join(" ")),
            Err(lack) => format!("no: {}", lack.problem),
        };
        format!("{:<23}{state}\n", format!("--device {}", class.name))
    };
    CLASSES.iter().map(row).collect()
}

/// Gives 0 if the wall is whole, 1 if it has gaps, and 125 if no guest can run.
pub fn command(without: Without) -> Outcome<i32> {
    // SAFETY: this is the only thread.
    let host = unsafe { examine_host(without) }?;
    let (mut text, gaps) = (describe(&host) + &describe_devices(), &host.gaps);
    if !host.has_wall {
        text += "\nThere is no wall, so a guest runs only with --confinement off. A wall needs namespaces\n\
            on Linux 5.14 or later, or Landlock on 5.19 or later.\n";
    } else if gaps.is_empty() {
        text += "\nThe wall is whole.\n";
    } else {
        text += "\nThe wall has gaps, of which a run warns if its manifest depends on one:\n";
        text.extend(gaps.iter().map(|gap| format!("- {gap}\n")));
    }
    if host.layers.namespaces.is_err() {
        text += "\nWithout namespaces, a hostile guest can see the names of your files and the command\n\
            lines of your processes, and sedge.net = \"none\" has no loopback.\n";
        if host.refuses_unix_datagrams {
            text += "Unix datagram sockets are refused, since this Landlock cannot confine them.\n";
        }
        text += &remedy(host.binary.as_deref());
    }
    output::write(None, text.as_bytes())?;
    let can_run = host.has_user_dispatch && host.has_xsave;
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
