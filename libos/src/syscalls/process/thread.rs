//! The calls about the calling thread.

use sedge_pal::cpu::{self, ExtendedState};

use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::memory::USER_END;
use crate::process::Task;

constants! {
    ArchRequest: u32 {
        ARCH_SET_GS = 0x1001, ARCH_SET_FS = 0x1002, ARCH_GET_FS = 0x1003, ARCH_GET_GS = 0x1004,
        ARCH_GET_CPUID = 0x1011, ARCH_SET_CPUID = 0x1012, ARCH_GET_XCOMP_SUPP = 0x1021,
        ARCH_GET_XCOMP_PERM = 0x1022, ARCH_REQ_XCOMP_PERM = 0x1023, ARCH_CET_STATUS = 0x3001,
        ARCH_SHSTK_ENABLE = 0x5001, ARCH_SHSTK_STATUS = 0x5005,
    }
}

syscalls! { Process:
    getpid();
    getppid();
    gettid();
    set_tid_address(word: GuestAddr);
    arch_prctl(request: ArchRequest, address: GuestAddr),
        partial("AMX and shadow stacks cannot be enabled");
}

fn getpid(task: &Task) -> Result<Pid> {
    Ok(crate::process::random::getpid(task))
}

fn getppid(task: &Task) -> Result<Pid> {
    Ok(task.member().record.parent.get().0)
}

fn gettid(task: &Task) -> Result<Pid> {
    Ok(task.tid())
}

fn set_tid_address(task: &Task, word: GuestAddr) -> Result<Pid> {
    task.thread().set_clear_on_exit(word);
    Ok(task.tid())
}

fn arch_prctl(_: &Task, request: ArchRequest, address: GuestAddr) -> Result<u64> {
    let refuse = |error| Err(unsupported(format_args!("arch_prctl request {request}"), error));
    let answer = |value: u64| Out::new(address).write(&value).map(|()| 0);
    match request {
        ArchRequest::ARCH_SET_FS => cpu::set_fs_base(address).map(|()| 0),
        ArchRequest::ARCH_GET_FS => answer(cpu::fs_base().0),
        ArchRequest::ARCH_SET_GS if address.0 >= USER_END => Err(EPERM),
        ArchRequest::ARCH_SET_GS => cpu::set_gs_base(Some(address)).map(|()| 0),
        ArchRequest::ARCH_GET_GS => answer(cpu::gs_base().unwrap_or_default().0),
        ArchRequest::ARCH_GET_CPUID => Ok(1),
        ArchRequest::ARCH_SET_CPUID => refuse(ENODEV),
        ArchRequest::ARCH_GET_XCOMP_SUPP | ArchRequest::ARCH_GET_XCOMP_PERM => {
            answer(ExtendedState::layout().0)
        }
        ArchRequest::ARCH_REQ_XCOMP_PERM => refuse(EOPNOTSUPP),
        _ => Err(EINVAL),
    }
}
