//! Runs a command as under Docker's defaults, without an engine or an image.
//!
//! The private functions run between `fork` and `exec`, and make only syscalls.

mod profile;

use std::ffi::CStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null;

use libc::{
    MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_PRIVATE, MS_RDONLY, MS_REC, c_long, c_ulong,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;

/// Makes the command pid 1 of a container that has the host's files and network.
///
/// It gets Docker's seccomp profile, capabilities, `/dev/shm` and `/proc`. The user stays the same,
/// as with `docker run --user`. Killing the child kills the container. Death by signal N shows as
/// status 128+N. The command fails to start on a host that forbids namespaces.
pub fn in_container(command: &mut Command) -> &mut Command {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let maps = (uid != 0).then(|| (format!("{uid} {uid} 1"), format!("{gid} {gid} 1")));
    let filter = profile::filter();
    let enter = move || {
        unshare(maps.as_ref())?;
        become_pid_1()?;
        mount_all()?;
        filter.install()?;
        limit_capabilities()
    };
    // SAFETY: `enter` makes only syscalls.
    unsafe { command.pre_exec(enter) }
}

/// Whether this host lets [`in_container`] make one.
pub fn can_make_containers() -> bool {
    in_container(&mut Command::new("true")).status().is_ok()
}

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// `maps` are the uid and gid maps of a user namespace, for a user who needs one.
fn unshare(maps: Option<&(String, String)>) -> io::Result<()> {
    let user = maps.map_or(0, |_| libc::CLONE_NEWUSER);
    let others = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
    // SAFETY: touches neither memory nor the fd table.
    check(unsafe { libc::unshare(user | others) })?;
    if let Some((uid, gid)) = maps {
        for (path, text) in [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", uid),
            (c"/proc/self/gid_map", gid),
        ] {
            let file = rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
    }
    Ok(())
}

/// Returns in a child. The parent stays outside, and ends with the child's status.
fn become_pid_1() -> io::Result<()> {
    // SAFETY: this process has one thread, and both sides go on to make only syscalls.
    let Some(child) = Pid::from_raw(check(unsafe { libc::fork() })? as i32) else {
        return Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    };
    // SAFETY: no fd is used again. `spawn` returns only once its pipe is closed here too.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
    let end =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    let status = end.ok().flatten().and_then(|(_, status)| {
        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
    });
    // SAFETY: ends the process.
    unsafe { libc::_exit(status.unwrap_or(125)) }
}

fn mount(source: &CStr, target: &CStr, flags: c_ulong, options: Option<&CStr>) -> io::Result<()> {
    let (source, options) = (source.as_ptr(), options.map_or(null(), CStr::as_ptr));
    // SAFETY: reads the strings. A new file system is named by its type.
    check(unsafe { libc::mount(source, target.as_ptr(), source, flags, options.cast()) }).map(drop)
}

fn mount_all() -> io::Result<()> {
    let inert = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    mount(c"none", c"/", MS_REC | MS_PRIVATE, None)?;
    mount(c"proc", c"/proc", inert, None)?;
    mount(c"tmpfs", c"/dev/shm", inert, Some(c"size=64m,mode=1777"))?;
    let kind = |path| rustix::fs::stat(path).map(|file| FileType::from_raw_mode(file.st_mode)).ok();
    for &path in profile::READ_ONLY.iter().filter(|path| kind(**path).is_some()) {
        mount(path, path, MS_BIND | MS_REC, None)?;
        make_read_only(path)?;
    }
    for &path in profile::MASKED {
        match kind(path) {
            Some(FileType::Directory) => mount(c"tmpfs", path, MS_RDONLY, None)?,
            Some(_) => mount(c"/dev/null", path, MS_BIND, None)?,
            None => {}
        }
    }
    Ok(())
}

fn make_read_only(path: &CStr) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (call, size) = (libc::SYS_mount_setattr, size_of_val(&change));
    // SAFETY: reads the path and `change`.
    check(unsafe {
        libc::syscall(call, libc::AT_FDCWD, path.as_ptr(), libc::AT_RECURSIVE, &change, size)
    })
    .map(drop)
}

/// Root has the bounding set after `exec`, and others have nothing.
fn limit_capabilities() -> io::Result<()> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|&capability| !profile::CAPABILITIES.contains(capability)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // The kernel has no such capability.
            Ok(()) | Err(Errno::INVAL) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let mut sets = rustix::thread::capabilities(None)?;
    sets.inheritable = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
