//! New processes: a record in the registry, and then the start that suits how memory travels.

pub(crate) mod child;
pub(crate) mod copy;
mod in_place;
pub(crate) mod thread;

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::process::ForkOptions;

pub(crate) use self::child::Child;
pub(crate) use self::thread::{create_thread, spawn_thread};
use super::checkpoint::Checkpoint;
use super::clone_args::{CloneArgs, CloneFlags};
use super::ptrace_hooks::Event;
use super::signal::deliver::die_if_doomed;
use super::task::Task;
use super::thread::Observers;
use super::{checkpoint, limits};
use crate::base::abi::signal::SigSet;
use crate::base::config::ForkMemory;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::registry::{Member, Table};
use crate::memory::AddressSpace;
use crate::vfs::{File, Origin};

pub(crate) fn create_process(task: &Task, args: &CloneArgs) -> Result<Pid> {
    let (parent, registry) = (task.member(), task.registry());
    if !task.config().allow_subprocesses {
        return Err(unsupported(format_args!("new process, by sys.disallow_subprocesses"), EAGAIN));
    }
    // The host's report of the child's end could not be told from a fault.
    let exit_signal = args.exit_signal;
    if exit_signal.is_valid() && SigSet::SYNCHRONOUS.has(exit_signal.0) {
        return Err(unsupported(format_args!("exit signal {}", exit_signal.0), EINVAL));
    }
    let pidfd = args.reserve_pidfd(task.files())?;

    while registry.are_forks_held() {
        pal::thread::yield_now();
    }
    let child = registry.add_process(parent.host, task.config().max_processes)?;
    let clone_parent = args.flags.contains(CloneFlags::CLONE_PARENT);
    child.record.parent.set(if clone_parent {
        parent.record.parent.get()
    } else {
        (parent.pid, parent.host)
    });
    let maker = if clone_parent { parent.record.parent_thread.load(Relaxed) } else { task.tid() };
    child.record.parent_thread.store(maker, Relaxed);
    for table in Table::ALL.into_iter().filter(|&table| args.flags.shares(table)) {
        registry.set_share(&child, table, registry.share(&parent, table));
    }
    child.record.group.set(parent.record.group.get());
    child.record.session.set(parent.record.session.get());
    child.record.has_executed.store(0, Relaxed);
    // Until the child has built its own, it has a copy of its parent's.
    child.record.proc_info.store(parent.record.proc_info.load(Relaxed), Relaxed);
    task.bequeath_credentials(&child);
    limits::bequeath(task, &child);
    limits::check_new_thread(task).inspect_err(|_| registry.remove(&child))?;

    // A signal that was sent before the fork acts before it. Any host call lets such a one in.
    let is_held = registry.are_forks_held();
    pal::process::host_pid();
    // A tracer would see a restart for which no signal is the cause.
    if is_held || pal::thread::take_attention() && (!task.is_traced() || task.is_interrupted()) {
        registry.remove(&child);
        return Err(Errno::ERESTARTNOINTR);
    }
    task.tell_ptrace(Event::Cloning(args, child.pid, child.pid));

    let fork_options = ForkOptions { exit_signal: args.exit_signal.0 as u8, clone_parent };
    let announce = |host| {
        registry.started(&child, host);
        if let Some(reserved) = pidfd
            && let Ok(host) = pal::process::open_pidfd(host, 0)
        {
            reserved.install(File::recognize(host, Origin::default()), true);
        }
    };
    let started = match args.flags.contains(CloneFlags::CLONE_VM) {
        true => start_in_shared_memory(task, args, &child, fork_options, announce),
        false if in_place::applies(task, args) => in_place::fork(task, args, &child, fork_options)
            .map(announce)
            .map(|()| tell_of_start(task, args, child.pid)),
        false => start_with_copy(task, args, &child, fork_options, announce),
    };
    if started.is_err() {
        task.tell_ptrace(Event::CloneFailed(child.pid));
        registry.remove(&child);
    } else if args.flags.contains(CloneFlags::CLONE_VFORK) {
        task.tell_ptrace(Event::VforkDone(child.pid));
    }
    started.map(|()| child.pid)
}

fn tell_of_start(task: &Task, args: &CloneArgs, child: Pid) {
    args.tell_parent(child);
    task.tell_ptrace(Event::Cloned(args, child));
}

/// Whether the process may have host fds that a checkpoint of this thread does not name.
fn has_other_fds(task: &Task) -> bool {
    task.has_other_threads() || task.is_observed_by(Observers::PEERS)
}

/// The child holds `release` open until it executes a program or ends.
fn checkpoint_for<'a>(
    task: &Task,
    args: &CloneArgs,
    child: &Member,
    memory: Option<&'a AddressSpace>,
    release: Option<HostFd>,
) -> Checkpoint<'a> {
    let Checkpoint { world, mut process, thread, .. } = Checkpoint::of(task);
    (process.place, process.release) = ((child.pid, child.index), release);
    Checkpoint { world, memory, process, thread: thread.cloned(args) }
}

#[inline(never)]
fn start_with_copy(
    task: &Task,
    args: &CloneArgs,
    child: &Member,
    fork_options: ForkOptions,
    announce: impl FnOnce(HostPid),
) -> Result<()> {
    let release =
        args.flags.contains(CloneFlags::CLONE_VFORK).then(pal::fd::own_pipe).transpose()?;
    let (released, held) = release.unzip();
    let must_close = has_other_fds(task) || released.is_some();
    // The lock keeps the map and the memory in step until both have been copied.
    let space = task.memory().lock();
    if task.config().fork_memory == ForkMemory::Copy && !space.has_device_mappings {
        let (host, wait_until_loaded) =
            super::fork::copy::fork(task, space, args, child, fork_options, held)?;
        announce(host);
        wait_until_loaded();
    } else {
        let checkpoint = checkpoint_for(task, args, child, Some(&space), held);
        let (bytes, fds) = checkpoint.encode(task, &Child::of(task, args), "fork");
        let host = pal::process::fork(
            fork_options,
            bytes,
            must_close.then_some(fds),
            checkpoint::restore::<Child>,
        )?;
        drop(checkpoint);
        drop(space);
        announce(host);
    }
    tell_of_start(task, args, child.pid);
    if let Some(released) = released {
        wait_for_release(task, || released.read(pal::guest::Sink::own(&mut [0])).map(drop));
    }
    Ok(())
}

#[inline(never)]
fn start_in_shared_memory(
    task: &Task,
    args: &CloneArgs,
    child: &Member,
    fork_options: ForkOptions,
    announce: impl FnOnce(HostPid),
) -> Result<()> {
    let (process, must_close) = (&task.process, has_other_fds(task));
    let checkpoint = checkpoint_for(task, args, child, None, None);
    let (bytes, fds) = checkpoint.encode(task, &Child::of(task, args), "vfork");
    let memory = process.memory;
    args.tell_parent(child.pid);
    process.borrowers.fetch_add(1, SeqCst);
    let restore = || checkpoint::restore_sharing::<Child>(&bytes, Some(memory));
    let running = pal::process::vfork(fork_options, must_close.then_some(&fds), &restore);
    drop(checkpoint);
    let is_released = running.as_ref().map_or(true, |running| {
        announce(running.pid);
        task.tell_ptrace(Event::Cloned(args, child.pid));
        args.flags.contains(CloneFlags::CLONE_VFORK) && wait_for_release(task, || running.wait())
    });
    if is_released {
        process.borrowers.fetch_sub(1, SeqCst);
    }
    running.map(drop)
}

/// Waits as a vfork parent does: no handler runs meanwhile. Returns whether the wait was finished.
fn wait_for_release(task: &Task, wait: impl Fn() -> Result<()>) -> bool {
    let mut is_released = wait().is_ok();
    while !is_released {
        die_if_doomed(task);
        if task.must_exit() {
            break;
        }
        is_released = wait().is_ok();
    }
    pal::thread::want_attention();
    is_released
}
