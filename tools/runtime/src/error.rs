//! Why something failed. An error can be serialized, since most arise in another process.

use std::io;
use std::path::Path;

use sedge_manifest::Diagnostic;
use sedge_manifest::path::quote;
use serde::{Deserialize, Serialize};

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of Sedge's own. Its text is written for the user, and says what would help.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The manifest does not fit this host or these arguments.
    #[error("{}", Vec::from_iter(.0.iter().map(Diagnostic::to_string)).join("\n"))]
    Manifest(Vec<Diagnostic>),
    /// The host refused a step.
    #[error("cannot {action}: {error}")]
    Host {
        /// The step, as in `open "/data"`.
        action: String,
        /// Why.
        #[serde(with = "io_error")]
        error: io::Error,
    },
    /// The processor is too old.
    #[error("no guest can run, since this processor lacks XSAVE")]
    NoXsave,
    /// The guest is to inherit an fd that the caller has not passed on.
    #[error("sedge.inherit_fds names fd {0}, which is not open")]
    FdNotOpen(i32),
    /// [`Options::trace`](crate::Options::trace) is malformed.
    #[error("--trace: {0}")]
    TraceSelector(String),
    /// The host has neither namespaces nor Landlock.
    #[error(
        "this host cannot confine a guest: {0}. `sedge doctor` says what would help; to run without \
         a wall, give --confinement off or set sedge.confinement = \"off\""
    )]
    NoWall(String),
    /// The wall has gaps, and the manifest allows none.
    #[error("sedge.confinement is \"required\", but {}", .0.join("; "))]
    Gaps(Vec<String>),
    /// The LibOS could not start.
    #[error("{0}")]
    Start(String),
    /// Something killed the supervisor.
    #[error("the supervisor ended early, and the guest with it")]
    SupervisorLost,
    /// The executable that was started is not the `sedge` of this release.
    #[error("the launcher does not answer as sedge {} does", env!("CARGO_PKG_VERSION"))]
    WrongLauncher,
    /// No instance has this name or id.
    #[error("no running instance is called {0:?}; `sedge ps` lists them")]
    NoSuchInstance(String),
    /// A running instance has the name that a new one is to have.
    #[error("an instance called {0:?} is running; stop it, or choose another name")]
    NameTaken(String),
    /// No detached instance has had this name or id.
    #[error(
        "no output is kept of an instance called {0:?}; it is kept under --detach, and `sedge ps --all` lists those"
    )]
    NoSuchRecord(String),
    /// The instance with this name has ended, or was killed, before it answered.
    #[error("instance {0:?} has ended")]
    Ended(String),
    /// A sandbox is gone, for this cause.
    #[error("the sandbox has ended: {0}")]
    SandboxEnded(String),
    /// The settings contradict each other.
    #[error("{0}")]
    Settings(String),
    /// The name, and the ids of the instances that it fits.
    #[error("{0:?} could be any of {ids}; give one id", ids = .1.join(", "))]
    AmbiguousInstance(String, Vec<String>),
    /// The instance with this id does not end.
    #[error("instance {0} is still there a minute after it was killed")]
    NotStopped(String),
    /// The instance cannot be saved as it is now.
    #[error("cannot take a snapshot: {0}")]
    SnapshotRefused(String),
    /// An image cannot be found, pulled, removed or written.
    #[error("{0}")]
    Image(String),
    /// A store of changes is in use, is damaged, or does not fit.
    #[error("{0}")]
    Store(String),
    /// A snapshot's file is damaged, cannot be trusted, or does not fit this host.
    #[error("{0}")]
    SnapshotFile(String),
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Manifest(vec![diagnostic])
    }
}

/// The failure to do something to a file.
pub(crate) fn cannot(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::Host { action: format!("{verb} {}", quote(path)), error }
}

/// Names the step that a host error belongs to.
pub(crate) fn failed_to<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error::Host { action: action.into(), error: error.into() }
}

/// As its errno, or else as its text.
mod io_error {
    use std::io;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(error: &io::Error, to: S) -> Result<S::Ok, S::Error> {
        error.raw_os_error().ok_or_else(|| error.to_string()).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<io::Error, D::Error> {
        let error = Result::<i32, String>::deserialize(from)?;
        Ok(error.map_or_else(io::Error::other, io::Error::from_raw_os_error))
    }
}
