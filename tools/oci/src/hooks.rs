//! Runs the hooks that lie on the host.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::spec::{Hook, Hooks};
use crate::{host, log};

pub fn by_name(hooks: &Hooks) -> [(&'static str, &[Hook]); 6] {
    [
        ("prestart", &hooks.prestart),
        ("createRuntime", &hooks.create_runtime),
        ("createContainer", &hooks.create_container),
        ("startContainer", &hooks.start_container),
        ("poststart", &hooks.poststart),
        ("poststop", &hooks.poststop),
    ]
}

pub fn check(hooks: &Hooks) -> Result<()> {
    for (name, list) in by_name(hooks) {
        if let Some(hook) = list.iter().find(|hook| !hook.path.is_absolute()) {
            bail!("hooks.{name}: {:?} is not an absolute path", hook.path);
        }
    }
    Ok(())
}

/// Has `launch` run a hook on the three streams that it is given, of which the first holds `state`.
pub fn run_by(
    name: &str,
    hook: &Hook,
    state: &str,
    launch: impl FnOnce([Stdio; 3]) -> Result<ExitStatus>,
) -> Result<()> {
    const LONGEST_MESSAGE: u64 = 4096;
    let run = || {
        let in_memory = || memfd_create("hook", MemfdFlags::CLOEXEC).map(File::from);
        let (mut input, mut output) = (in_memory()?, in_memory()?);
        input.write_all(state.as_bytes()).and_then(|()| input.rewind())?;
        let status = launch([input, output.try_clone()?, output.try_clone()?].map(Stdio::from))?;
        let mut said = Vec::new();
        output.rewind().and_then(|()| output.take(LONGEST_MESSAGE).read_to_end(&mut said))?;
        ensure!(
            status.success(),
            "{status}, and it said {:?}",
            String::from_utf8_lossy(&said).trim()
        );
        Ok(())
    };
    run().with_context(|| format!("hooks.{name}: {:?} has failed", hook.path))
}

fn run_one(name: &str, hook: &Hook, state: &str) -> Result<()> {
    run_by(name, hook, state, |[stdin, stdout, stderr]| {
        let mut command = Command::new(&hook.path);
        if let [first, rest @ ..] = &hook.args[..] {
            command.arg0(first).args(rest);
        }
        if !hook.env.is_empty() {
            command.env_clear().envs(hook.env.iter().filter_map(|entry| entry.split_once('=')));
        }
        let mut child =
            command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0).spawn()?;
        if let Some(seconds) = hook.timeout {
            let pid = Pid::from_child(&child);
            let patience = Some(Duration::from_secs(seconds.get()));
            if host::await_any([pidfd_open(pid, PidfdFlags::empty())?.as_fd()], patience) == [false]
            {
                kill_process_group(pid, Signal::KILL)?;
                child.wait()?;
                bail!("it has run past its timeout of {seconds} s");
            }
        }
        Ok(child.wait()?)
    })
}

/// Stops at the first that fails.
pub fn run(name: &str, hooks: &[Hook], state: &str) -> Result<()> {
    hooks.iter().try_for_each(|hook| run_one(name, hook, state))
}

/// For those that come too late to stop anything.
pub fn run_and_warn(name: &str, hooks: &[Hook], state: &str) {
    for error in hooks.iter().filter_map(|hook| run_one(name, hook, state).err()) {
        log::warn(format_args!("{error:#}"));
    }
}
