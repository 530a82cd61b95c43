//! What a caller adds to a manifest.

use std::ffi::OsString;
use std::path::PathBuf;

use sedge_manifest::{Confinement, LogLevel, Manifest};
use serde::{Deserialize, Serialize};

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
}

impl Options {
    /// The level that a run of `manifest` logs at.
    pub fn log_level_for(&self, manifest: &Manifest) -> LogLevel {
        let implied = self.trace.is_some().then_some(LogLevel::Trace);
        self.log_level.or(implied).unwrap_or(manifest.log_level)
    }

    /// Makes the paths absolute, before the working directory changes.
    pub(super) fn make_absolute(&mut self) {
        for path in [&mut self.log_file, &mut self.snapshot_to].into_iter().flatten() {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
    }

    pub(super) fn apply(&self, manifest: &mut Manifest) {
        manifest.sedge.confinement = self.confinement.unwrap_or(manifest.sedge.confinement);
        manifest.sedge.share_random_state |= self.insecure_share_random_state;
        manifest.log_level = self.log_level_for(manifest);
        if self.log_file.is_some() {
            manifest.log_file.clone_from(&self.log_file);
        }
    }
}
