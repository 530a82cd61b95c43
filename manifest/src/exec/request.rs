//! What the caller of `sedge exec` asks for, and why it may be refused.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::path::quote;

/// What the caller of `sedge exec` asked for, and who and where it is.
#[derive(Clone, Debug, Default)]
pub struct ExecRequest {
    /// The program: a path, or a name to look up in `search_path`. It is also `argv[0]`.
    /// In an image it takes the place of the entrypoint, unless it is empty.
    pub command: OsString,
    /// What the guest's `/` is.
    pub root: ExecRoot,
    /// Host directories or files to mount read-only. These win over the others at one path.
    pub read_only: Vec<Bind>,
    /// The same, writable.
    pub read_write: Vec<Bind>,
    /// Host directories to mount as overlays. These win over writable mounts at one path.
    pub copy_on_write: Vec<Bind>,
    /// Guest paths for empty directories in memory.
    pub tmpfs: Vec<PathBuf>,
    /// The guest's working directory, in place of the caller's or the image's.
    pub workdir: Option<PathBuf>,
    /// The caller's working directory, absolute and free of links. Relative paths start here.
    pub cwd: PathBuf,
    /// The caller's `PATH`.
    pub search_path: Option<OsString>,
    /// The caller's `HOME`.
    pub home: Option<PathBuf>,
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
            home: std::env::var_os("HOME").map(PathBuf::from),
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
            ..Self::default()
        })
    }
}

/// The system that a command runs in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ExecRoot {
    /// The host's system directories, read-only.
    #[default]
    Host,
    /// A container image, by its reference.
    Image(String),
    /// A host directory that holds an unpacked system.
    Tree(PathBuf),
}

/// A host path, and where the guest sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bind {
    pub source: PathBuf,
    /// An absolute guest path. By default it is the host's.
    pub target: Option<PathBuf>,
}

impl<T: Into<PathBuf>> From<T> for Bind {
    fn from(source: T) -> Self {
        Self { source: source.into(), target: None }
    }
}

impl Bind {
    /// Reads `SRC` or `SRC:DST`. Either may hold colons, so the host tells which is meant: the
    /// longest `SRC` that exists and has an absolute `DST`, or else the whole.
    pub fn parse(text: &OsStr) -> Self {
        let bytes = text.as_bytes();
        let path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let splits = || {
            let colons = (0..bytes.len()).rev().filter(|&at| bytes[at] == b':');
            colons.map(|at| (path(&bytes[..at]), path(&bytes[at + 1..])))
        };
        let split = match splits().find(|(from, to)| to.is_absolute() && from.exists()) {
            None if splits().next().is_none() || path(bytes).exists() => None,
            // A mistake. This is the reading that names it best.
            None => splits().find(|(from, to)| to.is_absolute() || from.exists()),
            found => found,
        };
        split
            .map_or(text.into(), |(from, to)| Self { source: from.into(), target: Some(to.into()) })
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
