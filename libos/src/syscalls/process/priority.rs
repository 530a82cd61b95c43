//! Nice values and I/O priorities. A group or a user means its threads in this instance only.

use core::fmt::{self, Formatter};

use sedge_pal::thread::schedule::Scheduled;

use crate::base::abi::Show;
use crate::base::credentials::shown::Shown;
use crate::base::prelude::*;
use crate::base::registry::{Member, PID_MAX};
use crate::process::Task;

syscalls! { Process:
    getpriority(which: Which, who: i32);
    setpriority(which: Which, who: i32, nice: i32);
    ioprio_get(which: IoWhich, who: i32);
    ioprio_set(which: IoWhich, who: i32, priority: IoPriority);
}

constants! { Which: u32 { PRIO_PROCESS, PRIO_PGRP, PRIO_USER } }
constants! { IoWhich: u32 { IOPRIO_WHO_PROCESS = 1, IOPRIO_WHO_PGRP = 2, IOPRIO_WHO_USER = 3 } }
constants! {
    IoClass: u32 {
        IOPRIO_CLASS_NONE = 0, IOPRIO_CLASS_RT = 1, IOPRIO_CLASS_BE = 2, IOPRIO_CLASS_IDLE = 3,
    }
}

const CLASS_SHIFT: u32 = 13;

#[derive(Clone, Copy)]
struct IoPriority(u32);

impl Show for IoPriority {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "IOPRIO_PRIO_VALUE({}, {})",
            IoClass(self.0 >> CLASS_SHIFT),
            self.0 % (1 << CLASS_SHIFT)
        )
    }
}
value_arg!(IoPriority, |register| IoPriority(register as u32));

impl From<IoWhich> for Which {
    fn from(which: IoWhich) -> Self {
        Self(which.0.wrapping_sub(IoWhich::IOPRIO_WHO_PROCESS.0))
    }
}

/// The threads that `which` and `who` name, each with its credentials.
fn select(task: &Task, which: Which, who: i32) -> Result<Vec<(Shown, Scheduled)>> {
    let key = |member: &Member, shown: &Shown| match which {
        Which::PRIO_PGRP => member.record.group.get().0,
        _ => shown.uid.real as i32,
    };
    let thread = |tid| {
        let (member, host) = task.registry().thread(tid).ok()?;
        let shown = task.credentials_of(&member, tid);
        Some((key(&member, &shown), (shown, Scheduled(host))))
    };
    let own = task.credentials().shown();
    match which {
        Which::PRIO_PROCESS if who == 0 => Ok(vec![(own, Scheduled::CURRENT)]),
        Which::PRIO_PROCESS => Ok(thread(who).into_iter().map(|(_, it)| it).collect()),
        Which::PRIO_PGRP | Which::PRIO_USER => {
            let wanted = if who == 0 { key(&task.member(), &own) } else { who };
            let all = (1..PID_MAX).filter_map(thread);
            Ok(all.filter_map(|(key, it)| (key == wanted).then_some(it)).collect())
        }
        _ => Err(EINVAL),
    }
}

/// Changes each thread that it may. One failure fails the call, unless that thread has just ended.
fn change_each(
    task: &Task,
    which: Which,
    who: i32,
    change: impl Fn(Scheduled) -> Result<()>,
) -> Result<()> {
    let mut outcome = Err(ESRCH);
    for (shown, thread) in select(task, which, who)? {
        let is_allowed = task.credentials().may_schedule(&shown);
        let result = if is_allowed { change(thread) } else { Err(EPERM) };
        if outcome == Err(ESRCH) || result.is_err_and(|error| error != ESRCH) {
            outcome = result;
        }
    }
    outcome
}

fn getpriority(task: &Task, which: Which, who: i32) -> Result<u64> {
    select(task, which, who)?
        .iter()
        .filter_map(|(_, thread)| thread.priority().ok())
        .max()
        .ok_or(ESRCH)
}

fn setpriority(task: &Task, which: Which, who: i32, nice: i32) -> Result<()> {
    change_each(task, which, who, |thread| thread.set_nice(nice))
}

fn ioprio_get(task: &Task, which: IoWhich, who: i32) -> Result<u64> {
    // Among several, a thread that has set none counts with the one that its nice value implies.
    let effective = |thread: Scheduled| match thread.io_priority()? {
        0 if which != IoWhich::IOPRIO_WHO_PROCESS => {
            Ok(u64::from(IoClass::IOPRIO_CLASS_BE.0 << CLASS_SHIFT)
                | ((40 - thread.priority()?) / 5))
        }
        priority => Result::Ok(priority),
    };
    select(task, which.into(), who)?
        .into_iter()
        .filter_map(|(_, thread)| effective(thread).ok())
        .min()
        .ok_or(ESRCH)
}

fn ioprio_set(task: &Task, which: IoWhich, who: i32, priority: IoPriority) -> Result<()> {
    change_each(task, which.into(), who, |thread| thread.set_io_priority(priority.0))
}
