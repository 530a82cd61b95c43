//! Sedge as an OCI runtime. `docs/oci.md` is the guide. Only the executable `sedge-oci` holds this.
//!
//! A container is one instance. Its *init*, the process that an engine knows, lies in the container's
//! namespaces and cgroup. It mounts the container's tree, waits for `start`, and then launches the
//! instance by the runtime library and stands in for its first process.
//!
//! Each line of modules imports only from those below it:
//!
//! | Modules | Job |
//! |---|---|
//! | `cli` | runc's command line. |
//! | `create`, `lifecycle`, `exec`, `features` | The commands. |
//! | `init`, `visit`, `foreground` | The processes that stand in for a guest's. |
//! | `instance`, `store` | A container's manifest, and what is known of it between commands. |
//! | `rootfs`, `cgroup`, `namespaces`, `identity`, `process`, `seccomp`, `hooks`, `terminal` | One part of a configuration each. |
//! | `spec`, `channel`, `host`, `log`, `signals` | The configuration as written, and plumbing. |

mod cgroup;
mod channel;
mod cli;
mod create;
mod exec;
mod features;
mod foreground;
mod hooks;
mod host;
mod identity;
mod init;
mod instance;
mod lifecycle;
mod log;
mod namespaces;
mod process;
mod rootfs;
mod seccomp;
mod signals;
mod spec;
mod store;
mod terminal;
mod visit;

pub use cli::main;
