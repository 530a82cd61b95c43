//! Cases, the modes that they run in, and filters on their names.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

/// One run of one program.
pub struct Case {
    /// `AREA/TOPIC/CASE`, or `DIRECTORY/PROGRAM` for an outside program.
    pub id: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The directory of programs that the case may read and execute.
    pub home: PathBuf,
    pub standard: Standard,
}

/// What counts as agreement.
#[derive(Clone, Copy, PartialEq)]
pub enum Standard {
    /// Both runs pass, with the same transcript.
    Transcript,
    /// The same exit status and stdout.
    StatusAndOutput,
    /// A program that succeeds natively succeeds under Sedge.
    Status,
}

/// A way to run under Sedge.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Mode {
    Default,
    /// Without the short cuts: every syscall traps, and every fork takes a checkpoint
    NoPatch,
    /// sedge.fork_memory = "copy"
    ForkCopy,
    /// Snapshot and end each case at a random moment, and restore it
    Snapshot,
    /// A real root against the guest's root, whom an ordinary user starts
    Root,
    /// As on a host that forbids namespaces
    NoNamespaces,
    /// The working directory is an overlay
    Overlay,
}

/// The areas whose cases are written for root. All others are for an ordinary user.
const ROOT_AREAS: [&str; 2] = ["owners", "users"];
/// The cases that work with files, and so run on an overlay too.
const ON_OVERLAY: [&str; 7] =
    ["exec", "files", "locks", "memory", "owners", "sockets/unix", "users/programs"];

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Case {
    /// The modes that run when the user names none.
    pub fn modes(&self) -> Vec<Mode> {
        if self.standard != Standard::Transcript {
            return vec![Mode::Default];
        }
        let modes = [
            (Mode::Default, !self.needs_root()),
            (Mode::Root, self.needs_root()),
            (Mode::NoPatch, true),
            (Mode::NoNamespaces, self.needs_root()),
            (Mode::ForkCopy, area(&self.id) == "fork"),
            (Mode::Overlay, ON_OVERLAY.iter().any(|filter| matches(filter, &self.id))),
        ];
        modes.into_iter().filter_map(|(mode, applies)| applies.then_some(mode)).collect()
    }

    pub fn needs_root(&self) -> bool {
        self.standard == Standard::Transcript && ROOT_AREAS.contains(&area(&self.id))
    }

    /// A case for an ordinary user asks for what it must not get, such as a change of the clock.
    pub fn may_run_in(&self, mode: Option<Mode>) -> bool {
        mode != Some(Mode::Root) || self.needs_root() || self.standard != Standard::Transcript
    }
}

pub fn area(id: &str) -> &str {
    id.split_once('/').map_or(id, |(area, _)| area)
}

/// The user's selection. An empty one selects everything.
pub struct Filters<'a>(&'a [String]);

impl<'a> Filters<'a> {
    pub fn new(filters: &'a [String]) -> Self {
        Self(filters)
    }

    /// Whether the case `id` is selected or, for `AREA/TOPIC`, whether one of its cases may be.
    pub fn selects(&self, id: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|filter| matches(filter, id))
    }

    /// A misspelt filter must not make a green run.
    pub fn require_matches(&self, cases: &[Case]) -> Result<()> {
        for filter in self.0 {
            let found = cases.iter().any(|case| matches(filter, &case.id));
            ensure!(found, "no case matches {filter:?}; --list prints their names");
        }
        ensure!(!cases.is_empty(), "there are no cases");
        Ok(())
    }
}

fn matches(filter: &str, id: &str) -> bool {
    filter.trim_end_matches('/').split('/').zip(id.split('/')).all(|(pattern, part)| match pattern
        .strip_suffix('*')
    {
        Some(prefix) => part.starts_with(prefix),
        None => part == pattern || part.split_once('@').is_some_and(|(topic, _)| topic == pattern),
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn filters_match_whole_parts() {
        let id = "loader/auxv@static/page_size";
        for filter in ["loader", "loader/", "loader/auxv", "loader/auxv@static", "*/*/page*", id] {
            assert!(matches(filter, id), "{filter}");
        }
        for filter in ["load", "auxv", "loader/auxv@no-pie", "loader/auxv/page"] {
            assert!(!matches(filter, id), "{filter}");
        }
    }
}
