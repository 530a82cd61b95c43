//! The commands that move a container from one state to the next.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, getpid};

use crate::channel::Channel;
use crate::spec::{self, Resources};
use crate::store::{Container, Status};
use crate::{hooks, host, signals, visit};

pub fn start(container: &Container) -> Result<()> {
    container.require(Status::Created)?;
    container.pass_gate(|init| Channel(init).receive())?;
    let state = container.state_as(Status::Running, None).to_string();
    hooks::run_and_warn("poststart", &container.spec.hooks.poststart, &state);
    Ok(())
}

/// The init passes on each signal that it can catch, and takes all processes with it if it is killed.
pub fn kill(container: &Container, signal: i32, to_all: bool) -> Result<()> {
    let status = container.status();
    let Some((_, init)) = container.process().filter(|_| status != Status::Creating) else {
        bail!("container not running: {:?} is {status}", container.id)
    };
    if status == Status::Running && signal != libc::SIGKILL && (to_all || signal == libc::SIGSTOP) {
        let signal_guests = |instance: sedge_runtime::Instance, caller: &Channel| {
            let guests = instance.processes().into_iter().filter(|guest| to_all || guest.pid == 1);
            guests
                .flat_map(|guest| Pid::from_raw(guest.host_pid))
                .for_each(|pid| signals::send(pid, signal));
            caller.send(());
            Ok(0)
        };
        crate::foreground::adopt_orphans()?;
        let visitor = visit::inside(container, signal_guests)?;
        let _ = rustix::process::waitpid(Some(visitor), rustix::process::WaitOptions::empty());
        return Ok(());
    }
    ensure!(
        status != Status::Paused || signal == libc::SIGKILL || !to_all && signal != libc::SIGSTOP,
        "container not running: {:?} is {status}",
        container.id
    );
    signals::send_by_handle(&init, signal).context("container not running")?;
    if status == Status::Paused && signal == libc::SIGKILL {
        container.record.cgroup.set_frozen(false)?;
    }
    Ok(())
}

/// Kills what is left of it, and removes it.
pub fn destroy(container: &Container) -> Result<()> {
    if let Some((_, init)) = container.process().filter(|(pid, _)| *pid != getpid()) {
        let _ = signals::send_by_handle(&init, libc::SIGKILL);
        if container.record.cgroup.is_frozen() {
            container.record.cgroup.set_frozen(false)?;
        }
        let [has_ended] = host::await_any([init.as_fd()], Some(Duration::from_secs(30)));
        ensure!(has_ended, "the processes of {:?} do not end", container.id);
    }
    container.remove()?;
    let state = container.state_as(Status::Stopped, None).to_string();
    hooks::run_and_warn("poststop", &container.spec.hooks.poststop, &state);
    Ok(())
}

pub fn delete(root: &Path, id: &str, is_forced: bool) -> Result<()> {
    if is_forced && Container::find(root, id)?.is_none() {
        return Ok(());
    }
    let container = Container::load(root, id)?;
    let status = container.status();
    ensure!(
        is_forced || matches!(status, Status::Stopped | Status::Created),
        "container not stopped: {id:?} is {status}; kill it first, or give --force"
    );
    destroy(&container)
}

pub fn set_paused(container: &Container, is_paused: bool) -> Result<()> {
    container.require(if is_paused { Status::Running } else { Status::Paused })?;
    container.record.cgroup.set_frozen(is_paused)
}

/// `file` holds new `linux.resources`, and `-` is stdin.
pub fn update(container: &Container, file: &Path) -> Result<()> {
    ensure!(
        container.status() != Status::Stopped,
        "container not running: {:?} is stopped",
        container.id
    );
    let mut text = Vec::new();
    let read = match file == Path::new("-") {
        true => std::io::stdin().read_to_end(&mut text),
        false => std::fs::File::open(file).and_then(|mut file| file.read_to_end(&mut text)),
    };
    read.with_context(|| format!("cannot read {file:?}"))?;
    let resources: Resources = spec::read(&text, true).with_context(|| format!("{file:?}"))?;
    ensure!(
        resources.devices.is_empty() || resources.devices == container.spec.linux.resources.devices,
        "linux.resources.devices cannot be honoured: the rules are set when a container is created"
    );
    container.record.cgroup.limit(&resources)
}
