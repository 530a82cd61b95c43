//! The instance's user, pid, mount and network namespaces.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{CapabilitySet, UnshareFlags};
use sedge_libos::config::UNMAPPED_ID;
use sedge_manifest::Net;
use sedge_pal::broker::Duties;

use super::step::{GATEWAY, MAKE_PIDS, MOUNT_PROC, SPARE_NETWORK, StepError, during};
use super::{ReopenedFile, Wall, network, tree};
use crate::host::{clone, unshare};
use crate::{gateway, rights};

pub enum Forked {
    Child,
    /// With the child, the LibOS's directory as the child sees it, and the parts of a gateway if there is one.
    Parent(Pid, OwnedFd, Vec<OwnedFd>),
}

/// Some hosts let a process make a user namespace and then refuse it everything there. It cannot go
/// back, so the child reports to its parent, which may start another that does with less.
pub fn fork(wall: &mut Wall) -> io::Result<Forked> {
    // Root needs no user namespace, and without one every file shows its true owner.
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT | CapabilitySet::NET_ADMIN;
    let is_capable = rustix::thread::capabilities(None)?.effective.contains(needed);
    let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    loop {
        let (outside, inside) = rights::pair()?;
        let has_namespaces = wall.layers.namespaces.is_ok();
        let outer_ids = (has_namespaces && !is_capable).then_some(ids);
        let flags = if outer_ids.is_some() { libc::CLONE_NEWUSER } else { 0 }
            | if wall.layers.has_pid_namespace() { libc::CLONE_NEWPID } else { 0 };
        let StepError { step, error } = match clone(flags) {
            Ok(None) => {
                let entered = if has_namespaces { enter(wall, outer_ids) } else { Ok(()) };
                if report(&inside, entered.and_then(|()| hand_over(wall))) {
                    return Ok(Forked::Child);
                }
                sedge_pal::process::exit(0)
            }
            Ok(Some(child)) => {
                drop(inside);
                match await_report(&outside)? {
                    Ok(mut fds) => {
                        wall.inner_ids = outer_ids;
                        return Ok(Forked::Parent(child, fds.remove(0), fds));
                    }
                    Err(failure) => {
                        rustix::process::waitpid(Some(child), WaitOptions::empty())?;
                        failure
                    }
                }
            }
            Err(error) if flags & libc::CLONE_NEWPID != 0 => during(MAKE_PIDS)(error),
            Err(error) => during("make a user namespace")(error),
        };
        // A passing shortage must not lower the wall.
        let passing = [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::EAGAIN];
        if step == GATEWAY {
            return Err(io::Error::other(format!("cannot {step}: {error}")));
        } else if !has_namespaces
            || error.raw_os_error().is_some_and(|errno| passing.contains(&errno))
        {
            return Err(error);
        }
        *match &*step {
            MAKE_PIDS | MOUNT_PROC => &mut wall.layers.pids,
            SPARE_NETWORK => &mut wall.layers.spare_network,
            _ => &mut wall.layers.namespaces,
        } = Err(format!("cannot {step}: {error}"));
    }
}

fn hand_over(wall: &mut Wall) -> Result<Vec<OwnedFd>, StepError> {
    let shared =
        rustix::fs::open(&wall.policy.shared, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let mut fds = vec![shared.map_err(during("open the instance's directory"))?];
    if wall.duties().contains(Duties::GATEWAY) {
        let prepared = gateway::prepare(wall.has_namespaces()).map_err(during(GATEWAY))?;
        (wall.gateway, wall.loopback) = (Some(prepared.channel), prepared.loopback);
        fds.extend(prepared.parts);
    }
    Ok(fds)
}

/// Sends a byte of errno and the step that failed, or else a zero and the fds. Returns whether to go on.
fn report(channel: &OwnedFd, entered: Result<Vec<OwnedFd>, StepError>) -> bool {
    let fds: Vec<_> = entered.iter().flatten().map(AsFd::as_fd).collect();
    let text = entered.as_ref().err().map_or(vec![0], |StepError { step, error }| {
        [&[error.raw_os_error().unwrap_or(libc::EINVAL) as u8], step.as_bytes()].concat()
    });
    let _ = rights::send(channel, &text, &fds, SendFlags::empty());
    entered.is_ok()
}

fn await_report(channel: &OwnedFd) -> io::Result<Result<Vec<OwnedFd>, StepError>> {
    match rights::receive(channel, &mut [0; 8192], RecvFlags::empty())? {
        ([], _) => Err(io::Error::other("it ended at once")),
        ([0], fds) if fds.is_empty() => Err(io::Error::from_raw_os_error(libc::EMFILE)),
        ([0], fds) => Ok(Ok(fds)),
        ([errno, step @ ..], _) => Ok(Err(StepError {
            step: String::from_utf8_lossy(step).into(),
            error: io::Error::from_raw_os_error((*errno).into()),
        })),
    }
}

/// `outer_ids` are the user and group to map, if this process is in a new user namespace.
fn enter(wall: &mut Wall, outer_ids: Option<(u32, u32)>) -> Result<(), StepError> {
    wall.inner_ids = outer_ids.map(map_user).transpose()?;
    let has_own_network = wall.policy.net == Net::None;
    let needs_network = has_own_network || wall.duties().contains(Duties::SOCKETS);
    let mut enter_tree = || {
        unshare(UnshareFlags::NEWNS).map_err(during("make a mount namespace"))?;
        tree::detach()?;
        let is_guarded = wall.layers.guards_truncation();
        let replaced =
            wall.policy.inherited.iter_mut().filter(|inherited| match inherited.is_shared {
                true => inherited.is_read_only && !is_guarded,
                false => inherited.is_exposed,
            });
        wall.reopened =
            replaced.filter_map(|inherited| ReopenedFile::install(inherited).ok()).collect();
        tree::enter(&wall.policy, wall.layers.has_pid_namespace())
    };
    let (kept, socket) =
        if needs_network { network::make_during(enter_tree) } else { (enter_tree(), None) };
    wall.kept = kept?;
    if has_own_network {
        network::enter(socket)?;
    } else if needs_network {
        let refusal = || during(SPARE_NETWORK)(io::Error::from_raw_os_error(libc::EPERM));
        wall.spare_network = Some(socket.ok_or_else(refusal)?);
    }
    Ok(())
}

/// Maps one user and one group, and returns their ids in the namespace.
fn map_user((uid, gid): (u32, u32)) -> Result<(u32, u32), StepError> {
    let inner = |id| if id == UNMAPPED_ID { id - 1 } else { id };
    let map = |id| format!("{} {id} 1", inner(id));
    let files = [("setgroups", "deny".into()), ("uid_map", map(uid)), ("gid_map", map(gid))];
    for (name, text) in files {
        std::fs::write(format!("/proc/self/{name}"), text).map_err(during("map the user"))?;
    }
    Ok((inner(uid), inner(gid)))
}
