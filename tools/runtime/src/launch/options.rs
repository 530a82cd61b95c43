//! What a caller adds to a manifest.

use std::ffi::OsString;
use std::path::PathBuf;

use sedge_manifest::{
    Confinement, Exit, Limits, Located, Location, LogLevel, Manifest, Net, Published,
};
use serde::{Deserialize, Serialize};

use super::engine::Container;
use crate::error::{Error, Result};
use crate::wall::Without;

/// What an instance starts from.
#[derive(Serialize, Deserialize)]
pub enum Start {
    /// The manifest's program.
    Program(Box<Manifest>),
    /// A saved instance.
    Snapshot {
        /// Its file.
        path: OsString,
        /// The `NAME=VALUE` strings for `/dev/sedge/environment`.
        environment: Vec<OsString>,
        /// Whether to check the pages even if the file is known to be sound.
        verify: bool,
    },
}

/// The shape of log lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogFormat {
    /// Lines with Gramine's prefix.
    #[default]
    Text,
    /// JSON Lines, with times and durations.
    Json,
}

/// The options of `sedge run` and `sedge restore`. The default leaves all to the manifest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// In place of `sedge.name`.
    pub name: Option<String>,
    /// Sets `sedge.detach`.
    pub detach: bool,
    /// In place of `sedge.report`.
    pub report: Option<PathBuf>,
    /// Each that is given goes before that of `sedge.limits`.
    pub limits: Limits,
    /// Besides `sedge.allow`. It makes the network private.
    pub allow: Vec<Exit>,
    /// In place of `sedge.publish`, unless it is empty. It makes the network private.
    pub publish: Vec<Published>,
    /// Besides `sedge.devices`.
    pub devices: Vec<String>,
    /// Whether a private network names what it refuses even if it has no exit.
    pub names_refusals: bool,
    /// Whether a trace has the answers of name servers too.
    pub logs_lookups: bool,
    /// In place of `sedge.confinement`.
    pub confinement: Option<Confinement>,
    /// In place of `loader.log_level`.
    pub log_level: Option<LogLevel>,
    /// In place of `loader.log_file`.
    pub log_file: Option<PathBuf>,
    /// The shape of log lines.
    pub log_format: LogFormat,
    /// The calls to trace, as `--trace` takes them. It implies the level `trace`.
    pub trace: Option<String>,
    /// Where a snapshot goes when the guest reads `/dev/sedge/snapshot`.
    pub snapshot_to: Option<PathBuf>,
    /// Sets `sedge.insecure__share_random_state`.
    pub insecure_share_random_state: bool,
    /// Layers of the wall to leave out, for tests.
    pub insecure_without: Without,
    /// What an OCI runtime adds.
    pub container: Option<Container>,
}

impl Options {
    /// The level that a run of `manifest` logs at.
    pub fn log_level_for(&self, manifest: &Manifest) -> LogLevel {
        let implied = self.trace.is_some().then_some(LogLevel::Trace);
        self.log_level.or(implied).unwrap_or(manifest.log_level)
    }

    /// Makes the paths absolute, before the working directory changes.
    pub(super) fn make_absolute(&mut self) {
        for path in
            [&mut self.log_file, &mut self.snapshot_to, &mut self.report].into_iter().flatten()
        {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
    }

    pub(super) fn apply(&self, manifest: &mut Manifest) -> Result<()> {
        manifest.sedge.confinement = self.confinement.unwrap_or(manifest.sedge.confinement);
        manifest.sedge.share_random_state |= self.insecure_share_random_state;
        manifest.log_level = self.log_level_for(manifest);
        if self.log_file.is_some() {
            manifest.log_file.clone_from(&self.log_file);
        }
        let sedge = &mut manifest.sedge;
        sedge.name = self.name.clone().or(sedge.name.take());
        sedge.report = self.report.clone().or(sedge.report.take());
        sedge.detach |= self.detach;
        let (given, own) = (&self.limits, &sedge.limits);
        sedge.limits = Limits {
            memory: given.memory.or(own.memory),
            millicpus: given.millicpus.or(own.millicpus),
            overlay_size: given.overlay_size.or(own.overlay_size),
            processes: given.processes.or(own.processes),
            open_files: given.open_files.or(own.open_files),
            tmpfs_size: given.tmpfs_size.or(own.tmpfs_size),
            wall_time: given.wall_time.or(own.wall_time),
        };
        let class =
            |name: &String| Located { value: name.clone(), location: Location::whole("--device") };
        sedge.devices.extend(self.devices.iter().map(class));
        sedge.allow.extend_from_slice(&self.allow);
        for (index, port) in self.publish.iter().enumerate() {
            port.check_against(&self.publish[..index])
                .map_err(|bad| Error::Settings(format!("--publish: {bad}")))?;
        }
        if !self.publish.is_empty() {
            sedge.publish.clone_from(&self.publish);
        }
        if !sedge.allow.is_empty() || !sedge.publish.is_empty() {
            if sedge.confinement == Confinement::Off {
                return Err(Error::Settings("only the wall can hold a guest to its exits and published ports, and the confinement is off".into()));
            }
            sedge.net = Net::None;
        }
        sedge.names_refusals |= self.names_refusals && sedge.confinement != Confinement::Off;
        Ok(())
    }
}
