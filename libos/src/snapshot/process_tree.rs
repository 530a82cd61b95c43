//! Builds the saved tree of processes, with their ids, groups and sessions.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::process::ForkOptions;

use crate::base::credentials::ids::Ids;
use crate::base::credentials::shown::Shown;
use crate::base::prelude::*;
use crate::base::registry::{Member, Record};
use crate::base::schema::{FdTarget, Instance, ProcessEntry, ProcessState};
use crate::base::state::{About, Outcome, refuse};
use crate::objects::pty::Controlling;
use crate::process::Task;

/// The host fds of all processes, by number.
pub(super) fn host_fds(all: &[ProcessEntry]) -> impl Iterator<Item = &(i32, FdTarget)> {
    all.iter().flat_map(|process| match &process.state {
        ProcessState::Running(_, fds) => &fds[..],
        ProcessState::Zombie(_) => &[],
    })
}

/// One more than the highest of those numbers.
pub(super) fn fd_ceiling(all: &[ProcessEntry]) -> i32 {
    host_fds(all).map(|(number, _)| number.saturating_add(1)).max().unwrap_or(0)
}

/// Fills in the part of a record that holds no host ids.
fn publish(saved: &ProcessEntry, record: &Record) {
    record.has_executed.store(saved.has_executed.into(), SeqCst);
    if let ProcessState::Zombie(status) = saved.state
        && libc::WIFSIGNALED(status)
    {
        record.fatal_status.store(status as u32, SeqCst);
    }
    let [uid, gid] = saved.ids.map(|[real, effective, saved]| Ids {
        real,
        effective,
        saved,
        filesystem: effective,
    });
    record.credentials.set(Shown { uid, gid, ..Shown::default() });
    for (slot, limit) in record.open_files.iter().zip(saved.open_files) {
        slot.store(limit, SeqCst);
    }
}

/// Gives every process and thread its old id in the registry.
pub(super) fn register(task: &Task, state: &Instance) -> Outcome<Vec<Member>> {
    let registry = task.registry();
    let register = |saved: &ProcessEntry| {
        let next_is = |id: Pid| registry.set_id_count((id.max(1) - 1) as u64);
        next_is(saved.pid);
        let member = if saved.pid == task.pid() {
            task.member()
        } else {
            registry.add_process(task.member().host, None)?
        };
        publish(saved, member.record);
        if let ProcessState::Running(running, _) = &saved.state {
            for thread in running.threads.iter().skip(1) {
                next_is(thread.tid);
                registry.add_thread(&member)?;
            }
        }
        if member.pid == saved.pid { Ok(member) } else { refuse("two processes have one id") }
    };
    let members = state.processes.iter().map(register).collect();
    registry.set_id_count(state.id_count);
    members
}

/// Forks the tree. Returns in each process, with its index, and with `None` in a first process that
/// the snapshot does not have. Those that do not found their group have yet to join it.
pub(super) fn fork_all(
    task: &Task,
    all: &[ProcessEntry],
    members: &[Member],
    terminals: &[Controlling<'_>],
) -> Outcome<Option<usize>> {
    let first = task.member().record;
    let (first_group, mut session) = (first.group.get(), first.session.get());
    let mut own = all.iter().position(|saved| saved.pid == task.pid());
    let mut is_first = true;
    'process: loop {
        let me = own.map(|index| (&all[index], members[index].record));
        let host = pal::process::host_pid();
        // Children that stayed behind in the old session are forked before the new one is made.
        for is_in_new_session in [false, true] {
            if let Some((saved, record)) = me.filter(|_| is_in_new_session) {
                let starts_session = saved.session != session.0;
                if starts_session {
                    pal::process::new_session()?;
                    session = (saved.session, host);
                    let mut own = terminals.iter().filter(|terminal| terminal.session == saved.pid);
                    own.try_for_each(Controlling::take).about("its terminal")?;
                }
                let group_members = || all.iter().filter(|other| other.group == saved.group);
                let leader = group_members()
                    .min_by_key(|other| other.pid != saved.group)
                    .map(|other| other.pid);
                let group = if starts_session {
                    host
                } else if saved.group == first_group.0 {
                    first_group.1
                } else if leader == Some(saved.pid) {
                    pal::process::set_group(HostPid::CURRENT, HostPid::CURRENT).map(|()| host)?
                } else {
                    HostPid::NONE
                };
                record.group.set((saved.group, group));
                record.session.set(session);
                record.parent.set((saved.shown_parent, pal::process::host_parent()));
            }
            for (index, child) in all.iter().enumerate().filter(|(index, _)| Some(*index) != own) {
                let clone_parent = is_first && child.parent.is_none();
                let is_child = me.is_some_and(|(saved, _)| child.parent == Some(saved.pid));
                let follows = me.is_some_and(|(saved, _)| child.session == saved.session);
                if (clone_parent || is_child) && follows == is_in_new_session {
                    let fork_options = ForkOptions { exit_signal: child.exit_signal, clone_parent };
                    let forked = pal::process::fork_plain(fork_options).about("cannot fork")?;
                    task.registry()
                        .started(&members[index], forked.unwrap_or_else(pal::process::host_pid));
                    if forked.is_none() {
                        (own, is_first) = (Some(index), false);
                        continue 'process;
                    }
                }
            }
        }
        return Ok(own);
    }
}

/// Every process has been forked.
pub(super) fn join_group(task: &Task, saved: &ProcessEntry, member: &Member) {
    let mut hosts = task.registry().group(saved.group).map(|other| other.record.group.get().1);
    // A group that lies in another host session cannot be joined, and is then two.
    let host = hosts.find(|host| host.is_some()).filter(|&host| {
        member.record.group.get().1 == host
            || pal::process::set_group(HostPid::CURRENT, host).is_ok()
    });
    let host = host.or(pal::process::group_of(HostPid::CURRENT).ok()).unwrap_or_default();
    member.record.group.set((saved.group, host));
}
