//! `sedge snapshot` and `sedge restore`: the parts that run outside the wall.

mod draft;
mod file;
mod inspect;
mod launch;
mod post;
mod recorder;
pub mod restore;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use draft::Destination;
pub use post::{Options, Post};
use recorder::{Ending, Recorder, refused};
pub use restore::Restored;

use crate::launch::instances::Instance;
use crate::output::Outcome;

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
    /// Show a snapshot's manifest and contents
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["instance", "output", "stop"])]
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
        let recorder = Recorder::new(launch::ask(&instance)?.map_err(refused)?, destination)?;
        recorder.warn_if_exposed();
        recorder.take(&instance, if args.stop { Ending::Stop } else { Ending::Release })
    };
    // The instance's directory goes before its supervisor does.
    take().map_err(|failed| match instance.directory.join("shared").exists() {
        true => failed,
        false => refused("the instance has ended"),
    })?;
    if !args.stop {
        return Ok(());
    }
    // The processes end each other before any goes on. The supervisor sees to those that do not.
    match instance.open_supervisor() {
        Some(supervisor) if !crate::ps::ends_within(&supervisor, Duration::from_secs(5)) => {
            crate::ps::stop(&instance.id, Duration::ZERO)
        }
        _ => Ok(()),
    }
}
