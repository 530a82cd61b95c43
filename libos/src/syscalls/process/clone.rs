//! The `clone` family, and the checks of its flags.

use zerocopy::{FromZeros, IntoBytes};

use crate::base::abi::signal::Signal;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::memory::{PAGE, USER_END};
use crate::process::clone_args::{CloneArgs, CloneFlags};
use crate::process::{Task, fork};
use crate::sharing;

abi_newtype!(
    /// `clone`'s first argument, whose lowest byte is the exit signal.
    FlagsAndSignal: u32
);

impl FlagsAndSignal {
    fn split(self) -> (CloneFlags, u8) {
        (CloneFlags((self.0 & !0xff).into()), self.0 as u8)
    }
}

impl crate::base::abi::Show for FlagsAndSignal {
    fn show(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self.split() {
            (flags, 0) => write!(f, "{flags}"),
            (CloneFlags(0), signal) => write!(f, "{}", Signal(signal.into())),
            (flags, signal) => write!(f, "{flags}|{}", Signal(signal.into())),
        }
    }
}

syscalls! { Process:
    clone(flags: FlagsAndSignal, stack: GuestAddr, parent_tid: GuestAddr, child_tid: GuestAddr, tls: GuestAddr),
        partial("no new namespaces; no exit signal that a fault can raise; no thread in a process that runs in another's memory");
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
        return Err(unsupported(format_args!("choice of a pid or cgroup in clone3"), EPERM));
    }
    create(task, &CloneArgs { stack: GuestAddr(stack_top), ..args })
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
    let refuse = |error| Err(unsupported(format_args!("clone flags {flags}"), error));
    let namespaces = F::CLONE_NEWNS | F::CLONE_NEWCGROUP | F::CLONE_NEWUTS | F::CLONE_NEWIPC;
    if flags.intersects(
        namespaces | F::CLONE_NEWUSER | F::CLONE_NEWPID | F::CLONE_NEWNET | F::CLONE_NEWTIME,
    ) {
        return refuse(EPERM);
    }
    if flags.contains(F::CLONE_SETTLS) && args.tls.0 >= USER_END {
        return Err(EPERM);
    }
    match flags.contains(F::CLONE_THREAD) {
        true if task.borrows_memory() => refuse(EINVAL),
        true => fork::create_thread(task, args),
        false if flags.intersects(F::CLONE_FS | F::CLONE_FILES | F::CLONE_SIGHAND) => {
            sharing::with_child(task, flags, || fork::create_process(task, args))
        }
        false => fork::create_process(task, args),
    }
}
