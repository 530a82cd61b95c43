//! Launches Sedge instances, finds them, and saves them. `docs/library.md` is the guide.
//!
//! ```no_run
//! use sedge_runtime::Command;
//! use sedge_runtime::manifest::{ExecRequest, Manifest};
//!
//! let manifest = Manifest::for_exec(&ExecRequest::new("echo")?)?;
//! let output = Command::new(manifest).arg("hello").output()?;
//! assert_eq!(output.stdout, b"hello\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! That runs one program to its end. A [`Sandbox`] stays, and runs one command after another.
//!
//! Any thread of any program may use what is here. Nothing prints, exits, or changes the process's
//! signals, directory or umask. The exception is [`launcher`], which is for the `sedge` executable.
//!
//! Each line of modules imports only from those below it:
//!
//! | Modules | Job |
//! |---|---|
//! | `sandbox` | An idle instance, and the commands that a program runs in it. |
//! | `command`, `child` | Start the `sedge` executable, and talk to it. |
//! | `launch` | The front, the supervisor, the reaper, the usher and the first process. |
//! | `wall`, `gateway`, `quota`, `snapshot`, `crash`, `container` | What those do besides running the guest. |
//! | `instance`, `guest_tree`, `devices`, `host_network` | An instance's directories, mounts, devices and network, seen from outside. |
//! | `control`, `report`, `ending`, `error`, `host`, `rights`, `text` | Shared types, and host calls. |

#![warn(missing_docs)]

pub mod changes;
mod child;
mod command;
mod container;
mod control;
mod crash;
pub mod devices;
mod ending;
mod error;
mod gateway;
mod guest_tree;
mod host;
mod host_network;
pub mod image;
mod instance;
mod launch;
mod quota;
mod report;
mod rights;
pub mod sandbox;
pub mod snapshot;
mod text;
mod wall;

pub use child::Child;
pub use command::Command;
pub use container::home_of;
pub use control::Entry;
pub use ending::{Ending, Reason, Refusal, Refused, Usage};
pub use error::{Error, Result};
pub use gateway::is_public;
pub use guest_tree::{GuestTree, Place};
pub use host_network::use_host_network;
pub use instance::{Instance, Process, Record, Visit};
pub use launch::{Container, KernelMount, LogFormat, Options, exit_code};
pub use report::Notice;
pub use sandbox::Sandbox;
pub use sedge_manifest as manifest;
pub use text::printable;
pub use wall::Without;

/// For the `sedge` executable, which becomes an instance's front itself and so saves a process.
///
/// The guest's processes execute the calling program again. So that must be linked as `tools/cli` is,
/// have the PAL's allocator and its feature `builtins`, and answer `--resume-checkpoint`. Other programs use [`Command`].
pub mod launcher {
    pub use crate::command::raise_open_files;
    pub use crate::launch::{
        Launcher, SERVE_ARGUMENT, Start, attend, attend_for_engine, note_caller, serve,
    };
    pub use crate::report::{Report, Reporter};
    pub use crate::rights::receive_with_fds;
    pub use crate::sandbox::guest::{PATH as SANDBOX_PROGRAM, main as sandbox_main};
    pub use crate::wall::{HostSupport, Layers, examine_host};
}
