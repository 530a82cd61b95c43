//! Process descriptors. Each is the host's, and the host says which process it stands for.

use sedge_pal::process::remote;
use sedge_pal::signal::SigInfo;

use super::host::HostObject;
use crate::base::abi::signal::{FullSigInfo, Signal};
use crate::base::credentials::shown::Shown;
use crate::base::prelude::*;
use crate::base::registry::{Member, PID_MAX};
use crate::base::span::Span;
use crate::base::state::{Outcome, refuse};
use crate::base::{schema, text};
use crate::process::Task;
use crate::process::remote::{inspected, label_of};
use crate::process::signal::kill;
use crate::vfs::saver::{Description, Dump, Restore, Saved, Saver, Saving, save_each};
use crate::vfs::{Appearance, File, Location};

syscalls! { Process:
    pidfd_open(pid: Pid, flags: OpenFlags);
    pidfd_send_signal(fd: Fd, signal: Signal, info: Option<In<FullSigInfo>>, scope: Scope);
    pidfd_getfd(fd: Fd, target: Fd, flags: u32);
}

flags! { OpenFlags: u32 { PIDFD_NONBLOCK, PIDFD_THREAD } }
flags! { Scope: u32 { PIDFD_SIGNAL_THREAD, PIDFD_SIGNAL_THREAD_GROUP, PIDFD_SIGNAL_PROCESS_GROUP } }

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PidFd;

impl HostObject for PidFd {
    const NAME: &str = "pidfd";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.anon_inode == b"[pidfd]").then_some(Self)
    }

    fn saving() -> Saving {
        Saving::by::<Self>()
    }

    fn ioctl(&self, task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
        /// The request has the size of the guest's struct in these bits.
        const SIZE: u32 = 0x3fff << 16;
        const PIDFD_GET_INFO: u32 = 0xc000_ff0b;
        match (code & !SIZE, ((code & SIZE) >> 16) as usize) {
            (PIDFD_GET_INFO, size) if size >= size_of::<Info>() => {
                report(task, file, InOut::new(GuestAddr(argument)), size).map(|()| 0)
            }
            _ => super::host::ioctl::request(task, file, code, argument),
        }
    }
}

flags! { InfoParts: u64 { PIDFD_INFO_PID = 1, PIDFD_INFO_CREDS = 2 } }

abi_struct! {
    /// The first version of Linux's `struct pidfd_info`. Each pair is a user and a group.
    Info {
        mask: InfoParts,
        _cgroup: u64,
        pid: Pid,
        tgid: Pid,
        ppid: Pid,
        real: [u32; 2],
        effective: [u32; 2],
        saved: [u32; 2],
        filesystem: [u32; 2],
        _exit_code: i32,
    }
}

/// `PIDFD_GET_INFO`. The mask tells the guest which parts it has got.
fn report(task: &Task, pidfd: &File, to: InOut<Info>, size: usize) -> Result<()> {
    if to.0.is_null() {
        return Err(EINVAL);
    }
    In::<u64>::new(to.0).read()?;
    let (member, tid) = target(task, pidfd)?;
    let Shown { uid, gid, .. } = task.credentials_of(&member, tid);
    to.write(&Info {
        mask: InfoParts::all(),
        _cgroup: 0,
        pid: tid,
        tgid: member.pid,
        ppid: member.record.parent.get().0,
        real: [uid.real, gid.real],
        effective: [uid.effective, gid.effective],
        saved: [uid.saved, gid.saved],
        filesystem: [uid.filesystem, gid.filesystem],
        _exit_code: 0,
    })?;
    pal::guest::write(to.at(1).0, &vec![0; size - size_of::<Info>()])
}

impl Saver for PidFd {
    type State = schema::PidFd;
    const IS_PER_FD: bool = true;

    fn save(all: &[&Description], dump: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>> {
        let registry = Task::of(dump.caller).registry();
        save_each(all, |it| match remote::pidfd_target(&it.fd).map(|host| registry.by_host(host)) {
            Ok(Some(member)) => Ok((member.pid, format!("pidfd of process {}", member.pid))),
            _ => refuse("a pidfd of a thread, or of a process that is gone, cannot be saved"),
        })
    }

    fn restore(all: &[Saved<Self::State>], restore: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        let open = |&Saved { state: pid, flags, .. }: &Saved<Pid>| {
            let host = Task::of(restore.caller).registry().process(pid)?.host;
            pal::process::open_pidfd(
                host,
                flags as u32 & (libc::PIDFD_NONBLOCK | libc::PIDFD_THREAD),
            )
        };
        Ok(all.iter().map(open).collect::<Result<_>>()?)
    }
}

fn guest_tid(task: &Task, host: HostPid) -> Option<Pid> {
    let registry = task.registry();
    let as_thread =
        || (1..PID_MAX).find(|&tid| registry.thread(tid).is_ok_and(|(_, found)| found == host));
    registry.by_host(host).map(|member| member.pid).or_else(as_thread)
}

/// The process or thread that a pidfd stands for. One outside the instance counts as gone.
pub(crate) fn target(task: &Task, pidfd: &File) -> Result<(Member, Pid)> {
    pidfd.require::<PidFd>(EBADF)?;
    let tid = guest_tid(task, pal::process::remote::pidfd_target(&pidfd.host)?).ok_or(ESRCH)?;
    Ok((task.registry().process(tid)?, tid))
}

/// A directory `/proc/PID` serves for sending signals too.
fn signalled(task: &Task, file: &File) -> Result<(Member, Pid)> {
    let Location::Virtual(node) = file.operations().location() else { return target(task, file) };
    let pid = node.path.strip_prefix(b"/proc/").and_then(text::decimal).ok_or(EBADF)?;
    Ok((task.registry().process(pid)?, pid))
}

fn pidfd_open(task: &Task, pid: Pid, flags: OpenFlags) -> Result<Fd> {
    let (_, host) = if flags.known().is_ok() && pid > 0 {
        task.registry().thread(pid)?
    } else {
        return Err(EINVAL);
    };
    task.files().install(File::new(pal::process::open_pidfd(host, flags.0)?, PidFd), true)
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
    let file = copy_file(task, &pidfd, target(task, &pidfd)?.1, wanted)?;
    Ok(task.install_received(task.files().reserve()?, file, true))
}

/// A duplicate of an fd of the process that `pidfd` and `tid` both stand for.
fn copy_file(task: &Task, pidfd: &File, tid: Pid, fd: Fd) -> Result<File> {
    const LONGEST: u64 = 2 * libc::PATH_MAX as u64;
    let (member, thread) = inspected(task, tid)?;
    if member.pid == task.pid() {
        return task.file(fd)?.duplicate();
    }
    let label = label_of(task, &member, tid, fd)?;
    let host = remote::copy_fd(&pidfd.host, label.host_fd())?;
    let Span { start, end } = label.description;
    let mut description = vec![0; end.saturating_sub(start).min(LONGEST) as usize];
    remote::peek(thread, start, &mut description)?;
    label.file(&description, host)
}
