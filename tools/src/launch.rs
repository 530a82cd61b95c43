//! Starts an instance from a checked manifest.

use sedge_manifest::Manifest;

use crate::output::{FAILURE, Failed};
use crate::run::LogFormat;

/// What the command line adds to a manifest.
#[expect(dead_code, reason = "this build has no library OS to give them to")]
pub struct Options {
    /// The first program's whole argv.
    pub argv: Vec<Vec<u8>>,
    /// Its whole environment, as `NAME=value` strings.
    pub env: Vec<Vec<u8>>,
    pub log_format: LogFormat,
    /// The selector of `--trace`.
    pub trace: Option<String>,
}

/// Runs the guest and gives the exit status.
pub fn run(_manifest: &Manifest, _options: Options) -> i32 {
    Failed::Other("this build has no library OS, and cannot run guests".into())
        .report("sedge", FAILURE)
}
