//! `prctl`.

use core::fmt::{self, Formatter};

use sedge_pal::process::prctl::Request;
use zerocopy::IntoBytes;

use crate::base::abi::signal::Signal;
use crate::base::abi::{Arg, Call, Hex};
use crate::base::credentials::capabilities::{
    AmbientRequest, Capabilities, Capability, SecureBits,
};
use crate::base::error::unsupported;
use crate::base::path::before_nul;
use crate::base::prelude::*;
use crate::process::Task;

syscalls! { Process:
    prctl(option: Setting, second: Operand, third: Operand, fourth: Operand, fifth: Operand),
        partial("syscall user dispatch, PR_SET_MDWE, PR_SET_VMA and PR_TSC_SIGSEGV get EINVAL");
}

constants! {
    Setting: u32 {
        PR_SET_PDEATHSIG, PR_GET_PDEATHSIG, PR_GET_DUMPABLE, PR_SET_DUMPABLE, PR_GET_KEEPCAPS,
        PR_SET_KEEPCAPS, PR_GET_TIMING, PR_SET_TIMING, PR_SET_NAME, PR_GET_NAME, PR_GET_SECCOMP,
        PR_SET_SECCOMP, PR_CAPBSET_READ, PR_CAPBSET_DROP, PR_GET_TSC, PR_SET_TSC, PR_GET_SECUREBITS,
        PR_SET_SECUREBITS, PR_SET_TIMERSLACK, PR_GET_TIMERSLACK, PR_TASK_PERF_EVENTS_DISABLE,
        PR_TASK_PERF_EVENTS_ENABLE, PR_MCE_KILL, PR_MCE_KILL_GET, PR_SET_MM, PR_SET_CHILD_SUBREAPER,
        PR_GET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS, PR_GET_TID_ADDRESS,
        PR_SET_THP_DISABLE, PR_GET_THP_DISABLE, PR_CAP_AMBIENT, PR_GET_SPECULATION_CTRL = 52,
        PR_SET_SPECULATION_CTRL = 53, PR_SET_IO_FLUSHER = 57, PR_GET_IO_FLUSHER = 58,
        PR_SET_SYSCALL_USER_DISPATCH = 59, PR_SCHED_CORE = 62, PR_SET_MDWE = 65, PR_GET_MDWE = 66,
        PR_SET_MEMORY_MERGE = 67, PR_GET_MEMORY_MERGE = 68, PR_TIMER_CREATE_RESTORE_IDS = 77,
        PR_FUTEX_HASH = 78, PR_SET_PTRACER, PR_SET_VMA, PR_GET_AUXV = 0x4155_5856,
    }
}

#[derive(Clone, Copy)]
struct Operand(u64);

impl Operand {
    fn get<T: Arg>(self) -> T {
        T::from_register(self.0)
    }

    fn flag(self) -> Result<bool> {
        if self.0 > 1 { Err(EINVAL) } else { Ok(self.0 == 1) }
    }
}

impl Arg for Operand {
    const IS_OUTPUT: bool = true;

    fn from_register(register: u64) -> Self {
        Self(register)
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match (Setting::from_register(call.registers[0]), call.index) {
            (Setting::PR_SET_NAME | Setting::PR_GET_NAME, 1) => {
                self.get::<PathArg>().show_in(call, f)
            }
            (Setting::PR_SET_PDEATHSIG, 1) => self.get::<Signal>().show_in(call, f),
            (Setting::PR_GET_PDEATHSIG, 1) => self.get::<Out<Signal>>().show_in(call, f),
            (Setting::PR_GET_CHILD_SUBREAPER, 1) => self.get::<Out<i32>>().show_in(call, f),
            (Setting::PR_SET_SECUREBITS, 1) => self.get::<SecureBits>().show_in(call, f),
            (Setting::PR_CAP_AMBIENT, 1) => self.get::<AmbientRequest>().show_in(call, f),
            (Setting::PR_CAPBSET_READ | Setting::PR_CAPBSET_DROP, 1)
            | (Setting::PR_CAP_AMBIENT, 2) => self.get::<Capability>().show_in(call, f),
            _ if self.0 > u32::MAX.into() => self.get::<Hex>().show_in(call, f),
            _ => self.0.show_in(call, f),
        }
    }
}

fn prctl(
    task: &Task,
    option: Setting,
    second: Operand,
    third: Operand,
    fourth: Operand,
    fifth: Operand,
) -> Result<u64> {
    let operands = [second.0, third.0, fourth.0, fifth.0];
    let only_first = |count: usize| {
        if operands[count..].iter().all(|&unused| unused == 0) { Ok(()) } else { Err(EINVAL) }
    };
    let own = || task.credentials();
    let edit = |edit: &dyn Fn(&mut Capabilities) -> Result<()>| {
        task.change_credentials(|own| edit(&mut own.capabilities)).map(|()| 0)
    };
    let answer = |value: i32| second.get::<Out<i32>>().write(&value).map(|()| 0);
    if let Some(request) = kept_by_host(option) {
        return request.make(operands);
    }
    match option {
        Setting::PR_SET_NAME => set_name(task, second.get()).map(|()| 0),
        Setting::PR_GET_NAME => pal::guest::write(second.get(), &task.thread().name()).map(|()| 0),
        Setting::PR_SET_PDEATHSIG => set_parent_death_signal(task, second.0).map(|()| 0),
        Setting::PR_GET_PDEATHSIG => answer(task.parent_death_signal()),
        Setting::PR_GET_CHILD_SUBREAPER => answer(pal::process::prctl::is_subreaper()?.into()),
        Setting::PR_GET_TID_ADDRESS => {
            let address = task.thread().clear_on_exit();
            second.get::<Out<GuestAddr>>().write(&address).map(|()| 0)
        }
        Setting::PR_GET_AUXV => {
            only_first(2).and_then(|()| copy_auxiliary(task, second.get(), third.get()))
        }
        Setting::PR_SET_PTRACER => allow_tracer(task, second.get()),

        Setting::PR_GET_DUMPABLE => Ok(task.is_dumpable().into()),
        Setting::PR_SET_DUMPABLE => second.flag().map(|flag| task.set_dumpable(flag)).map(|()| 0),
        Setting::PR_GET_NO_NEW_PRIVS => only_first(0).map(|()| own().no_new_privileges.into()),
        Setting::PR_SET_NO_NEW_PRIVS if second.0 == 1 => task
            .change_credentials(|own| only_first(1).map(|()| own.no_new_privileges = true))
            .map(|()| 0),
        Setting::PR_GET_KEEPCAPS => {
            Ok(own().capabilities.secure_bits.contains(SecureBits::SECBIT_KEEP_CAPS).into())
        }
        Setting::PR_SET_KEEPCAPS => edit(&|sets| sets.keep(second.flag()?)),
        Setting::PR_GET_SECUREBITS => Ok(own().capabilities.secure_bits.0),
        Setting::PR_SET_SECUREBITS => edit(&|sets| sets.set_secure_bits(second.get())),
        Setting::PR_CAPBSET_READ => own().capabilities.bounds(second.get()).map(u64::from),
        Setting::PR_CAPBSET_DROP => edit(&|sets| sets.drop_from_bounds(second.get())),
        Setting::PR_CAP_AMBIENT => {
            only_first(2)?;
            task.change_credentials(|own| own.capabilities.ask_ambient(second.get(), third.get()))
                .map(u64::from)
        }

        Setting::PR_GET_SECCOMP => Ok(task.thread().seccomp().mode().into()),
        Setting::PR_SET_SECCOMP => crate::seccomp::install::set_mode(task, second.0, third.get()),

        // Each of these has only the one state that it starts in.
        Setting::PR_GET_TIMING => Ok(0),
        Setting::PR_GET_MDWE => only_first(0).map(|()| 0),
        Setting::PR_SET_TIMING if second.0 == libc::PR_TIMING_STATISTICAL as u64 => Ok(0),
        Setting::PR_GET_TSC => answer(libc::PR_TSC_ENABLE),
        Setting::PR_SET_TSC if second.0 == libc::PR_TSC_ENABLE as u64 => Ok(0),

        Setting::PR_SET_MM | Setting::PR_SET_IO_FLUSHER | Setting::PR_GET_IO_FLUSHER => Err(EPERM),
        Setting::PR_SET_NO_NEW_PRIVS | Setting::PR_SET_TIMING => Err(EINVAL),
        _ if option.name().is_none() => Err(EINVAL),
        _ => Err(unsupported(format_args!("prctl {option}"), EINVAL)),
    }
}

fn kept_by_host(option: Setting) -> Option<Request> {
    Some(match option {
        Setting::PR_SET_TIMERSLACK => Request::SetTimerSlack,
        Setting::PR_GET_TIMERSLACK => Request::GetTimerSlack,
        Setting::PR_TASK_PERF_EVENTS_DISABLE => Request::DisablePerfEvents,
        Setting::PR_TASK_PERF_EVENTS_ENABLE => Request::EnablePerfEvents,
        Setting::PR_MCE_KILL => Request::SetMemoryErrorPolicy,
        Setting::PR_MCE_KILL_GET => Request::GetMemoryErrorPolicy,
        Setting::PR_SET_CHILD_SUBREAPER => Request::SetSubreaper,
        Setting::PR_SET_THP_DISABLE => Request::SetHugePagesDisabled,
        Setting::PR_GET_THP_DISABLE => Request::GetHugePagesDisabled,
        Setting::PR_GET_SPECULATION_CTRL => Request::GetSpeculationControl,
        Setting::PR_SET_SPECULATION_CTRL => Request::SetSpeculationControl,
        Setting::PR_SET_MEMORY_MERGE => Request::SetMemoryMerge,
        Setting::PR_GET_MEMORY_MERGE => Request::GetMemoryMerge,
        _ => return None,
    })
}

fn set_name(task: &Task, from: GuestAddr) -> Result<()> {
    let mut name = [0; 16];
    pal::guest::read_string(from, &mut name[..15])?;
    task.thread().rename(before_nul(&name));
    pal::thread::set_name(&name);
    Ok(())
}

fn set_parent_death_signal(task: &Task, signal: u64) -> Result<()> {
    task.set_parent_death_signal(if signal <= 64 { signal as i32 } else { return Err(EINVAL) });
    Ok(())
}

/// Every process of the instance may trace this one as it is. The host says whether it has Yama, and
/// so knows the request.
fn allow_tracer(task: &Task, pid: Pid) -> Result<u64> {
    if !matches!(pid, 0 | -1) {
        task.registry().process(pid).or(Err(EINVAL))?;
    }
    Request::SetTracer.make([task.registry().reaper().raw() as u64, 0, 0, 0])
}

/// Returns the size of the whole vector, which ends in `AT_NULL`.
fn copy_auxiliary(task: &Task, to: GuestAddr, room: usize) -> Result<u64> {
    let mut vector = task.auxiliary_vector();
    vector.push([libc::AT_NULL, 0]);
    let bytes = vector.as_bytes();
    pal::guest::write(to, &bytes[..room.min(bytes.len())]).map(|()| bytes.len() as u64)
}
