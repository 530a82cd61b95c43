//! A thread as the rest of its process sees it, and the calls about the calling thread.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::AtomicHostPid;
use sedge_pal::cpu::{self, ExtendedState};

use crate::prelude::*;
use crate::signal::ThreadSignals;
use crate::syscall::unsupported;

pub(crate) struct Thread {
    pub tid: Pid,
    /// Zero until the thread has started. It then looks at its signals on its own.
    pub host_tid: AtomicHostPid,
    pub signals: ThreadSignals,
    pub robust_list: AtomicU64,
    /// The word to clear and wake when the thread ends.
    pub clear_on_exit: AtomicU64,
    pub attributes: Mutex<ThreadAttributes>,
}

/// The small, plain parts of a thread's state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ThreadAttributes {
    /// As in `/proc/self/comm`. It ends in NUL.
    pub name: [u8; 16],
    pub used: crate::time::usage::Earlier,
}

impl Thread {
    pub fn new(
        tid: Pid,
        signals: ThreadSignals,
        attributes: ThreadAttributes,
        clear_on_exit: GuestAddr,
    ) -> Self {
        Self {
            tid,
            host_tid: AtomicHostPid::default(),
            signals,
            robust_list: AtomicU64::new(0),
            clear_on_exit: AtomicU64::new(clear_on_exit.0),
            attributes: Mutex::new(attributes),
        }
    }

    /// Has the thread look at its signals, from `caller`, which may be that thread.
    pub fn wake(&self, caller: &Task) {
        match self.host_tid.load(SeqCst) {
            _ if self.tid == caller.tid() => pal::thread::want_attention(),
            HostPid::NONE => {}
            host_tid => pal::signal::kick(caller.process.member.host, host_tid),
        }
    }

    /// Whether another thread is executing a program.
    #[inline]
    pub fn must_exit(&self, task: &Task) -> bool {
        let executing = task.process.executing_thread.load(SeqCst);
        executing != 0 && executing != self.tid as u32
    }
}

impl ThreadAttributes {
    /// What a new thread or process starts with.
    pub fn inherited(&self) -> Self {
        Self { name: self.name, ..Self::default() }
    }

    /// Keeps the first 15 bytes of `name`.
    pub fn rename(&mut self, name: &[u8]) {
        let len = name.len().min(15);
        self.name = [0; _];
        self.name[..len].copy_from_slice(&name[..len]);
    }
}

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
        partial("the GS base is Sedge's, and AMX and shadow stacks cannot be enabled");
}

fn getpid(task: &Task) -> Result<Pid> {
    Ok(crate::snapshot::random::getpid(task))
}

fn getppid(task: &Task) -> Result<Pid> {
    Ok(task.process.member.record.parent.get().0)
}

fn gettid(task: &Task) -> Result<Pid> {
    Ok(task.tid())
}

fn set_tid_address(task: &Task, word: GuestAddr) -> Result<Pid> {
    task.thread.clear_on_exit.store(word.0, Relaxed);
    Ok(task.tid())
}

fn arch_prctl(task: &Task, request: ArchRequest, address: GuestAddr) -> Result<u64> {
    let refuse =
        |error| Err(unsupported(task, format_args!("arch_prctl request {request}"), error));
    let answer = |value: u64| Out::new(address).write(&value).map(|()| 0);
    match request {
        ArchRequest::ARCH_SET_FS => cpu::set_fs_base(address).map(|()| 0),
        ArchRequest::ARCH_GET_FS => answer(cpu::fs_base().0),
        ArchRequest::ARCH_SET_GS if address.is_null() => Ok(0),
        ArchRequest::ARCH_SET_GS => refuse(EPERM),
        ArchRequest::ARCH_GET_GS => answer(0),
        ArchRequest::ARCH_GET_CPUID => Ok(1),
        ArchRequest::ARCH_SET_CPUID => refuse(ENODEV),
        ArchRequest::ARCH_GET_XCOMP_SUPP | ArchRequest::ARCH_GET_XCOMP_PERM => {
            answer(ExtendedState::layout().0)
        }
        ArchRequest::ARCH_REQ_XCOMP_PERM => refuse(EOPNOTSUPP),
        _ => Err(EINVAL),
    }
}
