//! `sedge snapshot` and `sedge restore`: the parts that run outside the wall.

mod draft;
mod file;
mod inspect;
mod launch;
mod notes;
mod post;
mod recorder;
pub mod restore;
mod sentry;
mod trust;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use draft::Destination;
use file::Snapshot;
pub use post::{Options, Post};
use recorder::{Ending, Recorder, refused};
pub use restore::Restored;
use sedge_manifest::path::quote;

use crate::launch::instances::Instance;
use crate::output::{Outcome, printable, tell};

#[derive(clap::Args)]
pub struct Args {
    /// An id or name that `sedge ps` lists
    #[arg(required_unless_present = "inspect", requires = "output")]
    instance: Option<String>,
    /// The file to write, or to replace
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// End the instance once the file is safe
    #[arg(long)]
    stop: bool,
    /// Take it even if its copies would draw the same keys
    #[arg(long)]
    insecure_share_random_state: bool,
    /// Show a snapshot's manifest and contents
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["instance", "output", "stop", "insecure_share_random_state"])]
    inspect: Option<PathBuf>,
    /// With --inspect, read every page and compare the checksum
    #[arg(long, conflicts_with = "instance")]
    verify: bool,
}

/// `sedge snapshot`.
pub fn command(args: Args) -> Outcome<()> {
    let (Some(name), Some(path)) = (&args.instance, &args.output) else {
        return inspect::command(&args.inspect.unwrap_or_default(), args.verify);
    };
    let (instance, destination) = (Instance::find(name)?, Destination::open(path)?);
    let take = || {
        let mut recorder = Recorder::new(launch::ask(&instance)?.map_err(refused)?, destination)?;
        recorder.shares_seeds = args.insecure_share_random_state;
        recorder.take(&instance, if args.stop { Ending::Stop } else { Ending::Release })
    };
    take().map_err(|failed| match instance.is_listed() {
        true => failed,
        false => refused("the instance has ended"),
    })?;
    if !args.stop {
        return Ok(());
    }
    // The processes end each other before any goes on. The supervisor sees to those that do not.
    if let Some(supervisor) = instance.open_supervisor()
        && !crate::ps::ends_within(&supervisor, Duration::from_secs(5))
    {
        crate::ps::stop(&instance.id, Duration::ZERO)?;
    }
    let snapshot = Snapshot::open(path)?;
    if let Some(seeder) = snapshot.launch::<serde::de::IgnoredAny>()?.shared_seed {
        snapshot.issue_ticket()?;
        let (path, reason) = (quote(path), printable(&seeder));
        tell(format_args!("sedge: note: {path} can be restored once, on this host: {reason}"));
    }
    Ok(())
}
