//! Waiting for children. Zombies are the host's; reaping one frees its guest pid.

use core::fmt::{self, Formatter};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::process::{Children, Usage};
use sedge_pal::signal::SigInfo;

use crate::base::abi::Show;
use crate::base::abi::signal::Signal;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::process::Task;
use crate::process::children::translate;
use crate::process::groups::host_group;
use crate::ptrace::wait::{Found, Waiter, Whom};

flags! {
    WaitOptions: u32 { WNOHANG, WSTOPPED, WEXITED, WCONTINUED, WNOWAIT, __WNOTHREAD, __WALL, __WCLONE }
}

constants! { IdType: u32 { P_ALL, P_PID, P_PGID, P_PIDFD } }

abi_newtype!(Status: i32);

impl Show for Status {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.0 & 0x7f, self.0 >> 8) {
            (0, code) => write!(f, "[exited with {code}]"),
            (0x7f, 0xff) => f.write_str("[continued]"),
            (0x7f, signal) => write!(f, "[stopped by {}]", Signal(signal)),
            (signal, _) => write!(f, "[killed by {}]", Signal(signal)),
        }
    }
}

syscalls! { Process:
    wait4(pid: Pid, status: Option<Out<Status>>, options: WaitOptions, usage: Option<Out<Usage>>), blocking;
    waitid(kind: IdType, id: i32, info: Option<Out<SigInfo>>, options: WaitOptions, usage: Option<Out<Usage>>),
        blocking;
}

fn wait(
    task: &Task,
    whom: Whom,
    children: Result<Children<'_>>,
    options: WaitOptions,
) -> Result<Found> {
    let waiter = Waiter { task, whom, children, options: options.0 as i32 };
    let is_reaped = !options.contains(WaitOptions::WNOWAIT);
    task.thread().is_waiting.store(true, SeqCst);
    let found = task.block(|| match task.registry().has_traced() {
        true => waiter.wait(),
        false => {
            let found = pal::process::wait(children?, options.0)?;
            Ok(found.map(|(info, usage)| (translate(task, info, is_reaped), usage)))
        }
    });
    task.thread().is_waiting.store(false, Relaxed);
    match found {
        // The signal may be the SIGCHLD for what there is to report.
        Err(cause) if cause.is_interruption() && task.registry().has_traced() => {
            let waiter = Waiter { options: waiter.options | libc::WNOHANG, ..waiter };
            waiter.wait()?.map(Some).ok_or(cause)
        }
        found => found,
    }
}

fn group_of_caller(task: &Task, group: Pid) -> Pid {
    if group == 0 { task.member().record.group.get().0 } else { group }
}

fn one_process(task: &Task, pid: Pid) -> Result<Children<'static>> {
    let member = task.registry().process(pid).ok().filter(|member| member.pid == pid);
    member.map(|member| Children::Process(member.host)).ok_or(ECHILD)
}

fn one_group(task: &Task, group: Pid) -> Result<Children<'static>> {
    let (registry, own) = (task.registry(), task.member());
    // A zombie stays behind when the first group moves on the host.
    let is_left_behind = |member: &Member| {
        member.record.parent.get().1 == own.host
            && pal::process::group_of(member.host) != Ok(member.record.group.get().1)
            && pal::process::remote::has_ended(member.host)
    };
    let host = match own.record.group.get() {
        (own, _) if own == group => HostPid::CURRENT,
        _ => host_group(task, group).map_err(|_| ECHILD)?,
    };
    let zombie = (group == registry.first_group.get().0)
        .then(|| registry.group(group).find(is_left_behind))
        .flatten();
    Ok(zombie.map_or(Children::Group(host), |zombie| Children::Process(zombie.host)))
}

fn on_host(task: &Task, whom: Whom) -> Result<Children<'static>> {
    match whom {
        Whom::Any => Ok(Children::Any),
        Whom::Thread(pid) => one_process(task, pid),
        Whom::Group(group) => one_group(task, group),
    }
}

fn wait4(
    task: &Task,
    pid: Pid,
    status: Option<Out<Status>>,
    options: WaitOptions,
    usage: Option<Out<Usage>>,
) -> Result<Pid> {
    if options.known()?.intersects(WaitOptions::WEXITED | WaitOptions::WNOWAIT) {
        return Err(EINVAL);
    }
    let whom = match pid {
        1.. => Whom::Thread(pid),
        -1 => Whom::Any,
        _ => Whom::Group(group_of_caller(task, pid.checked_neg().ok_or(ESRCH)?)),
    };
    let Some((info, used)) = wait(task, whom, on_host(task, whom), options | WaitOptions::WEXITED)?
    else {
        return Ok(0);
    };
    let value = info.fields[1] as i32;
    let word = match info.code {
        libc::CLD_EXITED => value << 8,
        libc::CLD_KILLED => value,
        libc::CLD_DUMPED => value | 0x80,
        libc::CLD_CONTINUED => 0xffff,
        _ => value << 8 | 0x7f,
    };
    status.map_or(Ok(()), |status| status.write(&Status(word)))?;
    usage.map_or(Ok(()), |usage| usage.write(&used))?;
    Ok(info.fields[0] as Pid)
}

fn waitid(
    task: &Task,
    kind: IdType,
    id: i32,
    info: Option<Out<SigInfo>>,
    options: WaitOptions,
    usage: Option<Out<Usage>>,
) -> Result<()> {
    /// Linux writes the fields up to `si_status`.
    const WRITTEN: usize = 28;
    if !options
        .known()?
        .intersects(WaitOptions::WEXITED | WaitOptions::WSTOPPED | WaitOptions::WCONTINUED)
    {
        return Err(EINVAL);
    }
    let mut pidfd = None;
    let whom = match (kind, id) {
        (IdType::P_ALL, _) => Whom::Any,
        (IdType::P_PID, 1..) => Whom::Thread(id),
        (IdType::P_PGID, 0..) => Whom::Group(group_of_caller(task, id)),
        (IdType::P_PIDFD, 0..) => {
            let file = pidfd.insert(task.file(Fd(id))?);
            let target = task
                .registry()
                .has_traced()
                .then(|| crate::objects::pidfd::target(task, file).ok());
            Whom::Thread(target.flatten().map_or(0, |(_, tid)| tid))
        }
        _ => return Err(EINVAL),
    };
    let children =
        pidfd.as_ref().map_or_else(|| on_host(task, whom), |it| Ok(Children::Pidfd(&it.host)));
    let found = wait(task, whom, children, options)?;
    if let (Some((_, used)), Some(usage)) = (&found, usage) {
        usage.write(used)?;
    }
    let found = found.map_or_else(SigInfo::default, |(found, _)| found);
    info.map_or(Ok(()), |info| {
        pal::guest::write(info.0, &zerocopy::IntoBytes::as_bytes(&found)[..WRITTEN])
    })
}
