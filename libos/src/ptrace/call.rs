//! The syscalls of a traced thread.

use sedge_pal::cpu::{self, Registers};
use sedge_pal::time::timer::HostTimer;
use syscalls::Sysno;

use super::abi::{CallStop, NO_CALL, Options, Request};
use super::state::{local, options, resumed_by};
use super::{step, stop, watch};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::call::Restart;

/// A syscall's number and arguments.
pub(crate) type Call = (u64, [u64; 6]);

fn set_result(rax: u64) {
    cpu::change_registers(&Registers { rax, ..cpu::registers() });
}

/// The call as the tracer has left it, or `None` if it is to be skipped.
fn chosen(task: &Task) -> Option<Call> {
    let number = local(task).call.get();
    (number as i32 != -1 && !task.must_exit()).then(|| (number, cpu::registers().arguments()))
}

/// Makes the stop at the entry of a call.
pub(crate) fn enter(task: &Task, number: u64) -> Option<Call> {
    step::enter(task);
    local(task).call.set(number);
    set_result(ENOSYS.to_register());
    let request = resumed_by(task);
    if request == Request::PTRACE_SYSCALL || request.emulates() {
        stop::at_call(task, CallStop::Entry);
    }
    chosen(task).filter(|_| !request.emulates())
}

/// For `SECCOMP_RET_TRACE`. Gives `ENOSYS` if no tracer wants it.
pub(crate) fn for_seccomp(task: &Task, data: u32) -> Result<Option<Call>> {
    if !options(task).has_event(libc::PTRACE_EVENT_SECCOMP) {
        return Err(ENOSYS);
    }
    local(task).call_stop.set(CallStop::Seccomp);
    stop::event(task, libc::PTRACE_EVENT_SECCOMP, data.into());
    Ok(chosen(task))
}

pub(crate) fn suspends_seccomp(task: &Task) -> bool {
    options(task).contains(Options::PTRACE_O_SUSPEND_SECCOMP)
}

/// Lets a call begin although signals have come during its stop, as Linux does. If it sleeps, the
/// result wakes it for them.
pub(crate) fn begin(task: &Task) -> Option<HostTimer> {
    const PATIENCE_NANOSECONDS: i64 = 2_000_000;
    let timer = pal::thread::take_attention().then(|| {
        crate::process::signal::route::collect(task);
        stop::is_due(task)
            .then(|| watch::timer(PATIENCE_NANOSECONDS, Some(pal::thread::host_tid())))
    });
    timer.flatten()?.or_else(|| {
        pal::thread::want_attention();
        None
    })
}

/// How Linux ends this call when it is interrupted. The handlers say `EINTR` for all that a signal
/// handler ends, since no other interruption reaches an untraced thread.
pub(crate) fn restart_code(task: &Task, (number, arguments): Call, cause: Errno) -> Errno {
    use Sysno::*;
    let is_absolute = arguments[1] as i32 & libc::TIMER_ABSTIME != 0;
    match Sysno::new(number as u32 as usize).filter(|_| cause == EINTR) {
        Some(
            pause | rt_sigsuspend | select | pselect6 | ppoll | msgrcv | msgsnd | io_pgetevents,
        ) => Errno::ERESTARTNOHAND,
        Some(clock_nanosleep) if is_absolute => Errno::ERESTARTNOHAND,
        Some(nanosleep | clock_nanosleep | poll | futex) => {
            let end = pal::time::clock::last_end();
            task.call().restart.set(Some(Restart { number, arguments, end }));
            Errno::ERESTART_RESTARTBLOCK
        }
        Some(restart_syscall) if task.call().restart.get().is_some() => {
            Errno::ERESTART_RESTARTBLOCK
        }
        _ => cause,
    }
}

/// Makes the stop at the exit of a call, and returns its rax. `made` is the call with its result,
/// unless it was skipped.
pub(crate) fn leave(task: &Task, made: Option<(Call, Result<u64>)>) -> u64 {
    if let Some((call, result)) = made {
        set_result(result.unwrap_or_else(|error| restart_code(task, call, error).to_register()));
        if call.0 == libc::SYS_rt_sigreturn as u64 {
            local(task).call.set(NO_CALL);
        }
    }
    if !task.is_exiting() && !task.must_exit() {
        stop::after_call(task);
        stop::note_restart(task);
    }
    pal::thread::want_attention();
    cpu::registers().rax
}
