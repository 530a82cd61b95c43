//! What is saved of one process.

use alloc::collections::{BTreeMap, BTreeSet};
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::process::prctl::Request;
use sedge_pal::socket::channel::Channel;
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;
use sedge_pal::time::clock::Timeval;
use sedge_pal::time::timer;

use super::descriptions::save::FdReport;
use super::freezer::{Freeze, Signals};
use super::inodes::InodeTable;
use super::locks;
use super::wire::Frame;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::base::schema::{self, IntervalTimers, ProcessEntry, ProcessState, Running, Settings};
use crate::base::state::{About, Outcome, encode, refuse};
use crate::memory::image::{self, Mapping, PageWriter};
use crate::objects::inotify;
use crate::process::{Task, limits, random};
use crate::vfs::saver::FdInfo;
use crate::vfs::{self, FsContext};

/// Where a process has them among its subsystems.
pub(super) const AIO_CONTEXTS: &str = "aio contexts";

/// What the host says about a process.
pub(super) struct HostState {
    pub is_stopped: bool,
    /// As `wait` reports it, if it is a zombie.
    pub status: Option<i32>,
    pub parent: HostPid,
    exit_signal: u8,
}

impl HostState {
    pub fn read(process: HostPid) -> Result<Self> {
        let stat = TaskStat::read(HostTask::process(process))?;
        Ok(Self {
            is_stopped: stat.state.is_stopped(),
            status: (stat.state.is_zombie() && stat.threads == 1).then_some(stat.exit_status),
            parent: stat.parent,
            exit_signal: stat.exit_signal.unwrap_or(0),
        })
    }
}

pub(super) fn entry(
    task: &Task,
    member: &Member,
    host: &HostState,
    state: ProcessState,
) -> ProcessEntry {
    let (record, parent) =
        (member.record, task.registry().by_host(host.parent).map(|parent| parent.pid));
    let shown = record.credentials.get();
    ProcessEntry {
        pid: member.pid,
        parent,
        shown_parent: parent.unwrap_or(record.parent.get().0),
        group: record.group.get().0,
        session: record.session.get().0,
        exit_signal: host.exit_signal,
        has_executed: record.has_executed.load(SeqCst) != 0,
        ids: [shown.uid.three(), shown.gid.three()],
        open_files: record.open_files.each_ref().map(|limit| limit.load(SeqCst)),
        state,
    }
}

fn settings(task: &Task) -> Result<Settings> {
    let umask = pal::process::set_umask(0);
    pal::process::set_umask(umask);
    let limits = (0..=libc::RLIMIT_RTTIME).map(|it| limits::get(task, &task.member(), it));
    Ok(Settings {
        limits: limits.collect::<Result<_>>()?,
        umask,
        is_subreaper: pal::process::prctl::is_subreaper()?,
        huge_pages_off: Request::GetHugePagesDisabled.make([0; 4])?,
    })
}

/// A process that has halted, before its memory is saved.
#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub running: Running,
    pub directories: [Vec<u8>; 2],
    pub fds: Vec<FdReport>,
    pub shared_seeder: Option<String>,
}

/// Has the threads take in their signals, at a moment when no interval timer fires.
fn collect_signals(freeze: &Freeze<'_>) -> Outcome<IntervalTimers> {
    let read = || {
        [0, 1, 2].map(|which| {
            timer::interval_timer(which)
                .map(|timer| (timer.value, timer.interval))
                .unwrap_or_default()
        })
    };
    loop {
        let before = read();
        freeze.wait_for_threads(Signals::All)?;
        let after = read();
        // A periodic timer will fire again, so only one that fires once must not be missed.
        let has_fired = |(before, after): (&(Timeval, Timeval), &(Timeval, Timeval))| {
            let none = Timeval::default();
            before.0 != none && before.1 == none && after.0 == none
        };
        if !before.iter().zip(&after).any(has_fired) {
            return Ok(after);
        }
    }
}

/// The numbers of the host fds that it names.
fn host_fds(process: &schema::Process) -> Outcome<BTreeSet<i32>> {
    let root = FsContext::saved_root(process)?;
    let directories =
        process.directory.iter().chain(&root).filter_map(|directory| match directory {
            schema::Dentry::Host(file) => Some(file),
            schema::Dentry::Virtual(_) => None,
        });
    let open = process.files.iter().map(|open| &open.file);
    Ok(open.chain(directories).chain(&process.executable).map(|file| file.host).collect())
}

impl Report {
    /// Every process of the instance has halted.
    pub fn of(freeze: &Freeze<'_>) -> Outcome<Self> {
        let (task, interval_timers) = (freeze.task, collect_signals(freeze)?);
        if task.lends_memory() {
            return refuse("it shares its memory with another process (CLONE_VM)");
        }
        let mut threads = Vec::new();
        for thread in task.threads().values() {
            let (_, mut saved) =
                freeze.freezer.threads.lock().remove(&thread.tid()).ok_or(ESRCH)??;
            saved.image.pending = thread.signals().pending.list();
            threads.push(saved);
        }
        threads.sort_by_key(|thread| thread.tid != task.pid());
        if threads[0].tid != task.pid() {
            return refuse("its first thread has ended");
        }

        let (mut saved, contexts) = (task.save()?, task.memory().lock().save_contexts()?);
        saved
            .subsystems
            .extend((!contexts.is_empty()).then(|| (AIO_CONTEXTS.into(), encode(&contexts))));
        let (checkpoint, numbers) = (encode(&saved), host_fds(&saved)?);
        let table = task.files().list();
        let open = BTreeMap::from_iter(table.iter().map(|open| (open.file.host.number(), open)));
        let (mut fds, mut locks_and_owners) = (Vec::new(), Vec::new());
        for number in numbers {
            let (open, info) = (open.get(&number), FdInfo::read(number)?);
            if let Some(open) = open {
                let saved = locks::save(task, open.fd, &open.file, &info);
                locks_and_owners.extend(saved.about(format_args!("fd {}", open.fd.0))?);
            }
            let has_no_mount = open.is_some_and(|open| open.file.origin.mount.is_none());
            if open.is_some_and(|open| inotify::has_events(&open.file)) {
                return refuse("an inotify instance with unread events cannot be saved");
            }
            fds.push(FdReport { number, fd: open.map(|open| open.fd.0), has_no_mount, info });
        }
        let running = Running {
            checkpoint,
            name: String::from(task.program_name()),
            threads,
            regions: Vec::new(),
            settings: settings(task)?,
            interval_timers,
            timers: task.timers().save()?,
            locks_and_owners,
            memory_locks: { task.memory().lock().locks.0 },
        };
        let root = vfs::changed_root(task).map_or(Ok(b"/".to_vec()), |root| root.name(task))?;
        let directories = [vfs::start(task, Fd::AT_FDCWD)?.name(task)?, root];
        let shared_seeder = random::shared_seeder(task)?;
        Ok(Self { running, directories, fds, shared_seeder })
    }
}

/// Sends this process's pages to the recorder. Call it [`pal::thread::with_unshared_fds`].
pub(super) fn save_memory(
    task: &Task,
    recorder: &Channel,
    mut inodes: InodeTable,
) -> Outcome<(InodeTable, Vec<schema::Region>)> {
    let append = |bytes: &[u8]| Frame::Pages.send(recorder, bytes);
    let (space, mut pages) = (task.memory().lock(), PageWriter::new(inodes.len, &append));
    let file_of = |mapping: &_, pages: &mut PageWriter<'_>| inodes.of_mapping(task, mapping, pages);
    let mut mappings = image::mappings(true)?;
    mappings.iter_mut().for_each(Mapping::wipe);
    let regions = image::capture(&space, &mappings, &mut pages, file_of)?;
    inodes.len = pages.len;
    Ok((inodes, regions.into_iter().map(Into::into).collect()))
}
