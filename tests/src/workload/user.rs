//! Who a workload runs as: `nobody` when the caller is root, and otherwise the caller.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

/// The unprivileged user and group, for tests that root runs.
pub const NOBODY: u32 = 65534;
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";

/// How a workload's start differs from the usual one.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Caller {
    /// Start Sedge as root, not as user and group 65534
    #[arg(long)]
    pub stay_root: bool,
    /// Start Sedge as on a host that forbids namespaces
    #[arg(long)]
    pub no_namespaces: bool,
}

thread_local!(static CALLER: Cell<Caller> = Cell::default());

impl Caller {
    pub fn current() -> Self {
        CALLER.get()
    }

    /// Applies to the stages and commands that `work` makes on this thread.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let usual = CALLER.replace(self);
        let result = work();
        CALLER.set(usual);
        result
    }
}

fn becomes_nobody() -> bool {
    rustix::process::geteuid().is_root() && !Caller::current().stay_root
}

/// A command for the unprivileged user, with an empty environment.
pub fn unprivileged(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear();
    if becomes_nobody() {
        command.uid(NOBODY).gid(NOBODY);
    }
    if Caller::current().no_namespaces {
        crate::forbid_namespaces(&mut command);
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
    if becomes_nobody() {
        std::os::unix::fs::lchown(path, Some(NOBODY), Some(NOBODY))
            .with_context(|| format!("cannot give {path:?} to nobody"))?;
    }
    Ok(())
}

/// Runs the program that is added to it with privileges, as pid 1 of fresh pid, IPC, network and
/// mount namespaces.
pub(super) fn in_namespaces() -> Command {
    let mut command = Command::new("setpriv");
    command.env_clear().env("PATH", SYSTEM_PATH);
    // `unshare` sits out SIGTERM, so it takes SIGKILL to end it along with the caller.
    command.args(["--pdeathsig=KILL", "unshare"]);
    command.args(["--pid", "--ipc", "--net", "--mount-proc", "--kill-child"]);
    if !rustix::process::geteuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command
}

/// The words that run `inner` for the unprivileged user, from within [`in_namespaces`].
pub(super) fn dropping_privileges(inner: &Command) -> Vec<OsString> {
    let give_up = match (rustix::process::geteuid().is_root(), becomes_nobody()) {
        (true, true) => format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups env -i"),
        (true, false) => "env -i".to_owned(),
        (false, _) => "setpriv --inh-caps=-all --ambient-caps=-all env -i".to_owned(),
    };
    let mut words: Vec<_> = give_up.split(' ').map(OsString::from).collect();
    words.extend(
        inner.get_envs().filter_map(|(name, value)| Some([name, value?].join("=".as_ref()))),
    );
    words.push(inner.get_program().into());
    // A filter would have stopped the namespaces around it too.
    if Caller::current().no_namespaces && Path::new(inner.get_program()).ends_with("sedge") {
        words.push(crate::without(&["namespaces"]).into());
    }
    words.extend(inner.get_args().map(OsString::from));
    words
}

/// `inner`, run unprivileged in fresh pid, IPC and network namespaces that have only loopback.
/// A shell is pid 1 there, since many programs refuse to be.
pub fn isolated(inner: &Command) -> Command {
    let script = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm && \"$@\"; exit";
    let mut command = in_namespaces();
    command.args(["sh", "-c", script, "sh"]).args(dropping_privileges(inner));
    if let Some(dir) = inner.get_current_dir() {
        command.current_dir(dir);
    }
    command
}
