//! The instance's user, mount and network namespaces.

use std::fmt::Display;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{CapabilitySet, UnshareFlags};
use sedge_libos::config::UNMAPPED_ID;
use sedge_manifest::Net;

use super::{Wall, network, tree};

const ROOM_FOR_FDS: usize = rustix::cmsg_space!(ScmRights(8));

/// A step that failed.
pub struct Setback {
    step: String,
    error: io::Error,
}

/// Names the step that an error belongs to.
pub fn during<E: Into<io::Error>>(step: impl Display) -> impl FnOnce(E) -> Setback {
    move |error| Setback { step: step.to_string(), error: error.into() }
}

/// Some hosts let a process make a user namespace and then refuse it everything there. It cannot go
/// back, so the child reports to its parent, which may start another that does without.
///
/// With its report come fds that the parent keeps open for as long as it lives.
pub fn fork(wall: &mut Wall) -> io::Result<Option<Pid>> {
    loop {
        let (outside, inside) = UnixStream::pair()?;
        let Some(child) = crate::launch::fork()? else {
            let entered = if wall.layers.namespaces.is_ok() { enter(wall) } else { Ok(Vec::new()) };
            if report(&inside, entered) {
                return Ok(None);
            }
            sedge_pal::process::exit(0)
        };
        drop(inside);
        let Some(Setback { step, error }) = await_report(&outside)? else { return Ok(Some(child)) };
        rustix::process::waitpid(Some(child), WaitOptions::empty())?;
        // A passing shortage must not lower the wall.
        if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) {
            return Err(error);
        }
        wall.layers.namespaces = Err(format!("cannot {step}: {error}"));
    }
}

/// Sends a byte of errno and the step that failed, or else a zero and the fds. Returns whether to go on.
fn report(channel: &UnixStream, mut entered: Result<Vec<OwnedFd>, Setback>) -> bool {
    if let Ok(kept) = &mut entered {
        // Landlock's rule for this directory lasts only while the kernel keeps its inode.
        kept.extend(std::fs::File::open("/proc/self").map(OwnedFd::from));
    }
    let fds: Vec<_> = entered.iter().flatten().map(AsFd::as_fd).collect();
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_FDS];
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let text = entered.as_ref().err().map_or(vec![0], |Setback { step, error }| {
        [&[error.raw_os_error().unwrap_or(libc::EINVAL) as u8], step.as_bytes()].concat()
    });
    let _ =
        rustix::net::sendmsg(channel, &[IoSlice::new(&text)], &mut control, SendFlags::NOSIGNAL);
    entered.is_ok()
}

fn await_report(channel: &UnixStream) -> io::Result<Option<Setback>> {
    let (mut text, mut room) = ([0; 1024], [MaybeUninit::uninit(); ROOM_FOR_FDS]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let parts = &mut [IoSliceMut::new(&mut text)];
    let len = rustix::net::recvmsg(channel, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(fds) = message {
            fds.for_each(std::mem::forget);
        }
    }
    Ok((text[0] != 0).then(|| Setback {
        step: String::from_utf8_lossy(&text[1..len]).into(),
        error: io::Error::from_raw_os_error(text[0].into()),
    }))
}

pub fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: the flags are those of namespaces, and leave the fds as they are.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

/// Returns the fds to keep.
fn enter(wall: &mut Wall) -> Result<Vec<OwnedFd>, Setback> {
    // Root needs no user namespace, and without one every file shows its true owner.
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT | CapabilitySet::NET_ADMIN;
    if !rustix::thread::capabilities(None).is_ok_and(|has| has.effective.contains(needed)) {
        wall.inner_ids = Some(become_user()?);
    }
    let enter_tree = || {
        unshare(UnshareFlags::NEWNS).map_err(during("make a mount namespace"))?;
        tree::enter(&wall.policy.openings)
    };
    if wall.policy.net == Net::None { network::enter_during(enter_tree) } else { enter_tree() }
}

/// Enters a user namespace that maps one user and one group, and returns their ids there.
fn become_user() -> Result<(u32, u32), Setback> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let inner = |id| if id == UNMAPPED_ID { id - 1 } else { id };
    unshare(UnshareFlags::NEWUSER).map_err(during("make a user namespace"))?;
    let map = |id| format!("{} {id} 1", inner(id));
    let files = [("setgroups", "deny".into()), ("uid_map", map(uid)), ("gid_map", map(gid))];
    for (name, text) in files {
        std::fs::write(format!("/proc/self/{name}"), text).map_err(during("map the user"))?;
    }
    Ok((inner(uid), inner(gid)))
}
