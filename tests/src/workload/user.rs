//! Who a workload runs as: `nobody` when the caller is root, and otherwise the caller.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

const NOBODY: u32 = 65534;
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command for the unprivileged user, with an empty environment.
pub fn unprivileged(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear();
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// A host program for the unprivileged user, which is looked up in the system's directories.
pub(super) fn system_command(program: impl AsRef<Path>) -> Command {
    let mut command = unprivileged(program);
    command.env("PATH", SYSTEM_PATH);
    command
}

/// Makes the unprivileged user the owner of `path`.
pub fn give_away(path: &Path) -> Result<()> {
    if is_root() {
        std::os::unix::fs::lchown(path, Some(NOBODY), Some(NOBODY))
            .with_context(|| format!("cannot give {path:?} to nobody"))?;
    }
    Ok(())
}

/// `inner`, run unprivileged in fresh pid, IPC and network namespaces that have only loopback.
/// A shell is pid 1 there, since many programs refuse to be.
pub fn isolated(inner: &Command) -> Command {
    let mut command = Command::new("setpriv");
    command.env_clear().env("PATH", SYSTEM_PATH);
    // `unshare` sits out SIGTERM, so it takes SIGKILL to end it along with the caller.
    command.args(["--pdeathsig=KILL", "unshare"]);
    command.args(["--pid", "--ipc", "--net", "--mount-proc", "--kill-child"]);
    let give_up = if is_root() {
        format!("--reuid={NOBODY} --regid={NOBODY} --clear-groups")
    } else {
        command.args(["--map-current-user", "--keep-caps"]);
        "--inh-caps=-all --ambient-caps=-all".to_owned()
    };
    let script = format!(
        "ip link set lo up && mount -t tmpfs tmpfs /dev/shm && setpriv {give_up} env -i \"$@\"; exit"
    );
    command.args(["sh", "-c", &script, "sh"]);
    for (name, value) in inner.get_envs() {
        command.args(value.map(|value| [name, value].join("=".as_ref())));
    }
    command.arg(inner.get_program()).args(inner.get_args());
    if let Some(dir) = inner.get_current_dir() {
        command.current_dir(dir);
    }
    command
}
