//! The syscall `seccomp`.

use libc::{
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD,
    SECCOMP_RET_LOG, SECCOMP_RET_TRACE, SECCOMP_RET_TRAP, SECCOMP_RET_USER_NOTIF,
};
use sedge_pal::guest::Sink;
use zerocopy::{FromZeros, IntoBytes};

use super::{bpf, notify};
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::base::seccomp::{Filter, Instruction, Seccomp};
use crate::process::Task;

syscalls! { Process:
    seccomp(operation: Operation, flags: Flags, argument: GuestAddr),
        partial("only the process that has received a notification can answer it");
}

constants! {
    Operation: u32 {
        SECCOMP_SET_MODE_STRICT, SECCOMP_SET_MODE_FILTER, SECCOMP_GET_ACTION_AVAIL, SECCOMP_GET_NOTIF_SIZES,
    }
}

flags! {
    Flags: u32 {
        SECCOMP_FILTER_FLAG_TSYNC, SECCOMP_FILTER_FLAG_LOG, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
        SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_FILTER_FLAG_TSYNC_ESRCH, SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
    }
}

abi_struct! { Program { len: u16, _padding: [u16; 3], filter: GuestAddr } }

const LONGEST: usize = 4096;
/// Of all of a thread's filters together, each of which counts as this much longer.
const LONGEST_CHAIN: usize = 32768;
const PENALTY: usize = 4;

/// `PR_SET_SECCOMP`.
pub(crate) fn set_mode(task: &Task, mode: u64, program: GuestAddr) -> Result<u64> {
    match u32::try_from(mode) {
        Ok(libc::SECCOMP_MODE_STRICT) => {
            seccomp(task, Operation::SECCOMP_SET_MODE_STRICT, Flags(0), GuestAddr::NULL)
        }
        Ok(libc::SECCOMP_MODE_FILTER) => add_filter(task, Flags(0), program),
        _ => Err(EINVAL),
    }
}

fn seccomp(task: &Task, operation: Operation, flags: Flags, argument: GuestAddr) -> Result<u64> {
    match operation {
        Operation::SECCOMP_SET_MODE_FILTER => add_filter(task, flags, argument),
        Operation::SECCOMP_SET_MODE_STRICT if flags.is_empty() && argument.is_null() => {
            let mut own =
                Some(task.thread().seccomp()).filter(|it| it.mode() == 0).ok_or(EINVAL)?;
            own.is_strict = true;
            task.thread().set_seccomp(own);
            Ok(0)
        }
        Operation::SECCOMP_GET_ACTION_AVAIL if flags.is_empty() => {
            match In::new(argument).read()? {
                SECCOMP_RET_KILL_PROCESS
                | SECCOMP_RET_KILL_THREAD
                | SECCOMP_RET_TRAP
                | SECCOMP_RET_ERRNO
                | SECCOMP_RET_USER_NOTIF
                | SECCOMP_RET_TRACE
                | SECCOMP_RET_LOG
                | SECCOMP_RET_ALLOW => Ok(0),
                _ => Err(EOPNOTSUPP),
            }
        }
        Operation::SECCOMP_GET_NOTIF_SIZES if flags.is_empty() => {
            Out::new(argument).write(&notify::SIZES).map(|()| 0)
        }
        _ => Err(EINVAL),
    }
}

fn read_program(task: &Task, from: GuestAddr) -> Result<Vec<Instruction>> {
    let Program { len, filter, .. } = In::new(from).read()?;
    if !(1..=LONGEST).contains(&len.into()) {
        return Err(EINVAL);
    } else if !task.credentials().no_new_privileges
        && !task.credentials().can(Capability::CAP_SYS_ADMIN)
    {
        return Err(EACCES.because("a filter needs no_new_privs or CAP_SYS_ADMIN"));
    } else if filter.is_null() {
        return Err(EINVAL);
    }
    let mut program = vec![Instruction::new_zeroed(); len.into()];
    In::new(filter).read_into(&mut program)?;
    bpf::check(&program).map(|()| program)
}

/// Gives a process that has yet to run a guest its first filter. Each word is an instruction.
pub(crate) fn impose(task: &Task, words: Vec<u64>) -> Result<()> {
    let program = Vec::from_iter(words.into_iter().map(|word| zerocopy::transmute!(word)));
    (1..=LONGEST).contains(&program.len()).then_some(()).ok_or(EINVAL)?;
    bpf::check(&program)?;
    let filter = Filter { id: 0, program, flags: 0, listener: None };
    task.thread().set_seccomp(Seccomp::default().with(filter));
    Ok(())
}

/// Whether a thread in the state `other` may be given `own`, which it then only adds to.
fn is_ancestor(other: &Seccomp, own: &Seccomp) -> bool {
    let ids = |of: &Seccomp| Vec::from_iter(of.filters().iter().map(|filter| filter.id));
    !other.is_strict && ids(own).starts_with(&ids(other))
}

fn add_filter(task: &Task, flags: Flags, program: GuestAddr) -> Result<u64> {
    let has = |flag| flags.contains(flag);
    let (syncs, listens) =
        (has(Flags::SECCOMP_FILTER_FLAG_TSYNC), has(Flags::SECCOMP_FILTER_FLAG_NEW_LISTENER));
    if flags.known().is_err()
        || syncs && listens && !has(Flags::SECCOMP_FILTER_FLAG_TSYNC_ESRCH)
        || !listens && has(Flags::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
    {
        return Err(EINVAL);
    }
    let mut filter =
        Filter { id: 0, program: read_program(task, program)?, flags: flags.0, listener: None };
    pal::system::random(Sink::own(filter.id.as_mut_bytes()), libc::GRND_INSECURE)?;
    let listener = listens
        .then(|| Ok::<_, Errno>((task.files().reserve()?, notify::listen(&mut filter)?)))
        .transpose()?;

    // Under this lock no thread starts, and no other adds a filter.
    let threads = task.threads();
    let old = task.thread().seccomp();
    let len: usize = old.filters().iter().map(|it| it.program.len() + PENALTY).sum();
    if old.is_strict {
        return Err(EINVAL);
    } else if listens && old.filters().iter().any(|it| it.listener.is_some()) {
        return Err(EBUSY);
    } else if len + filter.program.len() > LONGEST_CHAIN {
        return Err(ENOMEM);
    }
    let targets = || threads.values().filter(|thread| syncs || thread.tid() == task.tid());
    if let Some(other) = targets().find(|thread| !is_ancestor(&thread.seccomp(), &old)) {
        return if has(Flags::SECCOMP_FILTER_FLAG_TSYNC_ESRCH) {
            Err(ESRCH)
        } else {
            Ok(other.tid() as u64)
        };
    }
    let mut new = old.with(filter);
    new.implies_no_new_privileges |= task.credentials().no_new_privileges;
    targets().for_each(|thread| thread.set_seccomp(new.clone()));
    drop(threads);
    Ok(listener.map_or(0, |(fd, file)| fd.install(file, true).0 as u64))
}
