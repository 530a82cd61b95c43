//! How an instance's first process begins, and what every thread does before its first instruction.

use core::convert::Infallible;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::broker::Duties;
use sedge_pal::file::path::OpenHow;
use sedge_pal::ipc::shared::SharedFile;
use sedge_pal::process::Takeover;

use crate::abi::Quoted;
use crate::checkpoint::{self, Checkpoint, ProcessImage, ThreadImage};
use crate::config::{Config, Entrypoint};
use crate::fd::{Kind, SavedFd};
use crate::loader::{self, FOR_EXECUTION, Image, Request};
use crate::log;
use crate::prelude::*;
use crate::process::clone::Birth;
use crate::process::copy::Inheritance;
use crate::process::credentials::Credentials;
use crate::process::{Attributes, exec, exit, limits};
use crate::registry::Registry;
use crate::signal::abi::plain_info;
use crate::signal::{Action, Handler, SigSet, Signal, file};
use crate::snapshot::Revival;
use crate::snapshot::restore::Snapshot;
use crate::snapshot::thread::SavedThread;
use crate::vfs::{self, Mounts};
use crate::world::World;

/// What the launcher hands to the first process.
pub struct Resources {
    pub takeover: Takeover,
    /// A file of [`Registry::SIZE`] zeros.
    pub registry: SharedFile,
    /// A directory in memory that ends with the instance.
    pub directory: HostFd,
    /// Sedge's own executable.
    pub binary: HostFd,
    /// Whether to execute that before the guest starts. This leaves the launcher's memory behind,
    /// with the caller's environment in it, and makes `binary` the host's `/proc/self/exe`.
    pub executes_again: bool,
    pub log: HostFd,
    pub broker: Option<(HostFd, Duties)>,
    /// What to restore, in place of running the entrypoint.
    pub snapshot: Option<Snapshot>,
    /// The guest gets each under its own number. Every other host fd is closed.
    pub inherited: Vec<HostFd>,
    /// The signals that the launcher's caller had ignored and blocked, one bit each from 1.
    pub ignored_signals: u64,
    pub blocked_signals: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot mount {}: {error}", Quoted(path))]
    Mount { path: Vec<u8>, error: Errno },
    #[error("cannot set up the instance's process table: {0}")]
    Registry(#[from] Errno),
}

/// Turns the calling process, which has one thread, into an instance's first process.
pub fn start(
    config: Config,
    entrypoint: Entrypoint,
    resources: Resources,
) -> core::result::Result<Infallible, StartError> {
    let Resources {
        takeover,
        snapshot,
        registry,
        directory,
        binary,
        executes_again,
        log,
        broker,
        inherited,
        ignored_signals,
        blocked_signals,
    } = resources;
    // A failure leaves them open, since the caller tells of it on stderr.
    let inherited = ManuallyDrop::new(inherited);
    let mounts = Mounts::new(&config.mounts).map_err(|(index, error)| StartError::Mount {
        path: config.mounts[index].path.clone(),
        error,
    })?;
    let table: &'static Registry = registry.attach()?;
    let callers =
        (pal::process::group_of(HostPid::CURRENT)?, pal::process::session_of(HostPid::CURRENT)?);
    let first = table.add_first_process(config.as_pid_1, pal::process::host_parent(), callers)?;
    let (soft, hard) = entrypoint.open_files;
    for record in [first.record, &table.init] {
        limits::set_open_files(record, pal::process::Limit { soft, hard });
    }
    Credentials { is_undumpable: true, ..Credentials::new(0, 0) }.publish(&table.init);

    let inherit = |host: HostFd| SavedFd {
        fd: Fd(host.number()),
        file: Arc::new(File::new(host, Kind::Plain)),
        close_on_exec: false,
    };
    let ignored = (1..=64).filter(|&signal| SigSet(ignored_signals).has(signal));
    let credentials = Credentials::new(config.uid, config.gid);
    let process = ProcessImage {
        index: first.index,
        files: ManuallyDrop::into_inner(inherited).into_iter().map(inherit).collect(),

        actions: ignored
            .map(|signal| {
                (Signal(signal), Action { handler: Handler::IGNORE, ..Action::default() })
            })
            .collect(),
        attributes: Attributes { credentials, ..Attributes::default() },
        ..ProcessImage::default()
    };
    let thread = ThreadImage { mask: SigSet(blocked_signals), ..ThreadImage::default() };
    let world = World { config, mounts, registry, directory, binary, log, broker };
    let beginning = snapshot.map_or(Beginning::Entrypoint(entrypoint), Beginning::Snapshot);
    let checkpoint = Checkpoint { world: &world, memory: None::<()>, process, thread, beginning };
    if executes_again {
        checkpoint.start_elsewhere(&world);
    }
    let (bytes, fds) = checkpoint.to_bytes();
    pal::process::become_guest(takeover, bytes, Some(fds), checkpoint::restore)
}

/// Goes on from the checkpoint in `file`, in a Sedge that a guest's `execve` has executed again.
pub fn resume(file: HostFd, takeover: Takeover) -> ! {
    match pal::process::read_checkpoint(&file) {
        Ok(bytes) => {
            drop(file);
            pal::process::become_guest(takeover, bytes, None, checkpoint::restore)
        }
        Err(error) => pal::process::fail_with(format_args!("cannot read the checkpoint: {error}")),
    }
}

/// What a thread has yet to do when it starts.
#[derive(Serialize, Deserialize)]
pub(crate) enum Beginning {
    Entrypoint(Entrypoint),
    Program(Image),
    Child(Birth),
    /// A child that has inherited no memory.
    Copy(Box<Inheritance>, Birth),
    Thread(Birth),
    Snapshot(Snapshot),
    Restored(Box<Revival>),
    /// With the round of halting that it waits out.
    RestoredThread(Box<SavedThread>, u32),
}

impl Beginning {
    pub fn run(self, task: &Task) {
        if !matches!(self, Self::Child(_) | Self::Thread(_) | Self::RestoredThread(..)) {
            log::install(task.config().log_level);
            if let Some((socket, duties)) = &task.world().broker {
                pal::broker::install(socket, *duties);
            }
        }
        if !matches!(self, Self::Thread(_) | Self::RestoredThread(..)) {
            pal::signal::watch_parent();
            exit::refresh_parent(task);
        }
        match self {
            Self::Entrypoint(entrypoint) => run_entrypoint(task, entrypoint),
            Self::Program(image) => {
                file::update(task, SigSet(0));
                load_program(task, &image);
            }
            Self::Child(birth) => {
                file::forked(task);
                birth.run(task);
            }
            Self::Copy(inheritance, birth) => {
                inheritance.load(task);
                file::forked(task);
                birth.run(task);
            }
            Self::Snapshot(snapshot) => snapshot.restore(task),
            Self::Restored(revival) => revival.run(task),
            Self::RestoredThread(saved, round) => saved.begin(task, round),
            Self::Thread(birth) => {
                let host_tid = pal::thread::host_tid();
                task.thread.host_tid.store(host_tid, SeqCst);
                task.registry().thread_started(&task.process.member, task.tid(), host_tid);
                birth.run(task);
            }
        }
        // Signals may be pending already.
        pal::thread::want_attention();
    }
}

fn load_program(task: &Task, image: &Image) {
    pal::thread::set_name(&{ task.thread.attributes.lock().name });
    let program = task.process.executable.as_deref().ok_or(ENOEXEC);
    if let Err(error) = program.and_then(|program| loader::load(task, image, program)) {
        tracing::error!("cannot load the program: {error}");
        exit::die_of(task, &plain_info(libc::SIGSEGV, libc::SI_KERNEL));
    }
    pal::process::debugger::code_mapped();
}

fn run_entrypoint(task: &Task, entrypoint: Entrypoint) -> ! {
    const CANNOT_RUN: u8 = 126;
    const MISSING: u8 = 127;
    let Entrypoint { path, arguments, environment, directory, .. } = entrypoint;
    crate::trace::mounts(task);
    let open = |path, how| task.block(|| vfs::open(task, Fd::AT_FDCWD, path, how));
    match open(&directory, OpenHow::new(libc::O_PATH | libc::O_DIRECTORY)) {
        Ok(file) => task.set_directory(Arc::new(file).node()),
        Err(error) => {
            let directory = Quoted(&directory);
            pal::process::fail_with(format_args!(
                "fs.start_dir: cannot enter {directory} in the guest's tree: {error}"
            ))
        }
    }
    let prepared = open(&path, FOR_EXECUTION).and_then(|file| {
        let file = loader::executable(task, file)?;
        Image::prepare(
            task,
            Request { file, path: path.clone(), is_path_usable: true, arguments, environment },
        )
    });
    match prepared {
        Ok((image, file)) => {
            exec::replace_program(task, image, Arc::new(file), exec::base_name(&path))
        }
        Err(error) => {
            let reason = match error {
                ENOENT => "it, or its interpreter, is not in any mount",
                EACCES => "it is not an executable file that can be read",
                ENOEXEC => "it is neither an x86-64 ELF program nor a #! script",
                _ => "it cannot be loaded",
            };
            pal::process::report(format_args!(
                "cannot run the entrypoint {}: {reason} ({error})",
                Quoted(&path)
            ));
            pal::process::exit(if error == ENOENT { MISSING } else { CANNOT_RUN })
        }
    }
}
