//! Resource limits, and the count of a user's threads that `RLIMIT_NPROC` bounds.
//!
//! The host enforces most soft limits. A hard limit that a guest lowers is lowered only in the
//! registry, so that the guest's root can raise it again. `RLIMIT_NOFILE` bounds the guest's fd
//! numbers and `RLIMIT_NPROC` counts by the guest's users, so all of these two lies there. The
//! same goes for each [`GuestLimit`], which the calls that write or map look at.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use libc::{RLIMIT_AS, RLIMIT_CPU, RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_RTTIME, RLIMIT_STACK};
use sedge_pal::process as host;
use sedge_pal::process::Limit;

use super::task::Task;
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::base::registry::{GuestLimit, Member, PID_MAX};
use crate::memory::limits::Limits;

fn host_id(task: &Task, process: &Member) -> HostPid {
    if process.pid == task.pid() { HostPid::CURRENT } else { process.host }
}

fn is_own(process: &Member, resource: u32) -> bool {
    process.record.own_limits.load(SeqCst) >> resource & 1 != 0
}

/// The host grows a stack without asking, so its limit on that stands in for the guest's `RLIMIT_AS`.
fn largest_stack(process: &Member) -> u64 {
    /// Sedge needs this much to execute itself again.
    const LEAST: u64 = 8 << 20;
    process.record.soft_limit(GuestLimit::AddressSpace).max(LEAST)
}

/// What bounds the caller's mappings.
#[inline(always)]
pub(crate) fn on_memory(task: &Task) -> Limits {
    let record = task.member().record;
    let (total, data) =
        (record.soft_limit(GuestLimit::AddressSpace), record.soft_limit(GuestLimit::Data));
    let stack = task.registry().highest_stack_limit.load(Relaxed);
    Limits { total, data: if data == 0 { hard_data_limit(task) } else { data }, stack }
}

/// For Valgrind's sake, Linux lets a soft limit of 0 bind only `brk`.
#[cold]
fn hard_data_limit(task: &Task) -> u64 {
    get(task, &task.member(), libc::RLIMIT_DATA).map_or(0, |limit| limit.hard)
}

/// Fits the host's limits to those that the first process was given.
pub(crate) fn start(task: &Task) -> Result<()> {
    let first = task.member();
    match largest_stack(&first) {
        u64::MAX => Ok(()),
        _ => set(task, &first, RLIMIT_STACK, get(task, &first, RLIMIT_STACK)?),
    }
}

/// A limit of any process of the instance.
pub(crate) fn get(task: &Task, process: &Member, resource: u32) -> Result<Limit> {
    if resource == RLIMIT_NOFILE {
        return Ok(process.record.open_files_limit());
    }
    let mut limit = host::prlimit(host_id(task, process), resource, None)?;
    if is_own(process, resource) {
        let own = task.registry().annex(process);
        limit.hard = own.hard_limits[resource as usize].load(Relaxed);
        if resource == RLIMIT_NPROC {
            limit.soft = own.soft_thread_limit.load(Relaxed);
        } else if resource == RLIMIT_STACK && limit.soft == largest_stack(process) {
            limit.soft = own.soft_stack_limit.load(Relaxed);
        }
    }
    if let Some(which) = GuestLimit::of(resource) {
        limit.soft = process.record.soft_limit(which);
    }
    Ok(limit)
}

/// The caller has been found to have the right. No limit rises above the host's hard one.
pub(crate) fn set(task: &Task, process: &Member, resource: u32, new: Limit) -> Result<()> {
    let id = host_id(task, process);
    let hosts = host::prlimit(id, resource, None)?;
    let is_kept = resource == RLIMIT_NOFILE && new.hard <= process.record.open_files_limit().hard;
    if new.hard > hosts.hard && !is_kept {
        return Err(EPERM.because("the host's hard limit is lower"));
    }
    let (stack, which) = (resource == RLIMIT_AS, GuestLimit::of(resource));
    let stack = stack.then(|| get(task, process, RLIMIT_STACK)).transpose()?;
    which.inspect(|&which| process.record.set_soft_limit(which, new.soft));
    let soft = match resource {
        RLIMIT_NOFILE => {
            process.record.set_open_files_limit(new);
            return Ok(());
        }
        // The host acts on the hard limit too, with SIGKILL.
        RLIMIT_CPU | RLIMIT_RTTIME => return host::prlimit(id, resource, Some(&new)).map(drop),
        RLIMIT_NPROC => hosts.soft.max(new.soft),
        RLIMIT_STACK => new.soft.min(largest_stack(process)),
        _ if which.is_some() => hosts.soft,
        _ => new.soft,
    };
    if resource == RLIMIT_STACK {
        task.registry().highest_stack_limit.fetch_max(soft.max(hosts.soft), SeqCst);
    }
    if soft != hosts.soft {
        host::prlimit(id, resource, Some(&Limit { soft, ..hosts }))?;
    }
    if is_own(process, resource) || new.hard != hosts.hard || new.soft != soft && which.is_none() {
        let own = task.registry().annex(process);
        own.hard_limits[resource as usize].store(new.hard, Relaxed);
        if resource == RLIMIT_NPROC {
            own.soft_thread_limit.store(new.soft, Relaxed);
        } else if resource == RLIMIT_STACK {
            own.soft_stack_limit.store(new.soft, Relaxed);
        }
        process.record.own_limits.fetch_or(1 << resource, SeqCst);
    }
    stack.map_or(Ok(()), |stack| set(task, process, RLIMIT_STACK, stack))
}

/// Gives a new child's record the limits that the host does not pass on, and its program.
pub(super) fn bequeath(task: &Task, child: &Member) {
    let (parent, registry) = (task.member(), task.registry());
    child.record.set_open_files_limit(parent.record.open_files_limit());
    for which in GuestLimit::ALL {
        child.record.set_soft_limit(which, parent.record.soft_limit(which));
    }
    child.record.set_program(parent.record.program());
    let own = parent.record.own_limits.load(SeqCst);
    if own != 0 {
        let (from, to) = (registry.annex(&parent), registry.annex(child));
        to.soft_thread_limit.store(from.soft_thread_limit.load(Relaxed), Relaxed);
        to.soft_stack_limit.store(from.soft_stack_limit.load(Relaxed), Relaxed);
        for (from, to) in from.hard_limits.iter().zip(&to.hard_limits) {
            to.store(from.load(Relaxed), Relaxed);
        }
    }
    child.record.own_limits.store(own, SeqCst);
}

/// Whether `user` has more threads than the caller's `RLIMIT_NPROC` allows. Until a guest sets that
/// limit it is the host's, whose count is never the lower one.
#[inline]
fn is_over_limit(task: &Task, user: u32) -> bool {
    is_own(&task.member(), RLIMIT_NPROC) && has_too_many_threads(task, user)
}

#[cold]
fn has_too_many_threads(task: &Task, user: u32) -> bool {
    let registry = task.registry();
    let limit = registry.annex(&task.member()).soft_thread_limit.load(Relaxed);
    let all = |process: &Member| 1 + u64::from(process.record.other_threads.load(SeqCst));
    let own = |process: Member| {
        let is_users = |tid| task.credentials_of(&process, tid).uid.real == user;
        // A process that was killed has not counted its threads out.
        let is_alone = all(&process) == 1
            || process.pid != task.pid() && host::remote::has_ended(process.host);
        if is_alone {
            is_users(process.pid).into()
        } else if process.record.has_unlike_threads.load(SeqCst) != 0 {
            // One that has yet to start cannot be asked.
            let others = registry.threads(process.pid).filter(|&tid| !is_users(tid));
            all(&process).saturating_sub(others.count() as u64)
        } else {
            u64::from(is_users(process.pid)) * all(&process)
        }
    };
    let is_over = || registry.born_and_unborn().map(own).sum::<u64>() > limit;
    limit < PID_MAX as u64
        && registry.task_count(false) > limit
        && is_over()
        && (!registry.remove_vanished() || is_over())
}

/// Refuses a thread or process that the registry has just been given, if it is one too many.
#[inline]
pub(super) fn check_new_thread(task: &Task) -> Result<()> {
    if let Some(limit) = task.config().max_processes {
        check_instance(task, limit.into())?;
    }
    let own = task.credentials();
    let is_exempt = own.uid.real == 0
        || own.can(Capability::CAP_SYS_RESOURCE)
        || own.can(Capability::CAP_SYS_ADMIN);
    if !is_exempt && is_over_limit(task, own.uid.real) {
        return Err(too_many());
    }
    task.has_joined_full_user.set(false);
    Ok(())
}

#[cold]
fn check_instance(task: &Task, limit: u64) -> Result<()> {
    let registry = task.registry();
    let is_over = || registry.task_count(false) > limit && registry.task_count(true) > limit;
    match is_over() && (!registry.remove_vanished() || is_over()) {
        true => Err(registry.refuse_process()),
        false => Ok(()),
    }
}

fn too_many() -> Errno {
    EAGAIN.because("the user has as many threads as RLIMIT_NPROC allows")
}

/// The thread is about to take another real user. Programs do not expect `setuid` to fail, so Linux
/// refuses the next `execve` instead.
pub(crate) fn note_new_user(task: &Task, user: u32) {
    task.has_joined_full_user.set(user != 0 && is_over_limit(task, user));
}

pub(crate) fn check_exec(task: &Task) -> Result<()> {
    if task.has_joined_full_user.get() && is_over_limit(task, task.credentials().uid.real) {
        return Err(too_many());
    }
    task.has_joined_full_user.set(false);
    Ok(())
}
