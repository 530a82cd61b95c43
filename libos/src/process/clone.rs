//! The `clone` family: its flags and their checks, and new threads. New processes are in `fork.rs`.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::{self, Registers};
use zerocopy::{FromZeros, IntoBytes};

use super::{Thread, fork};
use crate::memory::{PAGE, USER_END};
use crate::prelude::*;
use crate::signal::{Signal, ThreadSignals};
use crate::start::Beginning;
use crate::syscall::unsupported;

flags! {
    CloneFlags: u64 {
        CLONE_NEWTIME = 0x80, CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_PIDFD, CLONE_PTRACE,
        CLONE_VFORK, CLONE_PARENT, CLONE_THREAD, CLONE_NEWNS, CLONE_SYSVSEM, CLONE_SETTLS,
        CLONE_PARENT_SETTID, CLONE_CHILD_CLEARTID, CLONE_DETACHED = 0x40_0000, CLONE_UNTRACED,
        CLONE_CHILD_SETTID, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID,
        CLONE_NEWNET, CLONE_IO = 1 << 31, CLONE_CLEAR_SIGHAND = 1 << 32, CLONE_INTO_CGROUP = 1 << 33,
    }
}

abi_newtype!(
    /// `clone`'s first argument, whose lowest byte is the exit signal.
    FlagsAndSignal: u32
);

impl FlagsAndSignal {
    fn split(self) -> (CloneFlags, u8) {
        (CloneFlags((self.0 & !0xff).into()), self.0 as u8)
    }
}

impl crate::abi::Show for FlagsAndSignal {
    fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self.split() {
            (flags, 0) => write!(f, "{flags}"),
            (CloneFlags(0), signal) => write!(f, "{}", Signal(signal.into())),
            (flags, signal) => write!(f, "{flags}|{}", Signal(signal.into())),
        }
    }
}

abi_struct! {
    /// `struct clone_args`.
    CloneArgs {
        flags: CloneFlags, pidfd: GuestAddr, child_tid: GuestAddr, parent_tid: GuestAddr,
        exit_signal: Signal, _exit_signal_high: u32, stack: GuestAddr, stack_size: u64,
        tls: GuestAddr, _set_tid: u64, _set_tid_size: u64, _cgroup: u64,
    }
}

syscalls! { Process:
    clone(flags: FlagsAndSignal, stack: GuestAddr, parent_tid: GuestAddr, child_tid: GuestAddr, tls: GuestAddr),
        partial("no new namespaces; no exit signal that a fault can raise; threads share fds, directory and handlers, and processes never do");
    clone3(args: In<CloneArgs>, size: usize), partial("as clone; no set_tid or CLONE_INTO_CGROUP");
    fork();
    vfork(), blocking;
}

fn fork(task: &Task) -> Result<Pid> {
    create(task, &CloneArgs { exit_signal: Signal(libc::SIGCHLD), ..CloneArgs::new_zeroed() })
}

fn vfork(task: &Task) -> Result<Pid> {
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    create(
        task,
        &CloneArgs { flags, exit_signal: Signal(libc::SIGCHLD), ..CloneArgs::new_zeroed() },
    )
}

fn clone(
    task: &Task,
    flags: FlagsAndSignal,
    stack: GuestAddr,
    parent_tid: GuestAddr,
    child_tid: GuestAddr,
    tls: GuestAddr,
) -> Result<Pid> {
    let (flags, signal) = flags.split();
    let (pidfd, exit_signal) = (parent_tid, Signal(signal.into()));
    create(
        task,
        &CloneArgs {
            flags,
            pidfd,
            child_tid,
            parent_tid,
            exit_signal,
            stack,
            tls,
            ..CloneArgs::new_zeroed()
        },
    )
}

fn clone3(task: &Task, given: In<CloneArgs>, size: usize) -> Result<Pid> {
    const FIRST_VERSION: usize = 64;
    let mut bytes = match size {
        ..FIRST_VERSION => return Err(EINVAL),
        _ if size as u64 > PAGE => return Err(E2BIG),
        _ => vec![0; size.max(size_of::<CloneArgs>())],
    };
    pal::guest::read(given.0, &mut bytes[..size])?;
    let (known, newer) = bytes.split_at(size_of::<CloneArgs>());
    if newer.iter().any(|&byte| byte != 0) {
        return Err(E2BIG);
    }
    let mut args = CloneArgs::new_zeroed();
    args.as_mut_bytes().copy_from_slice(known);
    let has = |flags| args.flags.intersects(flags);
    let stack_top =
        args.stack.0.checked_add(args.stack_size).filter(|&top| top <= USER_END).ok_or(EINVAL)?;
    if args.flags.known()?.contains(CloneFlags::CLONE_DETACHED)
        || args.exit_signal.or_none().is_err()
        || args._exit_signal_high != 0
        || args.exit_signal.0 != 0 && has(CloneFlags::CLONE_THREAD | CloneFlags::CLONE_PARENT)
        || args.flags.contains(CloneFlags::CLONE_SIGHAND | CloneFlags::CLONE_CLEAR_SIGHAND)
        || args.stack.is_null() != (args.stack_size == 0)
        || (args._set_tid == 0) != (args._set_tid_size == 0)
        || args._set_tid_size > 32
    {
        return Err(EINVAL);
    }
    if args._set_tid != 0 || has(CloneFlags::CLONE_INTO_CGROUP) {
        return Err(unsupported(task, format_args!("choice of a pid or cgroup in clone3"), EPERM));
    }
    create(task, &CloneArgs { stack: GuestAddr(stack_top), ..args })
}

/// What a new thread or process does before its first instruction.
#[derive(Serialize, Deserialize)]
pub(crate) struct Birth {
    registers: Registers,
    tls: Option<GuestAddr>,
    /// Where it writes its id.
    tid_word: Option<GuestAddr>,
}

impl Birth {
    pub fn run(&self, task: &Task) {
        cpu::set_registers(&self.registers);
        if let Some(tls) = self.tls {
            let _ = cpu::set_fs_base(tls);
        }
        if let Some(word) = self.tid_word {
            let _ = Out::new(word).write(&task.tid());
        }
    }
}

impl CloneArgs {
    pub fn given(&self, flag: CloneFlags, address: GuestAddr) -> Option<GuestAddr> {
        self.flags.contains(flag).then_some(address)
    }

    pub fn clear_on_exit(&self) -> GuestAddr {
        self.given(CloneFlags::CLONE_CHILD_CLEARTID, self.child_tid).unwrap_or_default()
    }

    /// `stack` is the top of the stack here.
    pub fn birth(&self) -> Birth {
        let parent = cpu::registers();
        let rsp = if self.stack.is_null() { parent.rsp } else { self.stack.0 };
        Birth {
            registers: Registers { rax: 0, rsp, ..parent },
            tls: self.given(CloneFlags::CLONE_SETTLS, self.tls),
            tid_word: self.given(CloneFlags::CLONE_CHILD_SETTID, self.child_tid),
        }
    }

    pub fn tell_parent(&self, id: Pid) {
        if let Some(word) = self.given(CloneFlags::CLONE_PARENT_SETTID, self.parent_tid) {
            let _ = Out::new(word).write(&id);
        }
    }
}

fn create(task: &Task, args: &CloneArgs) -> Result<Pid> {
    use CloneFlags as F;
    let flags = args.flags;
    let lacks = |flag, needed| flags.contains(flag) && !flags.contains(needed);
    if lacks(F::CLONE_THREAD, F::CLONE_SIGHAND)
        || lacks(F::CLONE_SIGHAND, F::CLONE_VM)
        || flags.contains(F::CLONE_FS) && flags.intersects(F::CLONE_NEWNS | F::CLONE_NEWUSER)
        || flags.contains(F::CLONE_PIDFD | F::CLONE_DETACHED)
        || flags.contains(F::CLONE_PIDFD | F::CLONE_PARENT_SETTID) && args.pidfd == args.parent_tid
    {
        return Err(EINVAL);
    }
    let refuse = |error| Err(unsupported(task, format_args!("clone flags {flags}"), error));
    let namespaces = F::CLONE_NEWNS | F::CLONE_NEWCGROUP | F::CLONE_NEWUTS | F::CLONE_NEWIPC;
    if flags.intersects(
        namespaces | F::CLONE_NEWUSER | F::CLONE_NEWPID | F::CLONE_NEWNET | F::CLONE_NEWTIME,
    ) {
        return refuse(EPERM);
    }
    if flags.contains(F::CLONE_SETTLS) && args.tls.0 >= USER_END {
        return Err(EPERM);
    }
    let tables = F::CLONE_FS | F::CLONE_FILES | F::CLONE_SIGHAND;
    if !flags.contains(F::CLONE_THREAD) {
        return if flags.intersects(tables) {
            refuse(EINVAL)
        } else {
            fork::create_process(task, args)
        };
    }
    if !flags.contains(tables)
        || flags.intersects(F::CLONE_VFORK | F::CLONE_PIDFD)
        || task.process.borrows_memory
    {
        return refuse(EINVAL);
    }
    create_thread(task, args)
}

// This and the two ways of starting in `fork.rs` stay apart, since a forked child pays a fault
// for each page that their frames would add to the stack.
#[inline(never)]
fn create_thread(task: &Task, args: &CloneArgs) -> Result<Pid> {
    let (process, registry) = (&task.process, task.registry());
    let tid = registry.add_thread(&process.member)?;
    let signals = ThreadSignals::new(task.thread.signals.mask(), Vec::new());
    let attributes = task.thread.attributes.lock().inherited();
    let thread = Arc::new(Thread::new(tid, signals, attributes, args.clear_on_exit()));
    let child = Task::new(process.clone(), thread.clone(), task.program_name.clone());
    let birth = args.birth();
    let (registers, tls) = (birth.registers, birth.tls);
    child.beginning.set(Some(Box::new(Beginning::Thread(Birth { tls: None, ..birth }))));

    // The new thread sees an `execve` that has begun meanwhile, and is counted before that can end.
    process.threads.lock().insert(tid, thread);
    process.thread_count.fetch_add(1, SeqCst);
    args.tell_parent(tid);
    match pal::thread::spawn(Box::new(child), &registers, tls) {
        Ok(host_tid) => {
            registry.thread_started(&process.member, tid, host_tid);
            Ok(tid)
        }
        Err(error) => {
            process.threads.lock().remove(&tid);
            process.thread_count.fetch_sub(1, SeqCst);
            registry.remove_thread(tid);
            Err(error)
        }
    }
}
