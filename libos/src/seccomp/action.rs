//! Runs a thread's filters on a call, and does what they say.

use libc::{
    SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO,
    SECCOMP_RET_KILL_THREAD, SECCOMP_RET_LOG, SECCOMP_RET_TRACE, SECCOMP_RET_TRAP,
    SECCOMP_RET_USER_NOTIF,
};
use sedge_pal::cpu;
use sedge_pal::signal::SigInfo;

use super::bpf::{self, Data};
use super::notify;
use crate::base::abi::signal::plain_info;
use crate::base::abi::syscall_name;
use crate::base::prelude::*;
use crate::process::signal::deliver::force;
use crate::process::{Task, exit, thread_exit};
use crate::ptrace::call::Call;
use crate::ptrace::{self, AUDIT_ARCH_X86_64};

pub(crate) enum Verdict {
    Make(Call),
    Answer(Result<u64>),
    /// The result is what the tracer has left in rax.
    Skip,
}

const SYS_SECCOMP: i32 = 1;

fn data_of((number, arguments): Call) -> Data {
    let head =
        [u64::from(number as u32) | u64::from(AUDIT_ARCH_X86_64) << 32, cpu::registers().rip];
    let words: [u64; 8] =
        core::array::from_fn(|at| if at < 2 { head[at] } else { arguments[at - 2] });
    zerocopy::transmute!(words)
}

fn kill(task: &Task, (number, _): Call, info: &SigInfo, is_thread_alone: bool) -> Verdict {
    tracing::warn!("the program's own seccomp filter kills it for {}", syscall_name(number));
    if !is_thread_alone || !task.has_other_threads() {
        exit::die_of(task, info);
    }
    thread_exit::exit_thread(task, 0);
    Verdict::Answer(Ok(0))
}

pub(crate) fn judge(task: &Task, call: Call) -> Verdict {
    if ptrace::call::suspends_seccomp(task) {
        Verdict::Make(call)
    } else {
        apply(task, call, false)
    }
}

/// A call that a tracer has seen may have been changed, and so is judged again.
fn apply(task: &Task, call: Call, was_traced: bool) -> Verdict {
    use libc::{SYS_exit, SYS_read, SYS_rt_sigreturn, SYS_write};
    let (seccomp, data) = (task.thread().seccomp(), data_of(call));
    if seccomp.implies_no_new_privileges && !task.credentials().no_new_privileges {
        let _ =
            task.change_credentials(|own| Ok(core::mem::replace(&mut own.no_new_privileges, true)));
    }
    if seccomp.is_strict
        && ![SYS_read, SYS_write, SYS_exit, SYS_rt_sigreturn].contains(&data[0].into())
    {
        return kill(task, call, &plain_info(libc::SIGKILL, libc::SI_KERNEL), true);
    }
    // The most severe action counts, and of those the newest filter's.
    let results =
        seccomp.filters().iter().rev().map(|filter| (bpf::run(&filter.program, &data), filter));
    let Some((result, filter)) =
        results.min_by_key(|(result, _)| (result & SECCOMP_RET_ACTION_FULL) as i32)
    else {
        return Verdict::Make(call);
    };
    let value = result & SECCOMP_RET_DATA;
    let fields = [cpu::registers().rip, u64::from(data[0]) | u64::from(data[1]) << 32, 0, 0];
    let info = SigInfo { errno: value as i32, fields, ..plain_info(libc::SIGSYS, SYS_SECCOMP) };
    match result & SECCOMP_RET_ACTION_FULL {
        SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => Verdict::Make(call),
        SECCOMP_RET_TRACE if was_traced => Verdict::Make(call),
        SECCOMP_RET_TRACE => match ptrace::call::for_seccomp(task, value) {
            Ok(Some(changed)) => apply(task, changed, true),
            Ok(None) => Verdict::Skip,
            Err(error) => Verdict::Answer(Err(error)),
        },
        SECCOMP_RET_ERRNO => {
            let rax = u64::from(value.min(4095)).wrapping_neg();
            tracing::debug!(
                "the program's own seccomp filter answers {} with {}",
                syscall_name(call.0),
                rax as i64
            );
            Verdict::Answer(Ok(rax))
        }
        SECCOMP_RET_TRAP => {
            force(task, &info);
            Verdict::Answer(Ok(call.0))
        }
        SECCOMP_RET_USER_NOTIF => notify::ask(task, filter, &data)
            .transpose()
            .map_or(Verdict::Make(call), Verdict::Answer),
        action => kill(task, call, &info, action == SECCOMP_RET_KILL_THREAD),
    }
}
