//! The slow way of a syscall, through all that watches the thread.

use sedge_pal::cpu;
use sedge_pal::thread::Reply;

use crate::base::prelude::*;
use crate::process::{Observers, Task};
use crate::ptrace::call::{self, Call};
use crate::seccomp::{self, Verdict};
use crate::{dispatch, paging, sharing, trace};

#[cold]
#[inline(never)]
pub(crate) fn syscall(task: &Task, number: u64, arguments: &[u64; 6]) -> Reply {
    let is_traced = task.is_traced();
    let verdict =
        match if is_traced { call::enter(task, number) } else { Some((number, *arguments)) } {
            Some(call) if task.is_observed_by(Observers::SECCOMP) => seccomp::judge(task, call),
            Some(call) => Verdict::Make(call),
            None => Verdict::Skip,
        };
    let made = match verdict {
        Verdict::Make(call) => {
            let _timer = is_traced.then(|| call::begin(task));
            Some((call, make(task, call)))
        }
        Verdict::Answer(result) => Some(((number, *arguments), result)),
        Verdict::Skip => None,
    };
    match made {
        _ if is_traced => Ok(call::leave(task, made)).into(),
        Some((_, result)) => result.into(),
        None => Ok(cpu::registers().rax).into(),
    }
}

fn make(task: &Task, (number, arguments): Call) -> Result<u64> {
    let dispatch = || match task.is_observed_by(Observers::LOG) {
        true => trace::observe(task, number, &arguments).result(),
        false => dispatch::dispatch(task, number, &arguments).result(),
    };
    let dispatch = || match task.is_observed_by(Observers::PAGER) {
        true => paging::around(task, number, &arguments, dispatch),
        false => dispatch(),
    };
    if task.is_observed_by(Observers::PEERS) {
        sharing::around(task, number, dispatch)
    } else {
        dispatch()
    }
}
