//! Waiting for children. Zombies are the host's; reaping one frees its guest pid.

use core::fmt::{self, Formatter};

use sedge_pal::process::{Children, Usage};
use sedge_pal::signal::SigInfo;

use crate::base::abi::Show;
use crate::base::abi::signal::{Signal, sender_field};
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::process::Task;
use crate::process::children::forget;
use crate::process::groups::host_group;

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

fn has_ended(info: &SigInfo) -> bool {
    matches!(info.code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED)
}

/// Puts the guest's ids into what the host reported, and frees them if the child is gone.
fn translate(task: &Task, mut info: SigInfo, is_reaped: bool) -> SigInfo {
    let member = task.registry().by_host(HostPid::from_raw(info.fields[0] as i32));
    let uid = member.map_or(0, |member| member.record.credentials.get().uid.real);
    info.fields[0] = sender_field(member.map_or(0, |member| member.pid), uid);
    if let Some(member) = member.filter(|_| is_reaped && has_ended(&info)) {
        forget(task, &member);
    }
    info
}

fn wait(
    task: &Task,
    children: Children<'_>,
    options: WaitOptions,
) -> Result<Option<(SigInfo, Usage)>> {
    let found = task.block(|| pal::process::wait(children, options.0))?;
    let is_reaped = !options.contains(WaitOptions::WNOWAIT);
    Ok(found.map(|(info, usage)| (translate(task, info, is_reaped), usage)))
}

fn one_process(task: &Task, pid: Pid) -> Result<Children<'static>> {
    let member = task.registry().process(pid).ok().filter(|member| member.pid == pid);
    member.map(|member| Children::Process(member.host)).ok_or(ECHILD)
}

/// 0 is the caller's group, to the host as well.
fn one_group(task: &Task, group: Pid) -> Result<Children<'static>> {
    let (registry, own) = (task.registry(), task.member());
    let group = if group == 0 { own.record.group.get().0 } else { group };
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
    let children = match pid {
        1.. => one_process(task, pid)?,
        -1 => Children::Any,
        _ => one_group(task, pid.checked_neg().ok_or(ESRCH)?)?,
    };
    let Some((info, used)) = wait(task, children, options | WaitOptions::WEXITED)? else {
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
    let pidfd;
    let children = match (kind, id) {
        (IdType::P_ALL, _) => Children::Any,
        (IdType::P_PID, 1..) => one_process(task, id)?,
        (IdType::P_PGID, 0..) => one_group(task, id)?,
        (IdType::P_PIDFD, 0..) => {
            pidfd = task.file(Fd(id))?;
            Children::Pidfd(&pidfd.host)
        }
        _ => return Err(EINVAL),
    };
    let found = wait(task, children, options)?;
    if let (Some((_, used)), Some(usage)) = (&found, usage) {
        usage.write(used)?;
    }
    let found = found.map_or_else(SigInfo::default, |(found, _)| found);
    info.map_or(Ok(()), |info| {
        pal::guest::write(info.0, &zerocopy::IntoBytes::as_bytes(&found)[..WRITTEN])
    })
}
