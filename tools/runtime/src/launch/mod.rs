//! Starts an instance from a checked manifest. Five processes take part:
//!
//! - the **front** is the one that the user started. It passes signals on and gives the exit status;
//! - its child, the **supervisor**, copies the log, answers the control socket, has the threads of the
//!   gateway and the monitor, and removes the instance when all have ended;
//! - the supervisor's child, the **reaper**, makes the namespaces and adopts orphans;
//! - the reaper's child becomes the guest's **first process**;
//! - the **usher** splits off that one behind the wall, and starts the programs that enter later.
//!
//! If any but the first process is killed, the others end every guest process.

mod attend;
mod bookkeeper;
mod caller;
mod config;
mod detach;
mod engine;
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
mod usher;

pub use attend::{attend, attend_for_engine};
pub use caller::note_caller;
pub use engine::{Container, KernelMount};
pub use launcher::Launcher;
pub use options::{LogFormat, Options, Start};
pub use serve::{Message, Request, SERVE_ARGUMENT, serve};
pub use status::exit_code;
