//! The instance's user, pid, mount and network namespaces.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{Mode, OFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{CapabilitySet, UnshareFlags};
use sedge_libos::config::UNMAPPED_ID;
use sedge_manifest::Net;
use sedge_pal::broker::Duties;

use super::step::{MAKE_PIDS, MOUNT_PROC, SPARE_NETWORK, StepError, during};
use super::{ReopenedFile, Wall, network, tree};
use crate::host::unshare;

const ROOM_FOR_FD: usize = rustix::cmsg_space!(ScmRights(1));

pub enum Forked {
    Child,
    /// With the child, and the LibOS's directory as the child sees it.
    Parent(Pid, OwnedFd),
}

/// Some hosts let a process make a user namespace and then refuse it everything there. It cannot go
/// back, so the child reports to its parent, which may start another that does with less.
pub fn fork(wall: &mut Wall) -> io::Result<Forked> {
    // Root needs no user namespace, and without one every file shows its true owner.
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT | CapabilitySet::NET_ADMIN;
    let is_capable = rustix::thread::capabilities(None)?.effective.contains(needed);
    let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    loop {
        let (outside, inside) = UnixStream::pair()?;
        let has_namespaces = wall.layers.namespaces.is_ok();
        let outer_ids = (has_namespaces && !is_capable).then_some(ids);
        let flags = if outer_ids.is_some() { libc::CLONE_NEWUSER } else { 0 }
            | if wall.layers.has_pid_namespace() { libc::CLONE_NEWPID } else { 0 };
        let StepError { step, error } = match clone(flags) {
            Ok(None) => {
                let entered = if has_namespaces { enter(wall, outer_ids) } else { Ok(()) };
                if report(&inside, entered.and_then(|()| open_shared(wall))) {
                    return Ok(Forked::Child);
                }
                sedge_pal::process::exit(0)
            }
            Ok(Some(child)) => {
                drop(inside);
                match await_report(&outside)? {
                    Ok(shared) => return Ok(Forked::Parent(child, shared)),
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
        if !has_namespaces || error.raw_os_error().is_some_and(|errno| passing.contains(&errno)) {
            return Err(error);
        }
        *match &*step {
            MAKE_PIDS | MOUNT_PROC => &mut wall.layers.pids,
            SPARE_NETWORK => &mut wall.layers.spare_network,
            _ => &mut wall.layers.namespaces,
        } = Err(format!("cannot {step}: {error}"));
    }
}

/// Like `fork`, into new namespaces. The process has one thread.
fn clone(flags: i32) -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child inherits no held lock. The C library keeps the parent's
    // thread id there, but uses that only for threads and their locks, of which the child has none.
    match unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

fn open_shared(wall: &Wall) -> Result<OwnedFd, StepError> {
    rustix::fs::open(&wall.policy.shared, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map_err(during("open the instance's directory"))
}

/// Sends a byte of errno and the step that failed, or else a zero and the fd. Returns whether to go on.
fn report(channel: &UnixStream, entered: Result<OwnedFd, StepError>) -> bool {
    let fds: Vec<_> = entered.iter().map(AsFd::as_fd).collect();
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_FD];
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let text = entered.as_ref().err().map_or(vec![0], |StepError { step, error }| {
        [&[error.raw_os_error().unwrap_or(libc::EINVAL) as u8], step.as_bytes()].concat()
    });
    let _ =
        rustix::net::sendmsg(channel, &[IoSlice::new(&text)], &mut control, SendFlags::NOSIGNAL);
    entered.is_ok()
}

fn await_report(channel: &UnixStream) -> io::Result<Result<OwnedFd, StepError>> {
    let (mut text, mut room) = ([0; 1024], [MaybeUninit::uninit(); ROOM_FOR_FD]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let parts = &mut [IoSliceMut::new(&mut text)];
    let len = rustix::net::recvmsg(channel, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let shared = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    match &text[..len] {
        [] => Err(io::Error::other("it ended at once")),
        [0] => shared.map(Ok).ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE)),
        [errno, step @ ..] => Ok(Err(StepError {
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
