//! A process's LibOS state as one typed, versioned value. Every process is built from one.
//!
//! Host objects are not in it: a [`HostFd`] is written as its number, and the process that restores
//! it has inherited that fd. Nor is the content of memory.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use sedge_pal::fd::Inherited;
use sedge_pal::signal::SigInfo;
use sedge_pal::thread::Guest;

use crate::abi::Quoted;
use crate::config::ForkMemory;
use crate::fd::{FdTable, SavedFd};
use crate::memory::{AddressSpace, Memory};
use crate::prelude::*;
use crate::process::clone::{CloneArgs, CloneFlags};
use crate::process::thread::ThreadAttributes;
use crate::process::{Attributes, Process, Thread};
use crate::registry::{Member, Registry};
use crate::signal::{Action, AltStack, Handler, ProcessSignals, SigSet, Signal, ThreadSignals};
use crate::start::Beginning;
use crate::vfs::Node;
use crate::world::World;

/// Changes with the layout of anything in a checkpoint.
const VERSION: u32 = 1;

/// The world and the memory map are borrowed for writing, and owned when read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint<W, M> {
    pub world: W,
    /// `None` for a new program, and for a child that shares its parent's.
    pub memory: Option<M>,
    pub process: ProcessImage,
    pub thread: ThreadImage,
    pub beginning: Beginning,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ProcessImage {
    /// Where its record is in the registry.
    pub index: usize,
    pub program_name: String,
    pub files: Vec<SavedFd>,

    /// `None` only before the first program.
    pub directory: Option<Node>,
    pub executable: Option<Arc<File>>,
    pub actions: Vec<(Signal, Action)>,
    pub pending: Vec<SigInfo>,
    pub attributes: Attributes,
    /// Kept open until the process executes a program or ends, which its parent is waiting for.
    pub release: Option<HostFd>,
}

impl ProcessImage {
    /// The calling process, without its pending signals.
    pub fn of(task: &Task) -> Self {
        let process = &task.process;
        Self {
            index: process.member.index,
            program_name: String::from(&*task.program_name),
            actions: process.signals.actions(),
            attributes: { process.attributes.lock().clone() },
            files: process.files.list(),

            directory: Some(process.directory.lock().clone()),
            executable: process.executable.clone(),
            ..Self::default()
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ThreadImage {
    pub mask: SigSet,
    pub pending: Vec<SigInfo>,
    pub alt_stack: AltStack,
    pub clear_on_exit: GuestAddr,
    pub attributes: ThreadAttributes,
}

/// Handlers are gone with the code that they were in; what is ignored stays ignored.
fn without_handlers(actions: &mut Vec<(Signal, Action)>) {
    actions.retain_mut(|(_, action)| {
        *action = Action { handler: action.handler, ..Action::default() };
        action.handler == Handler::IGNORE
    });
}

impl<W: Serialize, M: Serialize> Checkpoint<W, M> {
    /// The bytes, and the host fds that they refer to. Those stay open while `self` lives.
    pub fn to_bytes(&self) -> (Vec<u8>, Inherited) {
        let encode = || postcard::to_extend(&(VERSION, self), Vec::with_capacity(2048));
        Inherited::record(|| encode().expect("every part of a checkpoint can be written"))
    }

    /// Goes on from this checkpoint in a Sedge that the host has put at other addresses.
    pub fn start_elsewhere(&self, world: &World) -> ! {
        let (bytes, fds) = self.to_bytes();
        let error = pal::process::reexec(&world.binary, &bytes, &fds);
        pal::process::fail_with(format_args!("cannot execute Sedge again: {error}"))
    }
}

impl<'a> Checkpoint<&'a World, &'a AddressSpace> {
    /// What both a child and a new program start from.
    pub fn of(task: &Task, beginning: Beginning) -> Self {
        let process = &task.process;
        let image = ProcessImage::of(task);
        let attributes = task.thread.attributes.lock().clone();
        let thread =
            ThreadImage { mask: task.thread.signals.mask(), attributes, ..ThreadImage::default() };
        Self { world: process.world, memory: None, process: image, thread, beginning }
    }

    pub fn for_child(
        task: &Task,
        args: &CloneArgs,
        child: &Member,
        memory: Option<&'a AddressSpace>,
        release: Option<HostFd>,
    ) -> Self {
        let mut this = Self { memory, ..Self::of(task, Beginning::Child(args.birth())) };
        (this.process.index, this.process.release) = (child.index, release);
        this.process.attributes.forked();
        this.thread.attributes = this.thread.attributes.inherited();
        this.thread.clear_on_exit = args.clear_on_exit();
        if args.flags.contains(CloneFlags::CLONE_CLEAR_SIGHAND) {
            without_handlers(&mut this.process.actions);
        }
        if args.flags & (CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK) != CloneFlags::CLONE_VM {
            this.thread.alt_stack = task.signals.alt_stack.get();
        }
        this
    }

    pub fn for_exec(task: &Task, program: Arc<File>, name: &[u8], beginning: Beginning) -> Self {
        let mut this = Self::of(task, beginning);
        let process = &mut this.process;
        process.files.retain(|saved| !saved.close_on_exec);
        process.executable = Some(program);
        // The log's prefix ends at a bracket, so a name must not hold one.
        let quoted = format!("{}", Quoted(&name[..name.len().min(64)]));
        process.program_name = quoted[1..quoted.len() - 1].replace(']', "\\x5d");
        process.pending = task.process.signals.pending.list();
        process.attributes.executed();
        without_handlers(&mut process.actions);
        this.thread.pending = task.thread.signals.pending.list();
        for pending in [&mut process.pending, &mut this.thread.pending] {
            pending.retain(|info| !crate::time::posix::is_from_timer(info));
        }
        this.thread.attributes.rename(name);
        this
    }

    /// Like [`Self::to_bytes`], and logs what the checkpoint holds.
    pub fn encode(&self, task: &Task, purpose: &str) -> (Vec<u8>, Inherited) {
        let start = task.is_observed.then(pal::time::clock::monotonic);
        let (bytes, fds) = self.to_bytes();
        if let Some(start) = start {
            let duration_ns = pal::time::clock::monotonic() - start;
            let (files, actions, len) =
                (self.process.files.len(), self.process.actions.len(), bytes.len());
            let areas = self.memory.map_or(0, |space| space.areas.len());
            tracing::debug!(
                event = "checkpoint",
                purpose,
                files,
                areas,
                actions,
                bytes = len,
                duration_ns,
                "checkpoint for {purpose}: {files} fds, {areas} memory areas, {actions} signal actions; {len} bytes in {} us",
                duration_ns / 1000
            );
        }
        (bytes, fds)
    }
}

#[derive(Debug, thiserror::Error)]
enum RestoreError {
    #[error("it has version {0}, and this Sedge reads version {VERSION}")]
    Version(u32),
    #[error("it is damaged ({0})")]
    Damaged(postcard::Error),
    #[error("the instance's registry cannot be mapped: {0}")]
    Registry(Errno),
    #[error("its process is not in the instance")]
    Unknown,
}

pub(crate) fn restore(bytes: &[u8]) -> Box<dyn Guest> {
    restore_sharing(bytes, None)
}

/// Builds a process and its thread. `borrowed` is the address space of a vfork child's parent.
pub(crate) fn restore_sharing(bytes: &[u8], borrowed: Option<&'static Memory>) -> Box<dyn Guest> {
    match decode(bytes).and_then(|checkpoint| build(checkpoint, borrowed)) {
        Ok(task) => task,
        Err(error) => pal::process::fail_with(format_args!("cannot restore a checkpoint: {error}")),
    }
}

type Owned = Checkpoint<Box<World>, AddressSpace>;

// This and `build` stay apart so that their large frames share pages of stack.
#[inline(never)]
fn decode(bytes: &[u8]) -> core::result::Result<Box<Owned>, RestoreError> {
    let (version, bytes) =
        postcard::take_from_bytes::<u32>(bytes).map_err(RestoreError::Damaged)?;
    if version != VERSION {
        return Err(RestoreError::Version(version));
    }
    postcard::from_bytes(bytes).map_err(RestoreError::Damaged)
}

#[inline(never)]
fn build(
    checkpoint: Box<Owned>,
    borrowed: Option<&'static Memory>,
) -> core::result::Result<Box<Task>, RestoreError> {
    if let Beginning::Copy(inheritance, _) = &checkpoint.beginning
        && !inheritance.fits()
    {
        checkpoint.start_elsewhere(&checkpoint.world);
    }
    let Checkpoint { world, memory, process: image, thread, beginning } = *checkpoint;
    let world: &'static World = Box::leak(world);
    if borrowed.is_none() {
        pal::process::report_failures_to(&world.log);
    }
    let registry: &'static Registry = world.registry.attach().map_err(RestoreError::Registry)?;
    let member = registry.member_at(image.index).ok_or(RestoreError::Unknown)?;
    let member = registry.started(&member, pal::process::host_pid());
    image.attributes.credentials.publish(member.record);
    core::mem::forget(image.release);
    pal::time::clock::set_offsets(image.attributes.clock_offsets);

    let memory = borrowed.unwrap_or_else(|| {
        let mut space = memory.unwrap_or_default();
        space.rebuild();
        if !matches!(beginning, Beginning::Restored(_)) {
            space.forked();
        }
        space.sources = (world.config.fork_memory == ForkMemory::Copy).then(Default::default);
        space.world = Some(world);
        Box::leak(Box::new(Memory::new(space)))
    });
    let signals = ThreadSignals::new(thread.mask, thread.pending);
    let first = Arc::new(Thread::new(member.pid, signals, thread.attributes, thread.clear_on_exit));
    first.host_tid.store(member.host, Relaxed);
    let process = Arc::new(Process {
        world,
        registry,
        member,
        aio: Default::default(),
        encrypted: Default::default(),
        files: FdTable::restore(image.files, &member.record.open_files[0]),
        directory: Mutex::new(image.directory.unwrap_or_else(|| world.mounts.root().node.clone())),
        directory_changes: AtomicU64::new(0),
        statuses: Default::default(),
        executable: image.executable,
        memory,
        borrows_memory: borrowed.is_some(),
        borrowers: AtomicU32::new(0),
        signals: ProcessSignals::new(&image.actions, image.pending),
        timers: Mutex::default(),
        freezer: Default::default(),
        attributes: Mutex::new(image.attributes),
        threads: Mutex::new([(member.pid, first.clone())].into()),
        thread_count: AtomicU32::new(1),
        executing_thread: AtomicU32::new(0),
        warnings: Mutex::default(),
        exhibit: Mutex::default(),
        syscalls: AtomicU64::new(0),
        trapped_syscalls: AtomicU64::new(0),
    });
    process.open_exhibit(&first);
    let task = Box::new(Task::new(process, first, image.program_name.into()));
    task.signals.alt_stack.set(thread.alt_stack);
    task.beginning.set(Some(Box::new(beginning)));
    Ok(task)
}
