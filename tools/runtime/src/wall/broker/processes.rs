//! Changes to processes, allowed for those that descend from the reaper.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags};
use sedge_pal::HostPid;
use sedge_pal::broker::{ProcessChange, TaskSetting};
use sedge_pal::errno::{EINVAL, EPERM, ESRCH};
use sedge_pal::file::fcntl::{F_OWNER_PGRP, Owner};
use sedge_pal::guest::Source;
use sedge_pal::process::group_of;
use sedge_pal::thread::schedule::Scheduled;
use sedge_pal::{HostFd, Result, signal};

use super::errno;
use crate::host::{self, pal_pid};

fn check_process(target: Pid) -> Result<()> {
    let reaper = rustix::process::getpid();
    if target == reaper || host::descends_from(target, reaper) {
        return Ok(());
    }
    // Asked last, since one that is reaped during the look above has no parent either.
    host::status(target).filter(|status| !status.state.is_dead()).map_or(Err(ESRCH), |_| Err(EPERM))
}

/// A guest can join another group of its session, so each member counts.
fn check_group(group: Pid) -> Result<()> {
    let members = host::processes().filter(|&pid| group_of(pal_pid(pid)) == Ok(pal_pid(group)));
    members.map(check_process).find(|result| *result == Err(EPERM)).unwrap_or(Ok(()))
}

pub(super) fn change(id: HostPid, change: ProcessChange<'_>, file: Option<&HostFd>) -> Result<()> {
    match (Pid::from_raw(id.raw().max(0)), change) {
        (Some(group), ProcessChange::KillGroup(_) | ProcessChange::Own(F_OWNER_PGRP))
            if id.raw() > 1 =>
        {
            check_group(group)
        }
        (_, ProcessChange::Own(_)) if id == HostPid::NONE => Ok(()),
        (_, ProcessChange::KillGroup(_) | ProcessChange::Own(F_OWNER_PGRP)) | (None, _) => {
            Err(ESRCH)
        }
        (Some(target), _) => check_process(target),
    }?;
    let thread = Scheduled(id);
    match change {
        ProcessChange::Limit(resource, new) => {
            sedge_pal::process::prlimit(id, resource, Some(&new)).map(drop)
        }
        ProcessChange::Nice(nice) => thread.set_nice(nice),
        ProcessChange::IoPriority(priority) => thread.set_io_priority(priority),
        ProcessChange::Affinity(mask) => thread.set_affinity(Source::own(mask)),
        ProcessChange::Policy(policy, priority) => thread.set_policy(policy, priority),
        ProcessChange::Attributes(given) => {
            // The host reads as much as the struct says, up to a page, and may correct that size.
            let mut page = [0_u8; 4096];
            page.iter_mut().zip(given).for_each(|(to, from)| *to = *from);
            // SAFETY: touches only the page.
            match unsafe { libc::syscall(libc::SYS_sched_setattr, id.raw(), page.as_mut_ptr(), 0) }
            {
                0 => Ok(()),
                _ => Err(errno(std::io::Error::last_os_error())),
            }
        }
        // The host checks that the thread is the process's.
        ProcessChange::Queue(thread, info) => signal::queue(id, thread, &info),
        ProcessChange::KillThread(thread, number) => signal::kill_thread(id, thread, number),
        ProcessChange::KillGroup(number) => signal::send_to_group(id, number),
        ProcessChange::Own(kind) => file.ok_or(EINVAL)?.set_signal_owner(Owner { kind, pid: id }),
    }
}

/// `proc` is the launcher's, since the instance's is read-only. It may number processes in another way.
pub(super) fn set(proc: &OwnedFd, id: HostPid, setting: TaskSetting, value: i64) -> Result<()> {
    let target = Pid::from_raw(id.raw().max(0)).ok_or(ESRCH)?;
    let pidfd = rustix::process::pidfd_open(target, PidfdFlags::empty()).map_err(errno)?;
    check_process(target)?;
    if target == rustix::process::getpid() {
        return Err(EPERM);
    }
    let open = |path: String, flags| {
        rustix::fs::openat(proc, path, flags | OFlags::CLOEXEC, Mode::empty()).map_err(errno)
    };
    let number = || {
        let info = open(format!("self/fdinfo/{}", pidfd.as_raw_fd()), OFlags::RDONLY)?;
        let info = io::read_to_string(std::fs::File::from(info)).map_err(errno)?;
        let number = info.lines().find_map(|line| line.strip_prefix("Pid:\t")?.parse::<u32>().ok());
        number.ok_or(ESRCH)
    };
    let file = open(format!("{}/{}", number()?, setting.name()), OFlags::WRONLY)?;
    // If it still has its number, that has not gone to another process since the check.
    number()?;
    rustix::io::write(file, value.to_string().as_bytes()).map(drop).map_err(errno)
}
