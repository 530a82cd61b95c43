//! `sedge restore`, up to the wall.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sedge_libos::snapshot::wire::STATE_VERSION;
use sedge_manifest::path::quote;
use sedge_pal::HostFd;

use super::file::{Section, Snapshot};
use super::launch::{Launch, Source};
use crate::output::{Outcome, cannot};
use crate::run::{self, Beginning, LogArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArgs,
    /// Read every page and compare the checksum first
    #[arg(long)]
    verify: bool,
    /// A variable for the guest to read from /dev/sedge/environment
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<OsString>,
    /// The snapshot; then arguments for the guest to read from /dev/sedge/arguments
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["FILE", "ARGS"])]
    #[arg(value_hint = ValueHint::FilePath)]
    words: Vec<OsString>,
}

/// A snapshot on its way to the first process.
pub struct Restored {
    /// Where its file is: canonical, or empty if it has no name.
    pub path: PathBuf,
    file: OwnedFd,
    state: (u64, u64),
    pub(super) sources: Vec<Source>,
    arguments: Vec<u8>,
    environment: Vec<u8>,
}

impl Restored {
    pub fn for_guest(self, open_files: u64) -> sedge_libos::Snapshot {
        let Self { file, state, arguments, environment, .. } = self;
        sedge_libos::Snapshot {
            file: HostFd::adopt(file.into_raw_fd()),
            state,
            arguments,
            environment,
            open_files,
        }
    }
}

/// Opens fds until every number below `ceiling` is taken, so that Sedge's own get none that the
/// snapshot's processes need. They close when the first process starts.
fn fill_fds(ceiling: u64) -> std::io::Result<()> {
    let (limit, null) = (getrlimit(Resource::Nofile), std::fs::File::open("/dev/null")?);
    if limit.current.is_some_and(|current| current < ceiling.saturating_add(64)) {
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    }
    while (null.try_clone()?.into_raw_fd() as u64) < ceiling {}
    std::mem::forget(null);
    Ok(())
}

pub fn command(mut args: Args) -> Outcome<i32> {
    let (path, arguments) = args.words.split_first().expect("clap requires a file");
    let (path, arguments) =
        (Path::new(path), arguments.strip_prefix(&["--".into()]).unwrap_or(arguments));
    if let Some(word) = args.env.iter().find(|word| !word.as_bytes().contains(&b'=')) {
        return Err(format!("--env takes NAME=VALUE, and not {word:?}").into());
    }
    let snapshot = Snapshot::open(path, args.verify)?;
    if snapshot.state_version != u64::from(STATE_VERSION) {
        let (path, version) = (quote(path), snapshot.state_version);
        return Err(format!(
            "{path} has state version {version}, and this Sedge restores version {STATE_VERSION}"
        )
        .into());
    }
    let place = std::fs::canonicalize(path).unwrap_or_default();
    let Launch { mut manifest, directory, sources }: Launch = snapshot.launch()?;
    args.log.anchor();
    args.log.apply(&mut manifest);
    // If it is gone, a mount that starts from it must be missing too.
    if directory.is_none_or(|directory| std::env::set_current_dir(directory).is_err()) {
        std::env::set_current_dir("/proc/self/fdinfo")
            .map_err(|error| cannot("leave", ".".as_ref(), &error))?;
    }
    let state = snapshot.extent(Section::State);
    let (ceiling, file) = (snapshot.fd_ceiling, snapshot.file);
    if manifest.sedge.inherit_fds.contains(&file.as_raw_fd()) {
        return Err(
            format!("sedge.inherit_fds names fd {}, which is not open", file.as_raw_fd()).into()
        );
    }
    crate::launch::inherited_fds(&manifest)?;
    let moved = fill_fds(ceiling).and_then(|()| file.try_clone());
    let moved =
        moved.map_err(|error| format!("cannot open the snapshot's {ceiling} fds: {error}"))?.into();
    let joined = |words: &[OsString]| {
        words.iter().flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect()
    };
    let restored = Restored {
        path: place,
        file: moved,
        state: (state.offset, state.len),
        sources,
        arguments: joined(arguments),
        environment: joined(&args.env),
    };
    run::begin(&manifest, Beginning::Snapshot(restored), args.log)
}
