//! Starts an instance from a checked manifest. Four processes take part:
//!
//! - the **front** is the one that the user started. It passes signals on and gives the exit status;
//! - its child, the **supervisor**, copies the log and removes the instance when all have ended;
//! - the supervisor's child, the **reaper**, makes the namespaces and adopts orphans;
//! - the reaper's child becomes the guest's **first process**.
//!
//! If any of the first three is killed, the others end every guest process.

mod caller;
mod config;
mod file_policy;
mod first_process;
mod front;
mod launcher;
mod limits;
mod options;
mod overlays;
mod reaper;
mod resolver;
mod serve;
mod status;
mod supervisor;
mod terminal;
mod trace_reader;

pub use caller::note_caller;
pub use launcher::Launcher;
pub use options::{LogFormat, Options, Start};
pub use serve::{Message, Request, SERVE_ARGUMENT, serve};
pub use status::exit_code;
