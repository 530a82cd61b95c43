//! Process descriptors. Each is the host's, and the host says which process it stands for.

use sedge_pal::signal::SigInfo;

use super::peer;
use crate::fd::Kind;
use crate::prelude::*;
use crate::registry::{Member, PID_MAX};
use crate::signal::abi::FullSigInfo;
use crate::signal::{Signal, kill};

syscalls! { Process:
    pidfd_open(pid: Pid, flags: OpenFlags);
    pidfd_send_signal(fd: Fd, signal: Signal, info: Option<In<FullSigInfo>>, scope: Scope);
    pidfd_getfd(fd: Fd, target: Fd, flags: u32), partial("another process's signalfd cannot be read");
}

flags! { OpenFlags: u32 { PIDFD_NONBLOCK, PIDFD_THREAD } }
flags! { Scope: u32 { PIDFD_SIGNAL_THREAD, PIDFD_SIGNAL_THREAD_GROUP, PIDFD_SIGNAL_PROCESS_GROUP } }

fn guest_tid(task: &Task, host: HostPid) -> Option<Pid> {
    let registry = task.registry();
    let as_thread =
        || (1..PID_MAX).find(|&tid| registry.thread(tid).is_ok_and(|(_, found)| found == host));
    registry.by_host(host).map(|member| member.pid).or_else(as_thread)
}

/// The process or thread that a pidfd stands for. One outside the instance counts as gone.
pub(crate) fn target(task: &Task, pidfd: &File) -> Result<(Member, Pid)> {
    let tid = guest_tid(task, pal::process::remote::pidfd_target(&pidfd.host)?).ok_or(ESRCH)?;
    Ok((task.registry().process(tid)?, tid))
}

/// A directory `/proc/PID` serves for sending signals too.
fn signalled(task: &Task, file: &File) -> Result<(Member, Pid)> {
    let Kind::Pseudo(node) = &file.kind else { return target(task, file) };
    let number =
        node.path.strip_prefix(b"/proc/").and_then(|name| str::from_utf8(name).ok()?.parse().ok());
    let pid = number.ok_or(EBADF)?;
    Ok((task.registry().process(pid)?, pid))
}

fn pidfd_open(task: &Task, pid: Pid, flags: OpenFlags) -> Result<Fd> {
    let (_, host) = if flags.known().is_ok() && pid > 0 {
        task.registry().thread(pid)?
    } else {
        return Err(EINVAL);
    };
    task.process
        .files
        .install(File::new(pal::process::open_pidfd(host, flags.0)?, Kind::Plain), true)
}

fn pidfd_send_signal(
    task: &Task,
    fd: Fd,
    signal: Signal,
    info: Option<In<FullSigInfo>>,
    scope: Scope,
) -> Result<()> {
    if scope.known()?.0.count_ones() > 1 {
        return Err(EINVAL);
    }
    let file = task.file(fd)?;
    let (member, tid) = signalled(task, &file)?;
    let is_thread = OpenFlags(file.host.status_flags()?).contains(OpenFlags::PIDFD_THREAD);
    let scope = if scope.is_empty() && is_thread { Scope::PIDFD_SIGNAL_THREAD } else { scope };
    let info = match info {
        Some(info) if In::<SigInfo>::new(info.0).read()?.signal != signal.0 => return Err(EINVAL),
        Some(info) => kill::from_guest(
            task,
            if scope == Scope::PIDFD_SIGNAL_PROCESS_GROUP { 0 } else { tid },
            signal,
            info,
        )?,
        None if scope == Scope::PIDFD_SIGNAL_THREAD => {
            kill::from_caller(task, signal, libc::SI_TKILL)
        }
        None => kill::from_caller(task, signal, libc::SI_USER),
    };
    match scope {
        Scope::PIDFD_SIGNAL_THREAD => kill::send_to_thread(task, None, tid, &info),
        Scope::PIDFD_SIGNAL_PROCESS_GROUP => kill::send_to_group(task, tid, &info),
        _ => kill::send_to_process(task, &member, &info),
    }
}

fn pidfd_getfd(task: &Task, fd: Fd, wanted: Fd, flags: u32) -> Result<Fd> {
    if flags != 0 {
        return Err(EINVAL);
    }
    let pidfd = task.file(fd)?;
    task.process
        .files
        .install(peer::copy_file(task, &pidfd, target(task, &pidfd)?.1, wanted)?, true)
}
