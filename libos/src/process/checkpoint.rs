//! A process's LibOS state as one value. Every process is built from one, except the child of a
//! fork that keeps its parent's heap.
//!
//! Host objects are not in it: a [`HostFd`] is written as its number, and the process that restores
//! it has inherited that fd. Nor is the content of memory. Only the Sedge that wrote it reads it.

use sedge_pal::fd::Inherited;
use sedge_pal::thread::Guest;
use sedge_pal::time::clock::Offsets;
use serde::de::DeserializeOwned;

use super::attributes::Attributes;
use super::clone_args::CloneFlags;
use super::counted::Counted;
use super::proc_info::ProcInfo;
use super::task::{Parts, PartsImage, Process, Tables, Task, World};
use super::thread::{Observers, ThreadImage};
use super::{children, log};
use crate::base::abi::signal::{Action, Handler, SigSet, Signal};
use crate::base::credentials::Credentials;
use crate::base::prelude::*;
use crate::base::registry::{Member, Registry};
use crate::base::schema;
use crate::base::span::Span;
use crate::base::state::{HostFds, Outcome, State, refuse};
use crate::memory::{AddressSpace, Memory};
use crate::vfs::{Dentry, FdTable, File, FsContext, Label, OpenFd};

/// What a process does once its state has been built, before its first instruction.
pub(crate) trait Start: Serialize + DeserializeOwned + Send + 'static {
    /// Tells a Sedge that has been executed again what to decode.
    const NAME: &str;

    /// Whether the guest's memory can lie beside this Sedge. If not, Sedge is executed again.
    fn fits(&self) -> bool {
        true
    }

    /// The flags of the `clone` that it is the child of, if it is one.
    fn clone_flags(&self) -> Option<CloneFlags> {
        None
    }

    fn run(self, task: &Task);
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ProcessImage {
    /// Its id, and where its record is in the registry.
    pub place: (Pid, usize),
    pub name: String,
    pub executable: Option<Arc<File>>,
    pub parts: PartsImage,
    /// Those of the one thread.
    pub files: Vec<OpenFd>,
    pub directory: [Option<Dentry>; 2],
    /// Kept open until the process executes a program or ends, which its parent is waiting for.
    pub release: Option<HostFd>,
}

#[derive(Serialize)]
pub(crate) struct Checkpoint<'a> {
    pub(super) world: &'a World,
    /// `None` for a new program, and for a child that shares its parent's.
    pub(super) memory: Option<&'a AddressSpace>,
    pub(super) process: ProcessImage,
    pub(super) thread: ThreadImage,
}

/// A [`Checkpoint`] as it is read.
#[derive(Deserialize)]
struct Owned {
    world: Box<World>,
    memory: Option<AddressSpace>,
    process: ProcessImage,
    thread: ThreadImage,
}

impl<'a> Checkpoint<'a> {
    /// An instance's first process, with the signals that it ignores and those that it blocks.
    pub fn first(
        world: &'a World,
        member: &Member,
        files: Vec<OpenFd>,
        [ignored, mask]: [SigSet; 2],
    ) -> Self {
        let ignore =
            |signal| (Signal(signal), Action { handler: Handler::IGNORE, ..Action::default() });
        let signals =
            ((1..=64).filter(|&signal| ignored.has(signal)).map(ignore).collect(), Vec::new());
        let config = &world.instance.config;
        let groups = config.groups.clone().into();
        let credentials = Credentials { groups, ..Credentials::new(config.uid, config.gid) };
        let parts = PartsImage { signals, ..PartsImage::default() };
        let process = ProcessImage {
            place: (member.pid, member.index),
            parts,
            files,
            ..ProcessImage::default()
        };
        Self {
            world,
            memory: None,
            process,
            thread: ThreadImage { mask, credentials, ..ThreadImage::default() },
        }
    }

    /// For a process that enters a restored instance.
    pub fn with_origin(mut self, (snapshot_file, clock_offsets): ((u64, u64), Offsets)) -> Self {
        let attributes = &mut self.process.parts.attributes;
        (attributes.snapshot_file, attributes.clock_offsets) = (snapshot_file, clock_offsets);
        self
    }

    /// The calling process and thread as they are, without memory.
    pub fn of(task: &Task) -> Self {
        let Process { world, name, executable, parts, .. } = &*task.process;
        let (place, name, executable) =
            ((task.pid(), task.member().index), name.clone(), executable.clone());
        let Tables { files, directory } = task.tables.get();
        let (parts, files, directory) =
            (parts.checkpoint(), files.checkpoint(), directory.checkpoint());
        let process =
            ProcessImage { place, name, executable, parts, files, directory, release: None };
        Self { world, memory: None, process, thread: task.thread_image() }
    }

    /// A process of the snapshot in the file with this device and inode, in the instance of `task`.
    pub fn load(
        task: &Task,
        member: &Member,
        (mut saved, mut fds): (schema::Process, HostFds),
        (memory, thread): (&'a AddressSpace, ThreadImage),
        (snapshot_file, clock_offsets): ((u64, u64), Offsets),
    ) -> Outcome<Self> {
        task.registry().board.note_start(snapshot_file, clock_offsets);
        let files = FdTable::load(&mut saved, &mut fds)?;
        let directory = FsContext::load(&mut saved, &mut fds)?;
        let mut parts = Parts::load(&mut saved, &mut fds)?;
        parts.attributes = Attributes { snapshot_file, clock_offsets, ..parts.attributes };
        let executable = saved.executable.map(|file| File::load(file, &mut fds)).transpose()?;
        let (place, name) = ((member.pid, member.index), saved.name);
        let process =
            ProcessImage { place, name, executable, parts, files, directory, release: None };
        Ok(Self { world: task.process.world, memory: Some(memory), process, thread })
    }

    /// The bytes, and the host fds that they refer to. Those stay open while both arguments live.
    pub fn to_bytes<S: Start>(&self, start: &S) -> (Vec<u8>, Inherited) {
        Inherited::record(|| {
            let head = postcard::to_extend(&(S::NAME, start), Vec::with_capacity(2048));
            head.and_then(|head| self.append_to(head))
                .expect("every part of a checkpoint can be written")
        })
    }

    fn append_to(&self, bytes: Vec<u8>) -> postcard::Result<Vec<u8>> {
        postcard::to_extend(self, bytes)
    }

    /// Like [`Self::to_bytes`], and logs what the checkpoint holds.
    pub(super) fn encode(
        &self,
        task: &Task,
        start: &impl Start,
        purpose: &str,
    ) -> (Vec<u8>, Inherited) {
        let begun = task.is_observed_by(Observers::LOG).then(pal::time::clock::monotonic);
        let (bytes, fds) = self.to_bytes(start);
        if let Some(begun) = begun {
            self.log(purpose, bytes.len(), pal::time::clock::monotonic() - begun);
        }
        (bytes, fds)
    }

    #[cold]
    fn log(&self, purpose: &str, len: usize, duration_ns: i64) {
        let (files, actions) = (self.process.files.len(), self.process.parts.signals.0.len());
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

    /// Goes on from this checkpoint in a Sedge that the host has put at other addresses.
    pub fn start_elsewhere(&self, start: &impl Start) -> ! {
        let (bytes, fds) = self.to_bytes(start);
        let error = pal::process::reexec(&self.world.instance.binary, &bytes, &fds);
        pal::process::fail_with(format_args!("cannot execute Sedge again: {error}"))
    }
}

impl Task {
    /// The process as a snapshot stores it. Its threads have halted.
    pub fn save(&self) -> Outcome<schema::Process> {
        let (name, memory) = (self.process.name.clone(), self.memory().lock().save());
        let executable = self.executable().map(|file| file.save()).transpose()?;
        let mut saved = schema::Process { name, executable, memory, ..Default::default() };
        self.save_credentials(&mut saved)?;
        let Tables { files, directory } = self.tables.get();
        if [files.users(), directory.users()] != [self.thread_count(); 2] {
            return refuse("a thread has fds or a working directory of its own");
        } else if self.registry().controls_job(&self.member()) {
            return refuse("it is being traced");
        }
        files.save(&mut saved)?;
        directory.save(&mut saved)?;
        self.process.parts.save(&mut saved).map(|()| saved)
    }

    /// Turns an exact copy of a process into its child.
    pub(super) fn forked(&self, flags: CloneFlags) {
        self.tables.get().files.forked();
        self.process.parts.forked();
        if !self.borrows_memory() {
            self.memory().lock().forked();
        }
        if flags.contains(CloneFlags::CLONE_CLEAR_SIGHAND) {
            self.process_signals().reset_handlers();
        }
    }
}

/// The [`Start::NAME`] in a checkpoint.
pub(crate) fn start_name(bytes: &[u8]) -> Option<&str> {
    postcard::take_from_bytes(bytes).ok().map(|(name, _)| name)
}

/// For property tests and fuzz targets: whether this is what follows a checkpoint's start.
pub(crate) fn is_checkpoint(bytes: &[u8]) -> bool {
    decode_state(bytes).is_ok()
}

fn fail(reason: impl core::fmt::Display) -> ! {
    pal::process::fail_with(format_args!("cannot restore a checkpoint: {reason}"))
}

pub(crate) fn restore<S: Start>(bytes: &[u8]) -> Box<dyn Guest> {
    restore_sharing::<S>(bytes, None)
}

/// Builds a process and its thread. `borrowed` is the address space of a vfork child's parent.
pub(super) fn restore_sharing<S: Start>(
    bytes: &[u8],
    borrowed: Option<&'static Memory>,
) -> Box<dyn Guest> {
    let decoded = postcard::take_from_bytes::<(&str, Box<S>)>(bytes)
        .and_then(|((_, start), rest)| Ok((start, decode_state(rest)?)));
    let (start, state) =
        decoded.unwrap_or_else(|error| fail(format_args!("it is damaged ({error})")));
    if !start.fits() {
        let Owned { world, memory, process, thread } = *state;
        Checkpoint { world: &world, memory: memory.as_ref(), process, thread }
            .start_elsewhere(&*start);
    }
    let task = build(state, borrowed);
    start.clone_flags().inspect(|&flags| task.forked(flags));
    task.add_work(|task| {
        log::install(task.config().log_level);
        if let Some((socket, duties)) = &task.instance().broker {
            pal::broker::install(socket, *duties);
        }
        children::watch_parent(task);
        start.run(task);
    });
    task
}

// This and `build` stay apart so that their large frames share pages of stack.
#[inline(never)]
fn decode_state(bytes: &[u8]) -> postcard::Result<Box<Owned>> {
    postcard::from_bytes(bytes)
}

/// The record of a new process. It has none only if its parent was killed during the fork.
pub(super) fn enter(registry: &'static Registry, (pid, index): (Pid, usize)) -> Member {
    let unborn = registry.member_at(index).filter(|member| member.pid == pid);
    let member = unborn.and_then(|member| registry.started(&member, pal::process::host_pid()));
    member.unwrap_or_else(|| fail("its process is not in the instance"))
}

#[inline(never)]
fn build(state: Box<Owned>, borrowed: Option<&'static Memory>) -> Box<Task> {
    let Owned { world, memory, process: image, thread } = *state;
    let world: &'static World = Box::leak(world);
    if borrowed.is_none() {
        pal::process::report_failures_to(&world.instance.log);
    }
    let registry = world.instance.registry.attach();
    let registry = registry.unwrap_or_else(|error| {
        fail(format_args!("the instance's registry cannot be mapped: {error}"))
    });
    let member = enter(registry, image.place);
    core::mem::forget(image.release);
    let memory = borrowed.unwrap_or_else(|| {
        let mut space = memory.unwrap_or_default();
        space.rebuild(&world.instance);
        Box::leak(Box::new(Memory::new(space)))
    });
    let process = Arc::new(Process {
        world,
        registry,
        parts: Parts::restore(image.parts),
        spare_files: Default::default(),
        spare_directories: Default::default(),
        stat_cache: Default::default(),
        listings: Default::default(),
        name: image.name,
        executable: image.executable,
        memory,
        borrows_memory: borrowed.is_some(),
        borrowers: 0.into(),
        proc_info: Mutex::default(),
        threads: Mutex::default(),
        thread_count: 1.into(),
        executing_thread: 0.into(),
        ending_thread: 0.into(),
    });
    // The process does not move again, so the addresses of its parts hold.
    let Process { parts, executable, .. } = &*process;
    let mut info = ProcInfo {
        reserved: pal::memory::reserved().each_ref().map(Span::from),
        executable: executable.as_ref().map(|file| Label::of_file(file, false)).unwrap_or_default(),
        memory: memory.info_address(),
        process_signals: parts.signals.addresses(),
        ..ProcInfo::default()
    };
    info.update(&parts.attributes.lock());
    *process.proc_info.lock() = info;
    let files = Counted::new(FdTable::restore(image.files));
    let directory = Counted::new(FsContext::restore(image.directory));
    Box::new(Task::first(process, member, thread, Tables { files, directory }))
}
