//! What an instance's processes have to tell whoever started it.

use std::ffi::OsString;
use std::fmt;

use sedge_manifest::Diagnostic;
use sedge_manifest::path::quote;
use serde::{Deserialize, Serialize};

use crate::ending::{Reason, Refusal};
use crate::error::Error;

/// Is called in whichever process or thread has something to tell. Those fork, so it takes no lock.
/// In the first process it runs behind the wall.
pub type Reporter = &'static (dyn Fn(Report) + Sync);

/// What a [`Reporter`] is given.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The wall is up, and the instance is listed in this directory.
    Started(OsString),
    /// The instance with this id has started, and goes on in the background.
    Detached(String),
    /// Something that the user should hear of.
    Notice(Notice),
    /// A failure in another process than the front. The status will be 125.
    Failed(Error),
}

pub(crate) const NO_CAPABILITIES: &str = "a guest has no capabilities, even when root starts it; \
    change the owner or the mode, or run Sedge as the owner";

/// Something that the user should hear of. What its text has from a guest is escaped.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Notice {
    /// A warning about the manifest.
    Manifest(Diagnostic),
    /// What the wall leaves open under this manifest.
    Gaps(Vec<String>),
    /// Only a capability would let the guest write this source of a mount.
    UnwritableSource(OsString),
    /// This directory, which held the `tmpfs` mounts, was removed under the guest.
    StorageRemoved(OsString),
    /// The instance is killed for this limit.
    Limit(Reason),
    /// The gateway has refused something for the first time.
    Refused(Refusal),
    /// A process died of a fault. Its [`Self::Backtrace`] follows.
    Crash(String),
    /// One line for each frame.
    Backtrace(String),
    /// No more crashes are reported.
    TooManyCrashes,
    /// This snapshot has state version 1, in which less is checked.
    OldSnapshot(OsString),
    /// The guest asked for a snapshot, and got none.
    SnapshotFailed(Error),
    /// The instance is killed, since its memory maps a snapshot that has changed.
    SnapshotChanged,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest(diagnostic) => diagnostic.fmt(f),
            Self::Gaps(gaps) => write!(f, "{}; see `sedge doctor`", gaps.join("; ")),
            Self::UnwritableSource(path) => {
                write!(f, "cannot write the host's {}: {NO_CAPABILITIES}", quote(path))
            }
            Self::StorageRemoved(path) => write!(
                f,
                "{} was removed, as systemd does at a user's last logout, so the guest has lost its \
                 tmpfs mounts and IPC objects; to avoid that, run `loginctl enable-linger`, set \
                 SEDGE_RUNTIME_DIR to a tmpfs that nothing clears, or allow user namespaces",
                quote(path)
            ),
            Self::Limit(limit) => {
                let (key, option) = match limit {
                    Reason::Memory => ("memory", "memory"),
                    Reason::Cpus => ("cpus", "cpus"),
                    Reason::Processes => ("processes", "processes"),
                    Reason::OverlaySize => ("overlay_size", "overlay-size"),
                    _ => ("wall_time", "timeout"),
                };
                write!(f, "the instance has reached sedge.limits.{key} (--{option}), and is killed")
            }
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Crash(text) | Self::Backtrace(text) => f.write_str(text),
            Self::TooManyCrashes => {
                f.write_str("further crashes in this instance are not reported")
            }
            Self::OldSnapshot(path) => write!(
                f,
                "{} has state version 1, which does not record seeded generators or the content of \
                 open files; take it again from a fresh run to have those checked",
                quote(path)
            ),
            Self::SnapshotFailed(error) => error.fmt(f),
            Self::SnapshotChanged => {
                f.write_str("the snapshot was changed in place, and its copy is killed")
            }
        }
    }
}
