//! Snapshot files, which are written and checked outside the wall.
//! [`Command::restore`](crate::Command::restore) starts a copy.

mod draft;
mod file;
mod launch;
mod lease;
mod notes;
mod recorder;
mod restore;
mod service;
mod trust;

use std::path::{Path, PathBuf};
use std::time::Duration;

use draft::Destination;
use file::{Section, Snapshot};
use launch::Launch;
pub use launch::Source;
use recorder::{Ending, Recorder, refused};
pub(crate) use restore::Restored;
pub(crate) use service::SnapshotService;

use crate::error::Result;
use crate::instance::{Instance, ends_within};

/// How [`save`] goes about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct SaveOptions {
    /// End the instance once the file is safe.
    pub stop: bool,
    /// Take it even if its copies would draw the same keys.
    pub insecure_share_random_state: bool,
}

/// Saves a running instance to `path`, or replaces that. If the snapshot can be restored only once,
/// and only on this host, this gives the guest's word on why.
pub fn save(instance: &Instance, path: &Path, options: SaveOptions) -> Result<Option<String>> {
    let destination = Destination::open(path)?;
    let take = || {
        let mut recorder = Recorder::new(launch::ask(instance)?.map_err(refused)?, destination)?;
        recorder.shares_seeds = options.insecure_share_random_state;
        recorder.take(instance, if options.stop { Ending::Stop } else { Ending::Release })
    };
    take().map_err(|error| match instance.is_listed() {
        true => error,
        false => refused("the instance has ended"),
    })?;
    if !options.stop {
        return Ok(None);
    }
    // The processes end each other before any goes on. The supervisor sees to those that do not.
    if instance.open_supervisor().is_some_and(|it| !ends_within(&it, Duration::from_secs(5))) {
        instance.stop(Duration::ZERO)?;
    }
    let snapshot = Snapshot::open(path)?;
    let seeder = snapshot.launch::<serde::de::IgnoredAny>()?.shared_seed;
    if seeder.is_some() {
        snapshot.issue_ticket()?;
    }
    Ok(seeder)
}

/// Saves an instance for one copy that starts at once, beside it, and so takes none of its ports.
/// What leads to one of the pipes with these identities leads to the copy's stdout there.
pub(crate) fn save_for_copy(
    instance: &Instance,
    path: &Path,
    outlets: &[(u64, u64)],
    shares_seeds: bool,
) -> Result<()> {
    let mut destination = Destination::open(path)?;
    destination.is_durable = false;
    let mut info = launch::ask(instance)?.map_err(refused)?;
    info.inherited_fds.extend(outlets.iter().map(|&identity| (1, identity)));
    let sedge = &mut info.launch.manifest.sedge;
    sedge.names_refusals = sedge.has_gateway();
    sedge.publish.clear();
    let mut recorder = Recorder::new(info, destination)?;
    recorder.shares_seeds = shares_seeds;
    recorder.take(instance, Ending::Release)
}

/// What a snapshot holds.
#[derive(Debug)]
pub struct Summary {
    /// The version of the file's layout.
    pub format_version: u64,
    /// The version of the LibOS's state in it.
    pub state_version: u64,
    /// The bytes of memory.
    pub pages_len: u64,
    /// The manifest as it is stored, which a later release may have written.
    pub manifest: serde_json::Value,
    /// What the manifest's relative paths start from.
    pub directory: Option<PathBuf>,
    /// Where each mount led.
    pub sources: Vec<Source>,
    /// The guest's word on why it can be restored only once.
    pub shared_seed: Option<String>,
    /// The guest's word on its processes and files.
    pub contents: String,
}

/// Checks a snapshot as a restore does, but its pages only with `verify`.
pub fn inspect(path: &Path, verify: bool) -> Result<Summary> {
    let snapshot = Snapshot::open(path)?;
    snapshot.check_seal()?;
    if verify {
        snapshot.verify(Section::Pages)?;
    }
    let Launch { manifest, directory, sources, shared_seed } = snapshot.launch()?;
    Ok(Summary {
        format_version: file::VERSION,
        state_version: snapshot.state_version,
        pages_len: snapshot.extent(Section::Pages).len,
        manifest,
        directory,
        sources,
        shared_seed,
        contents: String::from_utf8_lossy(&snapshot.read(Section::Contents)?).into_owned(),
    })
}
