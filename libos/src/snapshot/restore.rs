//! Turns a new instance's first process into all the processes of a snapshot.

use alloc::collections::{BTreeMap, BTreeSet};
use core::convert::Infallible;

use sedge_pal::guest::Sink;
use sedge_pal::process::{Children, Limit};
use sedge_pal::time::clock::{self, Offsets};

use super::barrier::Barrier;
use super::device::GIVEN;
use super::fingerprints::{self, Baseline};
use super::owners::Others;
use super::process::AIO_CONTEXTS;
use super::resume::RestoredProcess;
use super::{cpu, descriptions, inodes, numbers, process_tree, trees};
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::base::schema::{self, FdTarget, Inode, Instance, OpenFiles, ProcessState};
use crate::base::state::{About, HostFds, Outcome, Refusal, damaged, decode};
use crate::memory::AddressSpace;
use crate::memory::image::Region;
use crate::objects::host::terminal;
use crate::objects::{ipc, pty};
use crate::process::checkpoint::{self, Checkpoint, Start};
use crate::process::credentials::RestoredCredentials;
use crate::process::{Task, ThreadImage};
use crate::vfs::saver::Restore;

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

fn fail(refusal: Refusal) -> ! {
    pal::process::fail_with(format_args!("cannot restore the snapshot: {}", refusal.0))
}

/// Whether all saved memory is clear of where the host has put Sedge this time.
fn fits(state: &Instance) -> bool {
    state.processes.iter().all(|process| match &process.state {
        ProcessState::Running(running, _) => {
            running.regions.iter().all(|it| Region::from(it).fits())
        }
        ProcessState::Zombie(_) => true,
    })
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
        if !fits(&state) {
            Checkpoint::of(task).start_elsewhere(&self);
        }
        let prepare = || -> Outcome<_> {
            let built = self.restore_files(task, &state)?;
            self.ticket.as_ref().map(|ticket| ticket.set_len(0)).transpose()?;
            let members = process_tree::register(task, &state)?;
            Ok((built, members, [Barrier::new()?, Barrier::new()?, Barrier::new()?]))
        };
        let ((built, offsets), members, [forked, grouped, resumed]) =
            prepare().unwrap_or_else(|refusal| fail(refusal));

        let terminals =
            pty::controlling(&state.files, &built).unwrap_or_else(|refusal| fail(refusal));
        let own = forked.pass(process_tree::fork_all(task, &state.processes, &members, &terminals));
        own.inspect(|&index| {
            process_tree::join_group(task, &state.processes[index], &members[index])
        });
        let is_first = pal::process::host_pid() == task.member().host;
        grouped.pass(if is_first { ipc::restore(task).about("the IPC objects") } else { Ok(()) });
        for terminal in terminals
            .iter()
            .filter(|it| own.is_some_and(|own| state.processes[own].pid == it.session))
        {
            terminal.restore_foreground(task);
        }
        if let Some(saved) = &state.files.terminal
            && is_first
        {
            let _ = built
                .inherited_fds
                .get(&saved.inherited_fd)
                .map(|fd| terminal::restore(task, saved, fd));
        }
        let Some(index) = own else {
            // The first process had ended before the snapshot.
            drop(built);
            resumed.pass(Ok(()));
            pal::process::exit(0)
        };
        let zombies = state.processes.iter().zip(&members).filter(|(child, _)| {
            matches!(child.state, ProcessState::Zombie(_))
                && child.parent == Some(state.processes[index].pid)
        });
        for zombie in zombies.filter_map(|(_, member)| task.registry().member_at(member.index)) {
            let options = libc::WEXITED | libc::WNOWAIT | libc::__WALL;
            let _ = pal::process::wait(Children::Process(zombie.host), options as u32);
        }
        // The signals of those endings were in the snapshot, or had been handled before it.
        pal::signal::forget_child_signals();
        let saved = state.processes.swap_remove(index);
        let (process, files) = ((saved.state, &members[index]), (&state.files, built));
        let Err(refusal) = self.become_process(task, process, files, offsets, resumed);
        fail(refusal)
    }

    fn read_state(&self) -> Outcome<Instance> {
        let mut bytes = vec![0; self.state.1 as usize];
        self.file.read_at(Sink::own(&mut bytes), self.state.0 as i64)?;
        match self.state_version {
            1 => schema::v1::migrate(&bytes).ok_or_else(damaged),
            _ => decode(&bytes),
        }
    }

    fn find_inodes(&self, task: &Task, state: &Instance) -> Outcome<Vec<HostFd>> {
        let (usages, written) = (fingerprints::usages(state), self.file.stat()?.modified);
        let (mut inodes, mut claimed) = (Vec::new(), BTreeSet::new());
        for (index, inode) in (0..).zip(&state.inodes) {
            let mut find = || {
                let found = inodes::restore(task, inode, &self.file, &inodes)?;
                let (Inode::OnHost { .. }, Some(&usage)) = (inode, usages.get(&index)) else {
                    return Ok(found);
                };
                let baseline = match self.state_version {
                    1 => Baseline::SavedAt(written),
                    _ => Baseline::Fingerprint(state.fingerprints.get(&index)),
                };
                fingerprints::check(found, usage, baseline, &mut claimed)
            };
            let found = find().about(inodes::name(task, inode))?;
            inodes.push(found);
        }
        Ok(inodes)
    }

    /// Builds the host's side of the snapshot, and sets the clocks' offsets.
    fn restore_files<'a>(
        &self,
        task: &'a Task,
        state: &Instance,
    ) -> Outcome<(Restore<'a>, Offsets)> {
        cpu::check(&state.cpu, &cpu::current())?;
        pal::process::set_umask(0);
        // Nothing that is opened from here on may take a number that a process needs.
        let (mut placeholders, ceiling) =
            (BTreeMap::new(), process_tree::fd_ceiling(&state.processes));
        let mut fill = || -> Result<()> {
            while let placeholder = self.file.duplicate()?
                && placeholder.number() < ceiling
            {
                placeholders.insert(placeholder.number(), placeholder);
            }
            Ok(())
        };
        fill()?;
        let mut inherited_fds = BTreeMap::new();
        for &(_, target) in process_tree::host_fds(&state.processes) {
            if let FdTarget::Inherited(number) = target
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
        state.trees.iter().try_for_each(|tree| trees::fill(task, tree, &self.file))?;
        crate::fs::overlay::restore(task)?;
        for (note, text) in GIVEN.iter().zip([&self.arguments, &self.environment]) {
            task.rundir().write(note.as_bytes(), text)?;
        }
        let inodes = self.find_inodes(task, state)?;

        // A coarse clock lags behind by up to a tick.
        const TICK: i64 = 10_000_000;
        let mut offsets = state.clocks;
        for (offset, id) in offsets.iter_mut().zip(clock::STEADY_CLOCKS) {
            *offset = offset.saturating_add(TICK - clock::now(id)?.as_nanoseconds()) | 1;
        }
        clock::set_offsets(offsets);
        let descriptions = BTreeMap::new();
        let mut built = Restore { caller: task, inodes, descriptions, inherited_fds, placeholders };
        descriptions::restore::open_all(&state.files, &mut built)?;
        let named = numbers::Numbered::find(task, &state.trees).about("the numbers of inodes")?;
        state.trees.iter().try_for_each(|tree| trees::finish(task, tree)).about("a tmpfs mount")?;
        Others::restore(task, &state.trees, &built).about("the owners of files")?;
        numbers::restore(task, &state.trees, named, &built).about("the numbers of inodes")?;
        descriptions::restore::link_all(&state.files, &built)?;
        Ok((built, offsets))
    }

    fn become_process(
        self,
        task: &Task,
        (state, member): (ProcessState, &Member),
        (files, mut built): (&OpenFiles, Restore<'_>),
        offsets: Offsets,
        barrier: Barrier,
    ) -> Outcome<Infallible> {
        let Self { file: pages, open_files, .. } = self;
        let (mut running, targets) = match state {
            ProcessState::Running(running, targets) => (*running, targets),
            ProcessState::Zombie(status) if libc::WIFEXITED(status) => {
                pal::process::exit(libc::WEXITSTATUS(status) as u8)
            }
            ProcessState::Zombie(status) => {
                pal::process::prlimit(
                    HostPid::CURRENT,
                    libc::RLIMIT_CORE,
                    Some(&Limit::default()),
                )?;
                pal::signal::die_of(libc::WTERMSIG(status))
            }
        };
        let mut prepare = || -> Outcome<_> {
            let mut fds = HostFds::new();
            for (number, target) in &targets {
                let fd = built.placeholders.remove(number).ok_or(EBADF)?;
                descriptions::restore::install(&fd, *target, files, &built)?;
                fds.insert(*number, fd);
            }
            let mut process: schema::Process = decode(&core::mem::take(&mut running.checkpoint))?;
            let memory = AddressSpace::load(core::mem::take(&mut process.memory))?;
            let thread = core::mem::take(&mut running.threads.first_mut().ok_or(EIO)?.image);
            let contexts =
                process.subsystems.remove(AIO_CONTEXTS).map(|it| decode(&it)).transpose()?;
            let credentials = RestoredCredentials::take(&mut process)?;
            let thread = ThreadImage::load(thread, credentials.of(member.pid));
            Ok(((process, fds), memory, thread, credentials, contexts.unwrap_or_default()))
        };
        let (process, memory, thread, credentials, contexts) = match prepare() {
            Ok(prepared) => prepared,
            Err(refusal) => return barrier.pass(Err(refusal)),
        };
        let source = (pages.stat()?.identity(), offsets);
        let checkpoint = match Checkpoint::load(task, member, process, (&memory, thread), source) {
            Ok(checkpoint) => checkpoint,
            Err(refusal) => return barrier.pass(Err(refusal)),
        };
        let start = RestoredProcess {
            running,
            credentials,
            contexts,
            pages,
            inodes: built.inodes,
            open_files,
            barrier,
        };
        let (bytes, fds) = checkpoint.to_bytes(&start);
        pal::process::restart(bytes, fds, checkpoint::restore::<RestoredProcess>)
    }
}
