//! `sedge restore`, up to the wall.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sedge_libos::snapshot::wire::STATE_VERSION;
use sedge_manifest::path::quote;

use super::file::{Section, Snapshot};
use super::launch::{Launch, Source};
use super::recorder::WAYS_OUT;
use crate::launch::host::pal_fd;
use crate::output::{Outcome, cannot, printable, tell};
use crate::run::{self, Beginning, LogArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArgs,
    /// Read every page and compare the checksum, even if the file is known to be sound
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
    /// Its file, as the user named it but absolute.
    pub path: PathBuf,
    pub file: OwnedFd,
    state: (u64, u64),
    state_version: u64,
    ticket: Option<File>,
    pub(super) sources: Vec<Source>,
    arguments: Vec<u8>,
    environment: Vec<u8>,
}

impl Restored {
    pub fn for_guest(self, open_files: u64) -> sedge_libos::Snapshot {
        let Self { file, state, state_version, ticket, arguments, environment, .. } = self;
        sedge_libos::Snapshot {
            file: pal_fd(file),
            state,
            state_version,
            ticket: ticket.map(pal_fd),
            arguments,
            environment,
            open_files,
        }
    }
}

/// Opens fds until every number below `ceiling` is taken, so that Sedge's own get none that the
/// snapshot's processes need. They close when the first process starts.
fn fill_fds(ceiling: u64) -> std::io::Result<()> {
    let (limit, null) = (getrlimit(Resource::Nofile), File::open("/dev/null")?);
    if limit.current.is_some_and(|current| current < ceiling.saturating_add(64)) {
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    }
    while (null.try_clone()?.into_raw_fd() as u64) < ceiling {}
    std::mem::forget(null);
    Ok(())
}

/// Refuses a copy that would share a seed. Gives the ticket if this one is the only copy allowed.
fn check_seeds(snapshot: &Snapshot, seeder: Option<String>) -> Outcome<Option<File>> {
    let path = quote(&snapshot.path);
    if snapshot.state_version == 1 {
        tell(format_args!(
            "sedge: warning: {path} has state version 1, which does not record seeded generators \
             or the content of open files; take it again from a fresh run to have those checked"
        ));
    }
    let Some(seeder) = seeder else { return Ok(None) };
    let refusal = format!(
        "{path} has been restored before, or was taken elsewhere: {}, so two copies would draw the \
         same keys; {WAYS_OUT}",
        printable(&seeder)
    );
    Ok(Some(snapshot.take_ticket()?.ok_or(refusal)?))
}

pub fn command(mut args: Args) -> Outcome<i32> {
    let (path, arguments) = args.words.split_first().expect("clap requires a file");
    let (path, arguments) =
        (Path::new(path), arguments.strip_prefix(&["--".into()]).unwrap_or(arguments));
    if let Some(word) = args.env.iter().find(|word| !word.as_bytes().contains(&b'=')) {
        return Err(format!("--env takes NAME=VALUE, and not {word:?}").into());
    }
    let snapshot = Snapshot::open(path)?;
    snapshot.check_seal()?;
    if !(1..=STATE_VERSION.into()).contains(&snapshot.state_version) {
        let (path, version) = (quote(path), snapshot.state_version);
        return Err(format!(
            "{path} has state version {version}, and this Sedge restores versions 1 to {STATE_VERSION}"
        )
        .into());
    }
    let place = std::path::absolute(path).map_err(|error| cannot("find", path, &error))?;
    let Launch { mut manifest, directory, sources, shared_seed }: Launch = snapshot.launch()?;
    match args.verify {
        true => snapshot.verify(Section::Pages)?,
        false => snapshot.verify_pages_once(&sources)?,
    }
    args.log.anchor();
    args.log.apply(&mut manifest);
    let ticket = match manifest.sedge.share_random_state {
        true => None,
        false => check_seeds(&snapshot, shared_seed)?,
    };
    // If it is gone, a mount that starts from it must be missing too.
    if directory.is_none_or(|directory| std::env::set_current_dir(directory).is_err()) {
        std::env::set_current_dir("/proc/self/fdinfo")
            .map_err(|error| cannot("leave", ".".as_ref(), &error))?;
    }
    let state = snapshot.extent(Section::State);
    let Snapshot { fd_ceiling: ceiling, file, state_version, .. } = snapshot;
    let mut own = ticket.iter().chain([&file]).map(File::as_raw_fd);
    if let Some(fd) = own.find(|fd| manifest.sedge.inherit_fds.contains(fd)) {
        return Err(format!("sedge.inherit_fds names fd {fd}, which is not open").into());
    }
    crate::launch::inherited_fds(&manifest)?;
    let move_up = || -> std::io::Result<_> {
        fill_fds(ceiling)?;
        Ok((file.try_clone()?, ticket.as_ref().map(File::try_clone).transpose()?))
    };
    let (moved, moved_ticket) =
        move_up().map_err(|error| format!("cannot open the snapshot's {ceiling} fds: {error}"))?;
    let joined = |words: &[OsString]| {
        words.iter().flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect()
    };
    let restored = Restored {
        path: place,
        file: moved.into(),
        state: (state.offset, state.len),
        state_version,
        ticket: moved_ticket,
        sources,
        arguments: joined(arguments),
        environment: joined(&args.env),
    };
    run::begin(&manifest, Beginning::Snapshot(restored), args.log)
}
