//! How an instance has ended, as `--report` writes it. `docs/instances.md` describes the fields.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What is known of an instance at its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ending {
    /// The instance's id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// As `sedge run` exits with it.
    pub status: i32,
    /// Why it has ended.
    pub reason: Reason,
    /// The signal that ended the first process.
    pub signal: Option<i32>,
    /// The limits that it has met, also those that only held it back.
    pub limits_reached: Vec<Reason>,
    /// For how long it ran.
    pub wall_seconds: f64,
    /// The processor time of all its processes.
    pub cpu_seconds: f64,
    /// The most memory that it was seen to use.
    pub peak_memory_bytes: u64,
    /// What it asked for in vain.
    pub refused: Refused,
}

/// A cause of the end of an instance, or of a command in a [`Sandbox`](crate::Sandbox).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The first process has exited.
    Exit,
    /// A signal has ended it.
    Signal,
    /// `sedge.limits.wall_time`.
    Time,
    /// `sedge.limits.memory`.
    Memory,
    /// `sedge.limits.cpus`.
    Cpus,
    /// `sedge.limits.processes`.
    Processes,
    /// `sedge.limits.overlay_size`.
    OverlaySize,
    /// A command's [`timeout`](crate::sandbox::Job::timeout).
    Timeout,
    /// A command's [`max_output`](crate::sandbox::Job::max_output).
    MaxOutput,
    /// A command's sandbox was closed or stopped under it.
    Closed,
    /// Sedge has failed, or could not start the program.
    #[default]
    Error,
}

/// What an instance has been refused.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refused {
    /// By the gateway.
    pub network: Vec<Refusal>,
    /// How many processes and threads, for `sedge.limits.processes`.
    pub processes: u32,
    /// How often each call that Sedge does not support.
    pub syscalls: BTreeMap<String, u32>,
}

/// A name or a connection that the gateway has refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    /// As in `the name example.org`.
    pub what: String,
    /// The value of `--allow` that it needs. For a name, the port is a guess.
    pub allow: String,
    /// How often.
    pub count: u64,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "refused {}; it needs --allow {}", self.what, self.allow)
    }
}

/// What an instance or one of its processes uses.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Without the cache of files. What processes share is divided among them.
    pub memory_bytes: u64,
    /// Processor time so far.
    pub cpu_seconds: f64,
}
