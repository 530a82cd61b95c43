//! `sedge snapshot` and `sedge restore`.

mod file;
mod recorder;

use std::ffi::OsString;
use std::fmt::Write;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};
use file::{Section, Snapshot};
pub use recorder::Post;
use recorder::{Ending, Launch, Recorder};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sedge_libos::snapshot::wire::STATE_VERSION;
use sedge_manifest::path::quote;
use sedge_pal::HostFd;

use crate::launch::instances::Instance;
use crate::output::{self, Outcome, cannot, printable};
use crate::run::{self, LogArgs};

#[derive(Args)]
pub struct SnapshotArgs {
    /// An id or name that `sedge ps` lists
    #[arg(required_unless_present = "inspect", requires = "output")]
    instance: Option<String>,
    /// The file to write, or to replace
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// End the instance once the file is safe
    #[arg(long)]
    stop: bool,
    /// Show a snapshot's manifest and contents
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["instance", "output", "stop"])]
    inspect: Option<PathBuf>,
    /// With --inspect, read every page and compare the checksum
    #[arg(long, conflicts_with = "instance")]
    verify: bool,
}

#[derive(Args)]
pub struct RestoreArgs {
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

/// `sedge snapshot`.
pub fn snapshot(args: SnapshotArgs) -> Outcome<()> {
    let (Some(name), Some(path)) = (&args.instance, &args.output) else {
        return inspect(&args.inspect.unwrap_or_default(), args.verify);
    };
    let instance = Instance::find(name)?;
    let supervisor = instance.open_supervisor().filter(|_| args.stop);
    let ending = if args.stop { Ending::Stop } else { Ending::Release };
    Recorder::new(&instance.directory, path)?.take(&instance, ending)?;
    if supervisor
        .is_some_and(|supervisor| !crate::ps::ends_within(&supervisor, Duration::from_secs(60)))
    {
        return Err(
            format!("the snapshot is saved, but instance {} has not ended", instance.id).into()
        );
    }
    Ok(())
}

fn open(path: &Path, verify: bool) -> Outcome<Snapshot> {
    let snapshot = Snapshot::open(path)?;
    if verify { snapshot.verify(Section::Pages).map(|()| snapshot) } else { Ok(snapshot) }
}

fn launch_of<M: serde::de::DeserializeOwned>(
    snapshot: &Snapshot,
    path: &Path,
) -> Outcome<Launch<M>> {
    let launch = serde_json::from_slice(&snapshot.read(Section::Launch)?);
    Ok(launch.map_err(|error| format!("cannot read the manifest in {}: {error}", quote(path)))?)
}

/// The manifest without what is unset, and without where each thing was written.
fn tidy(value: &mut serde_json::Value) {
    use serde_json::Value;
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(tidy);
            fields.retain(|name, field| {
                name != "location"
                    && !field.is_null()
                    && field.as_array().is_none_or(|list| !list.is_empty())
            });
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {}
    }
}

fn inspect(path: &Path, verify: bool) -> Outcome<()> {
    let snapshot = open(path, verify)?;
    let Launch { mut manifest, directory, .. } = launch_of::<serde_json::Value>(&snapshot, path)?;
    tidy(&mut manifest);
    let (pages, checked) = (
        snapshot.extent(Section::Pages).len >> 10,
        if verify { "verified" } else { "not verified" },
    );
    let mut text =
        format!("format version {}, state version {}\n", file::VERSION, snapshot.state_version);
    let _ = writeln!(text, "pages: {pages} KiB, {checked}");
    let _ = writeln!(text, "started in: {}", quote(&directory.unwrap_or_default()));
    let contents = String::from_utf8_lossy(&snapshot.read(Section::Contents)?).into_owned();
    for (title, body) in
        [("manifest", format!("{manifest:#}")), ("contents, as the instance lists them", contents)]
    {
        let _ = writeln!(text, "\n{title}:");
        text.extend(body.lines().map(|line| format!("  {}\n", printable(line))));
    }
    output::write(None, text.as_bytes())
}

/// A snapshot on its way to the first process.
pub struct Restored {
    file: OwnedFd,
    state: (u64, u64),
    arguments: Vec<u8>,
    environment: Vec<u8>,
}

impl Restored {
    pub fn for_guest(self) -> sedge_libos::Snapshot {
        let Self { file, state, arguments, environment } = self;
        sedge_libos::Snapshot {
            file: HostFd::adopt(file.into_raw_fd()),
            state,
            arguments,
            environment,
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

/// `sedge restore`.
pub fn restore(mut args: RestoreArgs) -> Outcome<i32> {
    let (path, arguments) = args.words.split_first().expect("clap requires a file");
    let (path, arguments) =
        (Path::new(path), arguments.strip_prefix(&["--".into()]).unwrap_or(arguments));
    let snapshot = open(path, args.verify)?;
    if snapshot.state_version != u64::from(STATE_VERSION) {
        let (path, version) = (quote(path), snapshot.state_version);
        return Err(format!(
            "{path} has state version {version}, and this Sedge restores version {STATE_VERSION}"
        )
        .into());
    }
    let Launch { mut manifest, directory, .. }: Launch = launch_of(&snapshot, path)?;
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
        file: moved,
        state: (state.offset, state.len),
        arguments: joined(arguments),
        environment: joined(&args.env),
    };
    Ok(run::launch(&manifest, Default::default(), args.log, Some(restored)))
}
