//! How an instance's first process begins, and how a Sedge that has been executed again goes on.

use core::convert::Infallible;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::broker::Duties;
use sedge_pal::file::path::OpenHow;
use sedge_pal::ipc::shared::SharedFile;
use sedge_pal::process::Takeover;

use crate::base::abi::Quoted;
use crate::base::abi::signal::SigSet;
use crate::base::config::{Config, Entrypoint};
use crate::base::credentials::Credentials;
use crate::base::inode_table::InodeTable;
use crate::base::instance::Instance;
use crate::base::ownership::Uses;
use crate::base::path::{base_name, join, names};
use crate::base::prelude::*;
use crate::base::registry::{GuestLimit, Member, Record, Registry};
use crate::base::rundir::RunDir;
use crate::loader::{Image, Program, Request};
use crate::process::checkpoint::{self, Checkpoint, Start, restore};
use crate::process::fork::copy::CopiedChild;
use crate::process::{Task, World, exec, limits};
use crate::snapshot::Snapshot;
use crate::vfs::{File, Mounts, OpenFd, Origin};
use crate::{modules, vfs};

/// What the launcher hands to the first process.
pub struct Resources {
    pub takeover: Takeover,
    /// A file of [`Registry::SIZE`] zeros.
    pub registry: SharedFile,
    pub inodes: InodeTable,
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
    #[error("cannot enter the instance: it has as many processes and threads as it may")]
    Full,
    #[error("cannot set up the instance's process table: {0}")]
    Registry(#[from] Errno),
}

/// Turns the calling process, which has one thread, into an instance's first process.
pub fn start(
    config: Config,
    entrypoint: Entrypoint,
    mut resources: Resources,
) -> core::result::Result<Infallible, StartError> {
    let add = |table: &'static Registry, config: &Config| {
        if config.mounts.iter().any(|mount| mount.lower.is_some()) {
            table.ownership.note(Uses::OVERLAYS);
        }
        let callers = (
            pal::process::group_of(HostPid::CURRENT)?,
            pal::process::session_of(HostPid::CURRENT)?,
        );
        let first =
            table.add_first_process(config.as_pid_1, pal::process::host_parent(), callers)?;
        [first.record, &table.init].into_iter().for_each(|record| set_limits(record, &entrypoint));
        table.init.credentials.set(Credentials::new(0, 0).shown());
        table.init.is_undumpable.store(1, Relaxed);
        Ok(first)
    };
    match resources.snapshot.take() {
        Some(snapshot) => begin(config, resources, add, &snapshot),
        None => begin(config, resources, add, &entrypoint),
    }
}

/// A program that is started in an instance from outside.
#[derive(Serialize, Deserialize)]
pub struct Visitor {
    pub program: Entrypoint,
    /// In place of the instance's first user and group.
    pub ids: Option<(u32, u32)>,
}

/// Like [`start`], in an instance that [has started](crate::Board::has_started). The calling process
/// is behind the same wall, and leads a session. Its parent is outside the instance, and so has the id 0.
pub fn enter(
    config: Config,
    visitor: Visitor,
    resources: Resources,
) -> core::result::Result<Infallible, StartError> {
    let add = |table: &'static Registry, config: &Config| {
        let host = pal::process::host_pid();
        let new = table.add_process(host, config.max_processes)?;
        if config.max_processes.is_some_and(|limit| table.task_count(true) > limit.into()) {
            table.remove(&new);
            return Err(table.refuse_process());
        }
        new.record.parent.set((0, pal::process::host_parent()));
        new.record.group.set((new.pid, host));
        new.record.session.set((new.pid, host));
        new.record.own_limits.store(0, Relaxed);
        new.record.is_undumpable.store(0, Relaxed);
        new.record.proc_info.store(0, Relaxed);
        new.record.set_program(None);
        set_limits(new.record, &visitor.program);
        Ok(new)
    };
    begin(config, resources, add, &visitor)
}

fn set_limits(record: &Record, Entrypoint { open_files, soft_limits, .. }: &Entrypoint) {
    record.set_open_files_limit(pal::process::Limit { soft: open_files.0, hard: open_files.1 });
    for (which, &limit) in GuestLimit::ALL.into_iter().zip(soft_limits) {
        record.set_soft_limit(which, limit);
    }
}

/// `add` gives the process its record.
fn begin<S: Start>(
    config: Config,
    resources: Resources,
    add: impl FnOnce(&'static Registry, &Config) -> Result<Member>,
    start: &S,
) -> core::result::Result<Infallible, StartError> {
    let Resources {
        takeover,
        snapshot: _,
        registry,
        inodes,
        directory,
        binary,
        executes_again,
        log,
        broker,
        inherited,
        ignored_signals,
        blocked_signals,
    } = resources;
    modules::register();
    // A failure leaves them open, since the caller tells of it on stderr.
    let inherited = ManuallyDrop::new(inherited);
    let mounts = Mounts::new(&config).map_err(|(index, error)| StartError::Mount {
        path: config.mounts[index].path.clone(),
        error,
    })?;
    let table: &'static Registry = registry.attach()?;
    let member = add(table, &config)
        .map_err(|error| if error == EAGAIN { StartError::Full } else { error.into() })?;
    for stat in inherited.iter().flat_map(HostFd::stat) {
        vfs::passing::note_arrival(&config, table, &stat);
    }
    let inherit = |host: HostFd| OpenFd {
        fd: Fd(host.number()),
        file: Arc::new(File::recognize(host, Origin::default())),
        close_on_exec: false,
    };
    let files = ManuallyDrop::into_inner(inherited).into_iter().map(inherit).collect();
    let instance =
        Instance { config, registry, inodes, rundir: RunDir(directory), binary, log, broker };
    let (world, signals) =
        (World { instance, mounts }, [ignored_signals, blocked_signals].map(SigSet));
    let checkpoint =
        Checkpoint::first(&world, &member, files, signals).with_origin(table.board.origin());
    if executes_again {
        checkpoint.start_elsewhere(start);
    }
    let (bytes, fds) = checkpoint.to_bytes(start);
    pal::process::become_guest(takeover, bytes, Some(fds), restore::<S>)
}

/// Goes on from the checkpoint in `file`, in a Sedge that a guest's `execve` has executed again.
pub fn resume(file: HostFd, takeover: Takeover) -> ! {
    match pal::process::read_checkpoint(&file) {
        Ok(bytes) => {
            drop(file);
            modules::register();
            let restore = match checkpoint::start_name(&bytes) {
                Some(Image::NAME) => restore::<Image>,
                Some(Entrypoint::NAME) => restore::<Entrypoint>,
                Some(Visitor::NAME) => restore::<Visitor>,
                Some(CopiedChild::NAME) => restore::<CopiedChild>,
                Some(Snapshot::NAME) => restore::<Snapshot>,
                _ => pal::process::fail_with(format_args!(
                    "cannot read the checkpoint: it is damaged"
                )),
            };
            pal::process::become_guest(takeover, bytes, None, restore)
        }
        Err(error) => pal::process::fail_with(format_args!("cannot read the checkpoint: {error}")),
    }
}

impl Start for Entrypoint {
    const NAME: &str = "entrypoint";

    fn run(self, task: &Task) {
        crate::trace::mounts(task);
        if let Err(refusal) = crate::fs::overlay::start(task) {
            pal::process::fail_with(format_args!("cannot mount {}", refusal.0));
        }
        run_program(task, self, true)
    }
}

impl Start for Visitor {
    const NAME: &str = "visitor";

    fn run(self, task: &Task) {
        // Whoever has entered is to hear of a failure. The next program starts with another heap.
        if let Ok(stderr) = task.file(Fd(2)) {
            pal::process::report_failures_to(&Box::leak(Box::new(stderr)).host);
        }
        let _ = task.change_credentials(|own| {
            *own = self.ids.map_or_else(|| own.clone(), |(uid, gid)| Credentials::new(uid, gid));
            Ok(())
        });
        run_program(task, self.program, false)
    }
}

/// Makes a path's missing directories. They are root's, as if the image had them.
fn make_directories(task: &Task, path: &[u8]) -> Result<()> {
    let assume = |new| task.change_credentials(|now| Ok(core::mem::replace(now, new)));
    let user = assume(Credentials::new(0, 0))?;
    let made = names(path).try_fold(b"/".to_vec(), |above, name| {
        let path = join(&above, name);
        match vfs::locate(task, Fd::AT_FDCWD, &path)?.create(task, vfs::New::Directory(0o755)) {
            Ok(()) | Err(EEXIST) => Ok(path),
            Err(error) => Err(error),
        }
    });
    assume(user).and(made).map(drop)
}

/// Looks for `name` in `PATH` as `execvp` does, and makes it the path that is found.
fn search(
    name: &mut Vec<u8>,
    environment: &[Vec<u8>],
    check: impl Fn(&[u8]) -> Result<Program>,
) -> Result<Program> {
    let list = environment.iter().find_map(|entry| entry.strip_prefix(b"PATH="));
    let mut failure = ENOENT;
    for directory in list.unwrap_or(b"/usr/local/bin:/usr/bin:/bin").split(|&byte| byte == b':') {
        let path = join(if directory.is_empty() { b"." } else { directory }, name);
        match check(&path) {
            Ok(program) => {
                *name = path;
                return Ok(program);
            }
            Err(EACCES) => failure = EACCES,
            Err(_) => {}
        }
    }
    Err(failure)
}

fn run_program(task: &Task, entrypoint: Entrypoint, is_first: bool) -> ! {
    const CANNOT_RUN: u8 = 126;
    const MISSING: u8 = 127;
    let Entrypoint {
        mut path,
        arguments,
        environment,
        directory,
        searches_path,
        is_in_image,
        setup,
        ..
    } = entrypoint;
    let [key, role] = if is_first { ["fs.start_dir: ", "the entrypoint "] } else { [""; 2] };
    if let Err(error) = limits::start(task) {
        pal::process::fail_with(format_args!("cannot set the limit on the stack: {error}"));
    }
    let open = |path: &[u8], how| task.block(|| vfs::open(task, Fd::AT_FDCWD, path, how));
    let enter = || open(&directory, OpenHow::new(libc::O_PATH | libc::O_DIRECTORY));
    if is_in_image {
        pal::process::set_umask(0o022);
    }
    let entered = match enter() {
        Err(ENOENT) if is_in_image && is_first => {
            make_directories(task, &directory).and_then(|()| enter())
        }
        entered => entered,
    };
    match entered {
        Ok(file) => task.set_directory(file.into()),
        Err(error) => {
            let directory = Quoted(&directory);
            pal::process::fail_with(format_args!(
                "{key}cannot enter {directory} in the guest's tree: {error}"
            ))
        }
    }
    if let Some(setup) = setup {
        crate::setup::apply(task, setup);
    }
    let check = |path: &[u8]| Program::open(task, |how| vfs::open(task, Fd::AT_FDCWD, path, how));
    let is_searched = searches_path && !path.contains(&b'/');
    let found = if is_searched { search(&mut path, &environment, check) } else { check(&path) };
    let is_unknown = is_searched && matches!(found, Err(ENOENT));
    let prepared = found.and_then(|program| {
        Image::prepare(
            task,
            Request { program, path: path.clone(), is_path_usable: true, arguments, environment },
        )
    });
    match prepared {
        Ok((image, program)) => {
            image.claim(task);
            if is_first {
                task.registry().board.note_start(Default::default(), Default::default());
            }
            exec::replace_program(task, image, program, base_name(&path))
        }
        Err(error) => {
            let reason = match error {
                ENOENT if is_unknown => "it is in no directory of the guest's PATH",
                ENOENT => "it, or its interpreter, is not in any mount",
                EACCES if task.config().has_file_policy() => {
                    "it is not executable, or it or its interpreter is in neither sgx.trusted_files nor sgx.allowed_files"
                }
                EACCES => "it is not an executable file that can be read",
                ETXTBSY => "it is open for writing",
                ENOEXEC => "it is neither an x86-64 ELF program nor a #! script",
                _ => "it cannot be loaded",
            };
            pal::process::report(format_args!(
                "cannot run {role}{}: {reason} ({error})",
                Quoted(&path)
            ));
            pal::process::exit(if error == ENOENT { MISSING } else { CANNOT_RUN })
        }
    }
}
