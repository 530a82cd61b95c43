//! Reaches the instance of a running container, which is listed and listens only inside its namespaces.

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, waitpid};
use sedge_runtime::Instance;

use crate::channel::Channel;
use crate::identity::Identity;
use crate::namespaces::Namespaces;
use crate::store::Container;
use crate::{instance, process};

pub fn identity_of(container: &Container) -> Result<Identity> {
    let first = container.spec.process.as_ref().context("process is missing")?;
    Identity::of(&container.spec, &process::setup(first, &container.spec)?)
}

/// Runs `act` in a new process, which exits with what that gives. Returns once `act` has sent on the
/// channel. The process is an orphan, unless the caller adopts those.
pub fn inside(
    container: &Container,
    act: impl FnOnce(Instance, &Channel) -> Result<i32>,
) -> Result<Pid> {
    let (init, _) = container.process().context("container not running")?;
    let (namespaces, identity) = (Namespaces::of_process(init)?, identity_of(container)?);
    // Its pid may have gone to another before they were open.
    container.process().context("container not running")?;
    let (child, channel) = Channel::fork(|caller| {
        container.record.cgroup.add(rustix::process::getpid())?;
        namespaces.enter()?;
        namespaces.become_root()?;
        caller.pass_on(|caller| {
            let run = || {
                caller.receive::<()>()?;
                rustix::process::setsid()?;
                identity.assume()?;
                act(instance::find()?, &caller)
            };
            run().inspect_err(|error| caller.fail(error)).unwrap_or(1)
        })
    })?;
    let visitor = channel.receive_pid();
    let _ = waitpid(Some(child), WaitOptions::empty());
    let visitor = visitor?;
    channel.send(());
    channel.receive::<()>().map(|()| visitor)
}
