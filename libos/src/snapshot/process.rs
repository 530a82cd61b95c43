//! One process's part: what it tells the leader, and how it comes back to life.

use alloc::collections::{BTreeMap, BTreeSet};
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::fd::duplicate_number;
use sedge_pal::process::Limit;
use sedge_pal::process::prctl::Request;
use sedge_pal::socket::channel::Channel;
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;
use sedge_pal::time::clock::Timeval;
use sedge_pal::time::timer::{self, Itimerval};

use super::descriptions::{Holding, Slot};
use super::freeze::{Chief, Freezer, Signals};
use super::objects::Ledger;
use super::restore::Barrier;
use super::thread::SavedThread;
use super::ties::Ties;
use super::wire::Frame;
use super::{objects, wire};
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;
use crate::base::registry::{Member, Record};
use crate::base::state::{About, Outcome, encode, refuse};
use crate::memory::image::{self, Mapping, PageWriter, Region};
use crate::process::checkpoint::Start;
use crate::process::{Halt, Task, random};
use crate::signal::timers::saved::SavedTimers;

/// What the host says about a process.
pub(crate) struct HostState {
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

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedProcess {
    pub pid: Pid,
    /// `None` for the reaper.
    pub parent: Option<Pid>,
    /// What `getppid` gives.
    pub shown_parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub exit_signal: u8,
    has_executed: bool,
    /// A zombie has them nowhere else.
    ids: [[u32; 3]; 2],
    open_files: [u64; 2],
    pub life: Life,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Life {
    Zombie(i32),
    Running(Box<Running>, Vec<(i32, Slot)>),
}

impl SavedProcess {
    pub fn of(task: &Task, member: &Member, state: &HostState, life: Life) -> Self {
        let (record, parent) =
            (member.record, task.registry().by_host(state.parent).map(|parent| parent.pid));
        Self {
            pid: member.pid,
            parent,
            shown_parent: parent.unwrap_or(record.parent.get().0),
            group: record.group.get().0,
            session: record.session.get().0,
            exit_signal: state.exit_signal,
            has_executed: record.has_executed.load(SeqCst) != 0,
            ids: [&record.uids, &record.gids].map(|ids| ids.each_ref().map(|id| id.load(SeqCst))),
            open_files: record.open_files.each_ref().map(|limit| limit.load(SeqCst)),
            life,
        }
    }

    /// Fills in the part of its record that holds no host ids.
    pub fn publish(&self, record: &Record) {
        record.has_executed.store(self.has_executed.into(), SeqCst);
        for (slot, &id) in record.uids.iter().chain(&record.gids).zip(self.ids.as_flattened()) {
            slot.store(id, SeqCst);
        }
        record
            .open_files
            .iter()
            .zip(self.open_files)
            .for_each(|(slot, limit)| slot.store(limit, SeqCst));
    }
}

/// What the host keeps for a process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    limits: Vec<Limit>,
    umask: u32,
    is_subreaper: bool,
    /// As `PR_GET_THP_DISABLE` gives it.
    huge_pages_off: u64,
}

impl Settings {
    fn save() -> Result<Self> {
        let umask = pal::process::set_umask(0);
        pal::process::set_umask(umask);
        let limits = (0..=libc::RLIMIT_RTTIME).map(pal::process::limit);
        Ok(Self {
            limits: limits.collect::<Result<_>>()?,
            umask,
            is_subreaper: pal::process::prctl::is_subreaper()?,
            huge_pages_off: Request::GetHugePagesDisabled.make([0; 4])?,
        })
    }

    /// No limit rises above the restorer's hard one. That on fds is the LibOS's own.
    fn restore(&self) -> Result<()> {
        for (resource, saved) in
            (0..).zip(&self.limits).filter(|(resource, _)| *resource != libc::RLIMIT_NOFILE)
        {
            let hard = saved.hard.min(pal::process::limit(resource)?.hard);
            pal::process::prlimit(
                HostPid::CURRENT,
                resource,
                Some(&Limit { soft: saved.soft.min(hard), hard }),
            )?;
        }
        pal::process::set_umask(self.umask);
        if self.huge_pages_off != 0 {
            Request::SetHugePagesDisabled.make([1, self.huge_pages_off & !1, 0, 0])?;
        }
        Request::SetSubreaper.make([self.is_subreaper.into(), 0, 0, 0]).map(drop)
    }
}

/// The time left and the interval of each interval timer.
type IntervalTimers = [(Timeval, Timeval); 3];

#[derive(Serialize, Deserialize)]
pub(crate) struct Running {
    /// An encoded [`schema::Process`], or in version 1 a [`schema::v1::Checkpoint`].
    pub checkpoint: Vec<u8>,
    pub name: String,
    /// The first is the one whose id is the process's.
    pub threads: Vec<SavedThread>,
    pub regions: Vec<Region>,
    settings: Settings,
    interval_timers: IntervalTimers,
    timers: SavedTimers,
    ties: Vec<Ties>,
    /// What `mlockall` has asked for.
    memory_locks: u32,
}

/// A process that has halted, before its memory is saved.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub running: Running,
    pub directory: Vec<u8>,
    pub holdings: Vec<Holding>,
    pub shared_seeder: Option<String>,
}

/// Has the threads take in their signals, at a moment when no interval timer fires.
fn settle(chief: &Chief<'_>) -> Outcome<IntervalTimers> {
    let read = || {
        [0, 1, 2].map(|which| {
            timer::interval_timer(which)
                .map(|timer| (timer.value, timer.interval))
                .unwrap_or_default()
        })
    };
    loop {
        let before = read();
        chief.gather(Signals::All)?;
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

impl Report {
    /// Every process of the instance has halted.
    pub fn of(chief: &Chief<'_>) -> Outcome<Self> {
        let (task, interval_timers) = (chief.task, settle(chief)?);
        if task.lends_memory() {
            return refuse("it shares its memory with another process (CLONE_VM)");
        }
        let mut threads = Vec::new();
        for thread in task.threads().values() {
            let (_, mut saved) =
                task.subsystem::<Freezer>().threads.lock().remove(&thread.tid()).ok_or(ESRCH)??;
            saved.image.pending = thread.signals().pending.list();
            threads.push(saved);
        }
        threads.sort_by_key(|thread| thread.tid != task.pid());
        if threads[0].tid != task.pid() {
            return refuse("its first thread has ended");
        }

        let saved = task.save()?;
        let (checkpoint, numbers) = (encode(&saved), BTreeSet::from_iter(saved.host_fds()));
        let fds = task.files().list();
        let open = BTreeMap::from_iter(fds.iter().map(|open| (open.file.host.number(), open)));
        let (mut holdings, mut ties) = (Vec::new(), Vec::new());
        for number in numbers {
            let (open, info) = (open.get(&number), super::fd_info(number)?);
            if let Some(open) = open {
                let saved = Ties::save(task, open.fd, &open.file, &info);
                ties.extend(saved.about(format_args!("fd {}", open.fd.0))?);
            }
            let is_unplaced = open.is_some_and(|open| open.file.origin.mount.is_none());
            holdings.push(Holding { number, fd: open.map(|open| open.fd.0), is_unplaced, info });
        }
        let running = Running {
            checkpoint,
            name: String::from(task.program_name()),
            threads,
            regions: Vec::new(),
            settings: Settings::save()?,
            interval_timers,
            timers: task.timers().save().or_else(refuse)?,
            ties,
            memory_locks: { task.memory().lock().locks.0 },
        };
        let directory = crate::vfs::start(task, Fd::AT_FDCWD)?.name(task)?;
        let shared_seeder = random::shared_seeder(task)?;
        Ok(Self { running, directory, holdings, shared_seeder })
    }
}

/// Sends this process's pages to the recorder. Call it [`pal::thread::with_unshared_fds`].
pub(crate) fn save_memory(
    task: &Task,
    recorder: &Channel,
    mut ledger: Ledger,
) -> Outcome<(Ledger, Vec<Region>)> {
    let append = |bytes: &[u8]| Frame::Pages.send(recorder, bytes);
    let (space, mut pages) = (task.memory().lock(), PageWriter::new(ledger.len, &append));
    let file_of = |mapping: &_, pages: &mut PageWriter<'_>| ledger.of_mapping(task, mapping, pages);
    let mut mappings = image::mappings(true)?;
    mappings.iter_mut().for_each(Mapping::wipe);
    let regions = image::capture(&space, &mappings, &mut pages, file_of)?;
    ledger.len = pages.len;
    Ok((ledger, regions))
}

/// Does as the leader says, until it hangs up.
pub(crate) fn follow(chief: &Chief<'_>, leader: &Channel) -> Outcome<()> {
    let task = chief.task;
    let halted = chief.gather(Signals::Arrived);
    if matches!(halted, Ok(false)) {
        return Ok(());
    }
    wire::send(leader, &(task.pid(), halted.map(drop)), None)?;
    wire::receive::<()>(leader)?;
    let report = Report::of(chief);
    wire::send(leader, &report, None)?;
    let holdings = report?.holdings;
    // Closing a duplicate on this thread would drop the file's POSIX locks.
    pal::thread::with_unshared_fds(|| {
        let send = |it: &Holding| wire::send(leader, &(), Some(&duplicate_number(it.number)?));
        holdings.iter().try_for_each(send)
    })??;
    let (ledger, recorder) = wire::receive(leader)?;
    let recorder = Channel(recorder.ok_or(EMFILE)?);
    let saved = pal::thread::with_unshared_fds(|| save_memory(task, &recorder, ledger));
    wire::send(leader, &saved.about("cannot start a thread").flatten(), None)?;
    drop(recorder);
    wire::receive::<()>(leader).map(drop)
}

/// What is left to do in a restored process once its LibOS state has been built.
#[derive(Serialize, Deserialize)]
pub(crate) struct Revival {
    pub(crate) running: Running,
    pub(crate) pages: HostFd,
    pub(crate) objects: Vec<HostFd>,
    pub(crate) open_files: u64,
    /// No process runs before all can.
    pub(crate) barrier: Barrier,
}

impl Start for Revival {
    const NAME: &str = "restored";

    fn run(self, task: &Task) {
        let Self { running, pages, objects, open_files, barrier } = self;
        let chief = Chief::claim(task, Halt::BetweenCalls);
        let round = chief.as_ref().map_or(0, Chief::round);
        let interval_timers = running.interval_timers;
        barrier.pass(
            running
                .revive(task, (pages, objects), open_files, round)
                .about(format_args!("process {}", task.pid())),
        );
        for (which, (value, interval)) in
            (0..).zip(interval_timers).filter(|(_, timer)| *timer != Default::default())
        {
            // A periodic timer shows no time left until its signal has been taken.
            let value = if value == Timeval::default() { interval } else { value };
            let _ = timer::set_interval_timer(which, &Itimerval { interval, value });
        }
    }
}

impl Running {
    fn revive(
        self,
        task: &Task,
        (pages, objects): (HostFd, Vec<HostFd>),
        open_files: u64,
        round: u32,
    ) -> Outcome<()> {
        let open = |index: u32, mode| objects::open(objects.get(index as usize).ok_or(EIO)?, mode);
        task.memory().lock().load_image(&self.regions, &pages, true, open).about("its memory")?;
        // Closing a file drops the POSIX locks on it.
        drop((pages, objects));
        pal::process::prlimit(
            HostPid::CURRENT,
            libc::RLIMIT_NOFILE,
            Some(&Limit { soft: open_files, hard: open_files }),
        )?;
        task.memory().lock().locks.0 = self.memory_locks;
        let mut threads = self.threads.into_iter();
        let first = threads.next().ok_or(EIO)?;
        threads.try_for_each(|thread| thread.spawn(task, round)).about("a thread")?;
        first.take_up(task)?;
        self.ties.iter().try_for_each(|ties| ties.restore(task))?;
        self.timers.restore(&mut task.timers(), task.registry()).about("a timer")?;
        task.signals_changed(SigSet(!0));
        Ok(self.settings.restore()?)
    }
}
