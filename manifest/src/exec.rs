//! The built-in manifest of `sedge exec`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use crate::path::{clean, quote};
use crate::{
    Argv, Env, Fs, Located, Location, LogLevel, Manifest, Mount, MountKind, Net, Sedge, Sys,
};

/// Mounted read-only where the host has them.
const SYSTEM_DIRECTORIES: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"];

/// What describes the terminal, the locale and the user. No pattern such as `LC_*` will do, since
/// people send secrets through ssh under such names.
const SESSION_VARIABLES: &str = "PATH HOME USER LOGNAME SHELL \
    TERM COLORTERM NO_COLOR COLUMNS LINES TERMINFO TERMINFO_DIRS \
    TZ LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT \
    LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";

/// Searched when the caller has no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What the caller of `sedge exec` asked for, and who and where it is.
#[derive(Clone, Debug, Default)]
pub struct ExecRequest {
    /// The program: a path, or a name to look up in `search_path`. It is also `argv[0]`.
    pub command: OsString,
    /// Host directories or files to mount read-only at the same path.
    pub read_only: Vec<PathBuf>,
    /// The same, writable. A path in both lists is read-only.
    pub read_write: Vec<PathBuf>,
    /// The caller's working directory, absolute and free of links.
    pub cwd: PathBuf,
    /// The caller's `PATH`.
    pub search_path: Option<OsString>,
    pub uid: u32,
    pub gid: u32,
}

impl ExecRequest {
    /// A request of this process's, with no further mounts. It fails without a working directory.
    pub fn new(command: impl Into<OsString>) -> io::Result<Self> {
        Ok(Self {
            command: command.into(),
            cwd: std::env::current_dir()?,
            search_path: std::env::var_os("PATH"),
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
            ..Self::default()
        })
    }
}

/// Why there is no manifest for an [`ExecRequest`].
#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("{}: command not found", quote(.0))]
    NotFound(PathBuf),
    #[error("{}: not an executable file", quote(.0))]
    NotExecutable(PathBuf),
    #[error("cannot mount {}: {}", quote(.0), .1)]
    BadMount(PathBuf, io::Error),
}

impl Manifest {
    /// The system's directories read-only, a private `/tmp` and `/dev/shm`, the request's mounts,
    /// the variables that describe the session, and no network. The program itself is mounted if
    /// nothing else reaches it. The guest starts in the caller's directory if that is mounted, and
    /// else in `/`.
    pub fn for_exec(request: &ExecRequest) -> Result<Self, ExecError> {
        let location = Location::whole("sedge exec");
        let mut fs = file_tree(request, &location)?;
        let program = find_program(request)?;
        let target = program.canonicalize().map_err(|_| ExecError::NotFound(program.clone()))?;
        for path in [&target, &program] {
            if fs.mount_of(path).source().is_none() {
                fs.mounts.push(host_mount(path.clone(), true, &location));
            }
        }
        if fs.mount_of(&request.cwd).source().is_some() {
            fs.start_dir.value.clone_from(&request.cwd);
        }
        Ok(Self {
            entrypoint: Located { value: program, location: location.clone() },
            argv: Located { value: Argv::CommandLine, location },
            argv0: Some(request.command.as_bytes().to_vec()),
            env: Env {
                passthrough: SESSION_VARIABLES.split(' ').map(String::from).collect(),
                ..Env::default()
            },
            uid: request.uid,
            gid: request.gid,
            groups: Vec::new(),
            log_level: LogLevel::default(),
            log_file: None,
            disable_aslr: false,
            check_invalid_pointers: true,
            fs,
            sys: Sys::default(),
            file_policy: None,
            sedge: Sedge { net: Net::None, ..Sedge::default() },
            origins: Vec::new(),
        })
    }
}

fn host_mount(path: PathBuf, read_only: bool, location: &Location) -> Mount {
    let kind = MountKind::Chroot { source: path.clone(), device: false };
    Mount { path, kind, read_only, immutable: false, location: location.clone() }
}

fn file_tree(request: &ExecRequest, location: &Location) -> Result<Fs, ExecError> {
    let tmpfs = |path: &str, read_only| Mount {
        kind: MountKind::Tmpfs { size: None },
        ..host_mount(path.into(), read_only, location)
    };
    let mut mounts = vec![tmpfs("/tmp", false), tmpfs("/dev/shm", false)];
    let system = SYSTEM_DIRECTORIES.into_iter().map(PathBuf::from).filter(|path| path.is_dir());
    mounts.extend(system.map(|path| host_mount(path, true, location)));
    for (paths, read_only) in [(&request.read_write, false), (&request.read_only, true)] {
        for path in paths {
            let bad = |error| ExecError::BadMount(path.clone(), error);
            let written = absolute(&request.cwd, path).map_err(bad)?;
            // The working directory is known only by its real path, so that is mounted as well.
            let real = written.canonicalize().map_err(bad)?;
            mounts.extend([written, real].map(|path| host_mount(path, read_only, location)));
        }
    }
    // Keyed by path, the last mount of a path wins, and a parent comes before what it holds.
    let mut mounts: BTreeMap<_, _> = mounts.into_iter().map(|m| (m.path.clone(), m)).collect();
    Ok(Fs {
        root: mounts.remove(Path::new("/")).unwrap_or_else(|| tmpfs("/", true)),
        mounts: mounts.into_values().collect(),
        start_dir: Located { value: "/".into(), location: location.clone() },
        keys: BTreeMap::new(),
    })
}

/// A clean absolute path to the same file. It keeps links, except those that a `..` passes.
fn absolute(cwd: &Path, path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "the path is empty"));
    }
    let mut result = PathBuf::new();
    for component in cwd.join(path).components() {
        result.push(component);
        if component == Component::ParentDir {
            result = result.canonicalize()?;
        }
    }
    Ok(clean(&result))
}

/// Looks the command up as a shell does.
fn find_program(request: &ExecRequest) -> Result<PathBuf, ExecError> {
    let command = Path::new(&request.command);
    let candidates: Vec<PathBuf> = match request.command.as_bytes() {
        [] => Vec::new(),
        name if name.contains(&b'/') => vec![command.into()],
        _ => {
            let search_path = request.search_path.as_deref().unwrap_or(OsStr::new(DEFAULT_PATH));
            std::env::split_paths(search_path).map(|directory| directory.join(command)).collect()
        }
    };
    let mut error = ExecError::NotFound(command.into());
    for path in candidates.iter().filter_map(|path| absolute(&request.cwd, path).ok()) {
        match path.metadata() {
            Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => {
                return Ok(path);
            }
            Ok(_) => error = ExecError::NotExecutable(path),
            Err(_) => {}
        }
    }
    Err(error)
}
