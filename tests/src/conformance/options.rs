//! The command line of `sedge-conformance`.

use std::path::PathBuf;

use clap::Parser;

use super::case::Mode;

/// Runs conformance cases natively and under Sedge, and requires that the two agree.
///
/// The binary under test is $SEDGE, or else the workspace's, which is built first.
#[derive(Debug, Parser)]
#[command(name = "sedge-conformance")]
pub struct Options {
    /// AREA, AREA/TOPIC or AREA/TOPIC/CASE; a part may end in `*`
    pub(super) filters: Vec<String>,
    /// Run under Sedge in this mode only
    #[arg(long, conflicts_with = "native")]
    pub(super) mode: Option<Mode>,
    /// What chooses the moments of the mode `snapshot`
    #[arg(long, default_value_t = 1)]
    pub(super) seed: u64,
    /// Run natively only
    #[arg(long)]
    pub(super) native: bool,
    /// Print the names of the cases, and run nothing
    #[arg(long)]
    pub(super) list: bool,
    /// Print Sedge's trace of each run
    #[arg(long)]
    pub(super) trace: bool,
    /// Set one case up, and print the shell command that runs it
    #[arg(long)]
    pub(super) command: bool,
    /// Print every case, and its native transcript
    #[arg(long, short)]
    pub(super) verbose: bool,
    /// When started as root, do not change to user and group 65534
    #[arg(long)]
    pub(super) stay_root: bool,
    /// Run Sedge as on a host that forbids namespaces
    #[arg(long)]
    pub(super) no_namespaces: bool,
    /// Run Sedge with these layers of the wall left out, as its --insecure-without names them
    #[arg(long, value_name = "LAYERS")]
    pub(super) without: Option<String>,
    /// Run Sedge with sedge.confinement = "off"
    #[arg(long)]
    pub(super) unconfined: bool,
    /// How many cases run at once
    #[arg(long, short, default_value_t = std::thread::available_parallelism().map_or(1, usize::from))]
    pub(super) jobs: usize,
    /// Kill a run after this time
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    pub(super) timeout: u32,
    /// Run each case this many times
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) repeat: u32,
    /// Read the known differences from this file
    #[arg(long, value_name = "FILE")]
    pub(super) known: Option<PathBuf>,
    /// Take the harness and the cases from this directory
    #[arg(long, value_name = "DIR", conflicts_with = "dir")]
    pub(super) suite: Option<PathBuf>,
    /// Judge the executables in DIR by exit status and stdout, in place of the suite
    #[arg(long)]
    pub(super) dir: Option<PathBuf>,
    /// With --dir: run the lines `NAME PROGRAM [ARG...]` of this file
    #[arg(long, value_name = "FILE", requires = "dir")]
    pub(super) commands: Option<PathBuf>,
    /// With --dir: ignore stdout, and judge only the programs that exit with 0 natively
    #[arg(long, requires = "dir")]
    pub(super) status_only: bool,
}

impl Options {
    /// Whether the run in `mode` is traced for the record. The default mode stays as users run it.
    pub(super) fn records(&self, mode: Mode) -> bool {
        let is_own_suite = self.suite.is_none() && self.dir.is_none();
        is_own_suite && mode == Mode::NoPatch && !(self.trace || self.command || self.native)
    }

    /// Whether the record will have seen every case.
    pub(super) fn records_all(&self) -> bool {
        self.filters.is_empty() && self.records(self.mode.unwrap_or(Mode::NoPatch))
    }
}
