//! Runs `sedge-image`, which does all that changes the cache or writes an image.
//!
//! Its arguments are the release and a [`Request`] in JSON. It answers on stdout with an [`Answer`]
//! in JSON, and shows its progress on stderr.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Signal, set_parent_process_death_signal};
use sedge_manifest::path::quote;
use serde::{Deserialize, Serialize};

use super::digest::Digest;
use crate::error::{Error, Result, cannot, failed_to};

const PROGRAM: &str = "sedge-image";

/// The two executables must be of one release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What `sedge-image` is to do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Bring an image into the cache. The answer is its id.
    Pull {
        /// As the user spelled it.
        reference: String,
        /// Fail unless it leads to this image.
        id: Option<Digest>,
        /// Show no progress.
        is_quiet: bool,
    },
    /// Take images out of the cache. The answer has a line for each thing that went.
    Remove {
        /// References, or the starts of ids.
        images: Vec<String>,
        /// Also those that no reference leads to any longer, unless they are in use.
        unnamed: bool,
    },
    /// Write a store's root as an image. The answer is its id.
    Commit {
        /// The store's directory.
        store: OsString,
        /// `oci:DIR[:TAG]`.
        output: String,
    },
}

/// What to print, or why it failed.
pub type Answer = Result<String, String>;

impl Request {
    /// Runs the `sedge-image` beside this program, and waits for it.
    pub fn run(&self) -> Result<String> {
        let own = std::env::current_exe().map_err(failed_to("find this program"))?;
        let program = own.with_file_name(PROGRAM);
        let request = serde_json::to_string(self).map_err(failed_to("write a request"))?;
        let mut command = Command::new(&program);
        command.args([RELEASE, &request]).stdin(Stdio::inherit()).stderr(Stdio::inherit());
        // SAFETY: the closure makes one syscall.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let output = command.output().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::Image(format!(
                "images need {}, which is built with sedge and must be installed beside it",
                quote(&program)
            )),
            _ => cannot("run", &program, error),
        })?;
        let answer: Answer = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| Err(format!("{PROGRAM} ended early ({})", output.status)));
        answer.map_err(Error::Image)
    }
}
