//! The process that takes a snapshot on behalf of all.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::socket::channel::{self, Channel};
use sedge_pal::time::clock;

use super::descriptions::save::Collector;
use super::freezer::{self, Freeze, Freezer, Signals, TIMEOUT};
use super::inodes::InodeTable;
use super::owners::{self, Others};
use super::process::{self, HostState, Report};
use super::wire::{self, Frame, InheritedFd, Verdict};
use super::{contents, cpu, fingerprints, numbers, process_tree, trees};
use crate::base::abi::signal::plain_info;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::base::schema::{Instance, ProcessState};
use crate::base::state::{About, Outcome, encode, refuse};
use crate::memory::image::PageWriter;
use crate::process::{Halt, Task};

/// Takes a snapshot, or tells the recorder why not. Returns when the file is safe.
pub(super) fn take(task: &Task, freezer: &Freezer, halt: Halt, recorder: &Channel) -> Outcome<()> {
    let (inherited_fds, _) = wire::receive::<Vec<InheritedFd>>(recorder)?;
    // The followers of a snapshot that has just ended may still be leaving.
    let end = clock::monotonic() + TIMEOUT;
    let freeze = loop {
        match freezer.freeze(task, halt) {
            Some(freeze) => break freeze,
            None if clock::monotonic() < end => freezer::pause(),
            None => return Err(EBUSY.into()),
        }
    };
    lead(&freeze, &inherited_fds, recorder).inspect_err(|refusal| {
        let _ = Frame::Refusal.send(recorder, refusal.0.as_bytes());
    })
}

fn lead(freeze: &Freeze<'_>, inherited_fds: &[InheritedFd], recorder: &Channel) -> Outcome<()> {
    let task = freeze.task;
    if !freeze.wait_for_threads(Signals::Arrived).about(subject(task.pid()))? {
        // The recorder asks again if it is given no reason.
        return refuse("");
    }
    let followers = gather_processes(task)?;
    if let Some(visitor) = task.registry().members().find(|member| is_visitor(task, member)) {
        return refuse(format_args!("process {} has entered from outside", visitor.pid));
    }
    let own = Report::of(freeze).about(subject(task.pid()))?;
    pal::thread::with_unshared_fds(|| record(task, own, &followers, inherited_fds, recorder))
        .about("cannot start a thread")??;
    let mut verdict = [0];
    recorder.receive(&mut verdict)?;
    if verdict == [Verdict::Stop as u8] {
        for member in task.registry().members().filter(|member| member.pid != task.pid()) {
            let _ =
                pal::signal::send(member.host, None, &plain_info(libc::SIGKILL, libc::SI_QUEUE));
        }
        pal::signal::die_of(libc::SIGKILL);
    }
    Ok(())
}

fn subject(pid: Pid) -> String {
    format!("process {pid}")
}

/// Its parent is the usher, and its streams lead to whoever has sent it. Every process has halted.
fn is_visitor(task: &Task, member: &Member) -> bool {
    let is_known =
        |parent| parent == task.registry().reaper() || task.registry().by_host(parent).is_some();
    HostState::read(member.host).is_ok_and(|it| it.status.is_none() && !is_known(it.parent))
}

/// Has every other process halt, and returns a channel to each. They go on when that is closed.
fn gather_processes(task: &Task) -> Outcome<BTreeMap<Pid, Channel>> {
    task.rundir().remove(wire::LEADER.as_bytes());
    let umask = pal::process::set_umask(0);
    let listener = channel::listen(&task.rundir().0, wire::LEADER);
    pal::process::set_umask(umask);
    let (listener, mut followers) = (listener?, BTreeMap::new());
    let (mut end, mut quiet_turns) = (clock::monotonic() + TIMEOUT, 0);
    // A process may fork and end while the registry is being read, so one quiet turn is too few.
    for turn in 0_u32.. {
        let mut late = None;
        for member in task.registry().members() {
            if member.pid != task.pid()
                && !followers.contains_key(&member.pid)
                && let Ok(state @ HostState { status: None, .. }) = HostState::read(member.host)
            {
                if state.is_stopped {
                    return refuse(format_args!("process {} is stopped", member.pid));
                } else if turn < 8 || turn.is_multiple_of(8) {
                    wire::ask(member.host, wire::FOLLOW);
                }
                late = Some(member.pid);
            }
        }
        quiet_turns = if late.is_some() { 0 } else { quiet_turns + 1 };
        match late {
            None if quiet_turns == 2 => break,
            None => {}
            Some(pid) if clock::monotonic() > end => {
                return refuse(format_args!(
                    "process {pid} does not halt: it is in vfork, or in a call that cannot be saved"
                ));
            }
            Some(_) => freezer::pause(),
        }
        while let Ok(follower) = Channel::accept(&listener) {
            // One that hangs up has ended, or is executing a program.
            if let Ok(((pid, halted), _)) = wire::receive::<(Pid, Outcome<()>)>(&follower) {
                halted.about(subject(pid))?;
                followers.insert(pid, follower);
                end = clock::monotonic() + TIMEOUT;
            }
        }
    }
    Ok(followers)
}

/// Sends the recorder everything.
fn record(
    task: &Task,
    own: Report,
    followers: &BTreeMap<Pid, Channel>,
    inherited_fds: &[InheritedFd],
    recorder: &Channel,
) -> Outcome<()> {
    let append = |bytes: &[u8]| Frame::Pages.send(recorder, bytes);
    let (mut pages, mut inodes) =
        (PageWriter::new(wire::FIRST_PAGE, &append), InodeTable::default());
    let mut reports = BTreeMap::from([(task.pid(), (own, Vec::new()))]);
    for (&pid, follower) in followers {
        wire::send(follower, &(), None).about(subject(pid))?;
    }
    // With its report, a process has ended its asynchronous writes.
    for (&pid, follower) in followers {
        let report = wire::receive::<Outcome<Report>>(follower).and_then(|(report, _)| report);
        reports.insert(pid, (report.about(subject(pid))?, Vec::new()));
    }
    crate::fs::overlay::save(task)?;
    let (mut trees, mut others) =
        (trees::save_all(task, &mut inodes, &mut pages)?, Others::default());
    let (mut collector, mut nameless) =
        (Collector::new(task, inherited_fds), numbers::Nameless::default());
    for pid in [task.pid()].into_iter().chain(followers.keys().copied()) {
        let follower = followers.get(&pid);
        let (report, targets) = reports.get_mut(&pid).ok_or(ESRCH)?;
        if let Some(seeder) = &report.shared_seeder {
            let who = format!("process {pid} ({}): {seeder}", report.running.name);
            Frame::SharedSeed.send(recorder, who.as_bytes())?;
        }
        let process = (pid, Arc::new(report.directories.clone()));
        for open in &report.fds {
            let fd = match follower {
                Some(follower) => {
                    wire::receive::<()>(follower).about(subject(pid))?.1.ok_or(EMFILE)?
                }
                None => pal::fd::duplicate_number(open.number)?,
            };
            let owners = owners::of_unnamed(task, &fd, open.has_no_mount);
            let stat = fd.stat()?;
            let target = collector.add(&process, open, fd, (&mut inodes, &mut pages))?;
            others.add_unnamed(target, owners);
            nameless.add(task, target, &stat);
            targets.push((open.number, target));
        }
    }
    others.save(task, &mut trees).about("the owners of files")?;
    nameless.save(&mut trees)?;
    let (files, summaries) = collector.finish(&mut inodes, &mut pages)?;
    // Each process has read its timers by now, and none has seen a later time.
    let clocks = clock::STEADY_CLOCKS.map(|id| clock::now(id).unwrap_or_default().as_nanoseconds());
    inodes.len = pages.len;

    let (mut processes, mut guest_fds) = (Vec::new(), BTreeMap::new());
    for member in task.registry().members() {
        let (pid, state) = (member.pid, HostState::read(member.host));
        let Some((mut report, targets)) = reports.remove(&pid) else {
            if task.registry().tracees_in(pid).next().is_some() {
                return refuse(format_args!("process {pid} is being traced"));
            }
            // A zombie matters only to a parent in the instance.
            if let Ok(state @ HostState { status: Some(status), .. }) = state
                && task.registry().by_host(state.parent).is_some()
            {
                let fatal = member.record.fatal_status.load(SeqCst) as i32;
                let zombie = ProcessState::Zombie(if fatal == 0 { status } else { fatal });
                processes.push(process::entry(task, &member, &state, zombie));
            }
            continue;
        };
        let saved = match followers.get(&pid) {
            None => process::save_memory(task, recorder, inodes),
            Some(follower) => wire::send(follower, &inodes, Some(&recorder.0))
                .map_err(Into::into)
                .and_then(|()| wire::receive::<Outcome<_>>(follower)?.0),
        };
        (inodes, report.running.regions) = saved.about(subject(pid))?;
        let open =
            report.fds.iter().zip(&targets).filter_map(|(open, target)| Some((open.fd?, target.1)));
        guest_fds.insert(pid, open.collect());
        let running = ProcessState::Running(Box::new(report.running), targets);
        processes.push(process::entry(task, &member, &state?, running));
    }
    if let Some(pid) = reports.keys().next() {
        return refuse(format_args!("process {pid} was killed meanwhile"));
    }
    let (cpu, id_count) = (cpu::current(), task.registry().id_count());
    let (inodes, fingerprints) = (inodes.inodes, BTreeMap::new());
    let mut state =
        Instance { cpu, clocks, id_count, trees, inodes, files, processes, fingerprints };
    state.fingerprints = fingerprints::take_all(&state)?;
    Frame::Contents
        .send(recorder, contents::list(task, &state, guest_fds, &summaries).as_bytes())?;
    Frame::FdCeiling.send(recorder, &process_tree::fd_ceiling(&state.processes).to_le_bytes())?;
    Ok(Frame::State.send(recorder, &encode(&state))?)
}
