//! Turns a new instance's first process into all the processes of a snapshot.

use alloc::collections::{BTreeMap, BTreeSet};
use core::convert::Infallible;

use sedge_pal::file::poll::{PollTimeout, Watch};
use sedge_pal::guest::Sink;
use sedge_pal::process::{Children, FAILURE_STATUS, ForkOptions, Limit};
use sedge_pal::time::clock::{self, Offsets};

use super::descriptions::Slot;
use super::objects::Object;
use super::process::{Life, Revival, SavedProcess};
use super::stamps::Past;
use super::{GIVEN, State, cpu, stamps};
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::base::schema;
use crate::base::state::{About, HostFds, Outcome, Refusal, decode, refuse};
use crate::memory::AddressSpace;
use crate::memory::image::Region;
use crate::process::checkpoint::{self, Checkpoint, Start};
use crate::process::{Task, ThreadImage};

/// A snapshot to restore. No host fd below its ceiling is open in the first process, other than
/// those that the guest inherits.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub file: HostFd,
    /// The offset and length of its state.
    pub state: (u64, u64),
    pub state_version: u64,
    /// A file to empty once it is clear that the copy can start.
    pub ticket: Option<HostFd>,
    /// For `/dev/sedge/arguments` and `/dev/sedge/environment`: strings that each end in NUL.
    pub arguments: Vec<u8>,
    pub environment: Vec<u8>,
    /// The host's limit for a guest's process. Building one takes more fds than that.
    pub open_files: u64,
}

/// A pipe that holds processes back until all have closed it. A byte in it says that one has failed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Barrier(HostFd, HostFd);

impl Barrier {
    fn new() -> Result<Self> {
        pal::fd::own_pipe().map(|(reader, writer)| Self(reader, writer))
    }

    /// Waits for the others, and ends the process if it or any of them has failed.
    pub fn pass<T>(self, outcome: Outcome<T>) -> T {
        let Self(reader, writer) = self;
        let value = outcome.unwrap_or_else(|refusal| {
            pal::process::report(format_args!("cannot restore the snapshot: {}", refusal.0));
            let _ = writer.write_all(&[0]);
            pal::process::exit(FAILURE_STATUS)
        });
        drop(writer);
        let mut watch = [Watch::new(&reader, libc::POLLIN as u16)];
        pal::thread::take_attention();
        while pal::file::poll::poll(&mut watch, PollTimeout::Infinite) == Err(EINTR) {}
        if watch[0].ready != libc::POLLHUP as u16 {
            pal::process::exit(FAILURE_STATUS);
        }
        value
    }
}

fn fail(refusal: Refusal) -> ! {
    pal::process::fail_with(format_args!("cannot restore the snapshot: {}", refusal.0))
}

impl State {
    fn slots(&self) -> impl Iterator<Item = &(i32, Slot)> {
        self.processes.iter().flat_map(|process| match &process.life {
            Life::Running(_, slots) => &slots[..],
            Life::Zombie(_) => &[],
        })
    }

    pub fn fd_ceiling(&self) -> i32 {
        self.slots().map(|(number, _)| number.saturating_add(1)).max().unwrap_or(0)
    }

    fn fits(&self) -> bool {
        self.processes.iter().all(|process| match &process.life {
            Life::Running(running, _) => running.regions.iter().all(Region::fits),
            Life::Zombie(_) => true,
        })
    }
}

/// The host's side of a snapshot, built again.
struct Stock {
    /// An fd for each number that a saved process may need.
    fillers: BTreeMap<i32, HostFd>,
    inherited_fds: BTreeMap<i32, HostFd>,
    objects: Vec<HostFd>,
    descriptions: Vec<HostFd>,
    offsets: Offsets,
}

impl Start for Snapshot {
    const NAME: &str = "snapshot";

    fn run(self, task: &Task) {
        self.restore(task)
    }
}

impl Snapshot {
    fn restore(self, task: &Task) -> ! {
        let mut state = self.read_state().unwrap_or_else(|refusal| fail(refusal));
        if !state.fits() {
            Checkpoint::of(task).start_elsewhere(&self);
        }
        let prepare = || -> Outcome<_> {
            let stock = self.build_stock(task, &state)?;
            self.ticket.as_ref().map(|ticket| ticket.set_len(0)).transpose()?;
            Ok((stock, enrol(task, &state)?, [Barrier::new()?, Barrier::new()?, Barrier::new()?]))
        };
        let (stock, members, [forked, grouped, revived]) =
            prepare().unwrap_or_else(|refusal| fail(refusal));

        let own = forked.pass(fork_all(task, &state.processes, &members));
        let founder = |group| {
            task.registry()
                .group(group)
                .map(|member| member.record.group.get().1)
                .find(|host| host.is_some())
        };
        if let Some(index) = own {
            let (group, record) = (state.processes[index].group, members[index].record);
            // A group that lies in another host session cannot be joined, and is then two.
            let host = founder(group).filter(|&host| {
                record.group.get().1 == host
                    || pal::process::set_group(HostPid::CURRENT, host).is_ok()
            });
            record.group.set((
                group,
                host.or(pal::process::group_of(HostPid::CURRENT).ok()).unwrap_or_default(),
            ));
        }
        grouped.pass(Ok(()));
        if let Some(terminal) = &state.descriptions.terminal
            && pal::process::host_pid() == task.member().host
        {
            let _ = stock
                .inherited_fds
                .get(&terminal.inherited_fd)
                .map(|fd| terminal.restore(task, fd));
        }
        let Some(index) = own else {
            // The first process had ended before the snapshot.
            drop(stock);
            revived.pass(Ok(()));
            pal::process::exit(0)
        };
        let zombies = state.processes.iter().zip(&members).filter(|(child, _)| {
            matches!(child.life, Life::Zombie(_))
                && child.parent == Some(state.processes[index].pid)
        });
        for zombie in zombies.filter_map(|(_, member)| task.registry().member_at(member.index)) {
            let options = libc::WEXITED | libc::WNOWAIT | libc::__WALL;
            let _ = pal::process::wait(Children::Process(zombie.host), options as u32);
        }
        // The signals of those endings were in the snapshot, or had been handled before it.
        pal::signal::forget_child_signals();
        let saved = state.processes.swap_remove(index);
        let Err(refusal) = become_process(task, saved, &members[index], self, stock, revived);
        fail(refusal)
    }

    fn read_state(&self) -> Outcome<State> {
        let mut bytes = vec![0; self.state.1 as usize];
        self.file.read_at(Sink::own(&mut bytes), self.state.0 as i64)?;
        if self.state_version == 1 { State::from_version_1(bytes) } else { decode(&bytes) }
    }

    fn find_objects(&self, task: &Task, state: &State) -> Outcome<Vec<HostFd>> {
        let (usages, written) = (state.usages(), self.file.stat()?.modified);
        let (mut objects, mut claimed) = (Vec::new(), BTreeSet::new());
        for (index, object) in (0..).zip(&state.objects) {
            let mut find = || {
                let found = object.restore(task, &self.file, &objects)?;
                let (Object::OnHost { .. }, Some(&usage)) = (object, usages.get(&index)) else {
                    return Ok(found);
                };
                let past = match self.state_version {
                    1 => Past::Before(written),
                    _ => Past::Stamped(state.stamps.get(&index)),
                };
                stamps::check(found, usage, past, &mut claimed)
            };
            let found = find().about(object.name(task))?;
            objects.push(found);
        }
        Ok(objects)
    }

    fn build_stock(&self, task: &Task, state: &State) -> Outcome<Stock> {
        state.cpu.check(&cpu::Features::current())?;
        pal::process::set_umask(0);
        // Nothing that is opened from here on may take a number that a process needs.
        let mut fillers = BTreeMap::new();
        let mut fill = || -> Result<()> {
            while let filler = self.file.duplicate()?
                && filler.number() < state.fd_ceiling()
            {
                fillers.insert(filler.number(), filler);
            }
            Ok(())
        };
        fill()?;
        let mut inherited_fds = BTreeMap::new();
        for &(_, slot) in state.slots() {
            if let Slot::InheritedFd(number) = slot
                && !inherited_fds.contains_key(&number)
            {
                let given = task.file(Fd(number)).and_then(|file| file.host.duplicate());
                inherited_fds.insert(
                    number,
                    given.or_else(|_| {
                        pal::system::procfs::Source::Device("null").open(libc::O_RDWR)
                    })?,
                );
            }
        }
        for open in task.files().list() {
            task.files().remove(open.fd)?;
        }
        fill()?;
        state.trees.iter().try_for_each(|tree| tree.fill(task, &self.file))?;
        for (note, text) in GIVEN.iter().zip([&self.arguments, &self.environment]) {
            task.rundir().write(note.as_bytes(), text)?;
        }
        let objects = self.find_objects(task, state)?;

        // A coarse clock lags behind by up to a tick.
        const TICK: i64 = 10_000_000;
        let mut offsets = state.clocks;
        for (offset, id) in offsets.iter_mut().zip(clock::STEADY_CLOCKS) {
            *offset = offset.saturating_add(TICK - clock::now(id)?.as_nanoseconds()) | 1;
        }
        clock::set_offsets(offsets);
        let descriptions = state.descriptions.restore(task, &objects, &inherited_fds, &fillers)?;
        state.trees.iter().try_for_each(|tree| tree.finish(task)).about("a tmpfs mount")?;
        Ok(Stock { fillers, inherited_fds, objects, descriptions, offsets })
    }
}

/// Gives every process and thread its old id in the registry.
fn enrol(task: &Task, state: &State) -> Outcome<Vec<Member>> {
    let registry = task.registry();
    let enrol = |saved: &SavedProcess| {
        let next_is = |id: Pid| registry.set_id_count((id.max(1) - 1) as u64);
        next_is(saved.pid);
        let member = if saved.pid == task.pid() {
            task.member()
        } else {
            registry.add_process(task.member().host, None)?
        };
        saved.publish(member.record);
        if let Life::Running(running, _) = &saved.life {
            for thread in running.threads.iter().skip(1) {
                next_is(thread.tid);
                registry.add_thread(&member)?;
            }
        }
        if member.pid == saved.pid { Ok(member) } else { refuse("two processes have one id") }
    };
    let members = state.processes.iter().map(enrol).collect();
    registry.set_id_count(state.id_count);
    members
}

/// Forks the tree. Returns in each process, with its index, and with `None` in a first process that
/// the snapshot does not have. Those that do not found their group have yet to join it.
fn fork_all(task: &Task, all: &[SavedProcess], members: &[Member]) -> Outcome<Option<usize>> {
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
                }
                let fellows = || all.iter().filter(|other| other.group == saved.group);
                let founder =
                    fellows().min_by_key(|other| other.pid != saved.group).map(|other| other.pid);
                let group = if starts_session {
                    host
                } else if saved.group == first_group.0 {
                    first_group.1
                } else if founder == Some(saved.pid) {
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

fn become_process(
    task: &Task,
    saved: SavedProcess,
    member: &Member,
    Snapshot { file: pages, open_files, state_version, .. }: Snapshot,
    mut stock: Stock,
    barrier: Barrier,
) -> Outcome<Infallible> {
    let (mut running, slots) = match saved.life {
        Life::Running(running, slots) => (*running, slots),
        Life::Zombie(status) if libc::WIFEXITED(status) => {
            pal::process::exit(libc::WEXITSTATUS(status) as u8)
        }
        Life::Zombie(status) => {
            pal::process::prlimit(HostPid::CURRENT, libc::RLIMIT_CORE, Some(&Limit::default()))?;
            pal::signal::die_of(libc::WTERMSIG(status))
        }
    };
    let mut prepare = || -> Outcome<_> {
        let mut fds = HostFds::new();
        for (number, slot) in &slots {
            let fd = stock.fillers.remove(number).ok_or(EBADF)?;
            match *slot {
                Slot::Process(pid, flags) => {
                    let host = task.registry().process(pid)?.host;
                    fd.replace_with(&pal::process::open_pidfd(host, flags)?)?
                }
                _ => fd.replace_with(slot.find(&stock.descriptions, &stock.inherited_fds)?)?,
            }
            fds.insert(*number, fd);
        }
        let checkpoint = core::mem::take(&mut running.checkpoint);
        let migrated = (state_version == 1).then(|| schema::v1::migrate(&checkpoint)).flatten();
        let mut process: schema::Process = migrated.map_or_else(|| decode(&checkpoint), Ok)?;
        let memory = AddressSpace::load(core::mem::take(&mut process.memory))?;
        let thread = core::mem::take(&mut running.threads.first_mut().ok_or(EIO)?.image);
        Ok(((process, fds), memory, ThreadImage::load(thread)))
    };
    let (process, memory, thread) = match prepare() {
        Ok(prepared) => prepared,
        Err(refusal) => return barrier.pass(Err(refusal)),
    };
    let source = (pages.stat()?.identity(), stock.offsets);
    let checkpoint = match Checkpoint::load(task, member, process, (&memory, thread), source) {
        Ok(checkpoint) => checkpoint,
        Err(refusal) => return barrier.pass(Err(refusal)),
    };
    let start = Revival { running, pages, objects: stock.objects, open_files, barrier };
    let (bytes, fds) = checkpoint.to_bytes(&start);
    pal::process::restart(bytes, fds, checkpoint::restore::<Revival>)
}
