//! Reads and checks manifests: bytes, then text, then a typed [`Manifest`].
//!
//! ```
//! use sedge_manifest::{Manifest, Source};
//!
//! let source = Source::new("app.manifest", "libos.entrypoint = '/bin/true'\nloader.uid = 7");
//! let parsed = Manifest::parse(&source);
//! assert!(parsed.diagnostics.is_empty());
//! assert_eq!(parsed.into_result().unwrap().uid, 7);
//! ```

#![forbid(unsafe_code)]

mod diagnostic;
mod exec;
mod exits;
mod expand;
mod model;
mod origins;
mod overlays;
mod parse;
pub mod path;
mod runtime;
mod source;
mod startup;
mod template;
mod units;
mod values;
mod variable;

pub use diagnostic::{Diagnostic, Located, Location, Severity};
pub use exec::{Bind, ExecError, ExecRequest, ExecRoot};
pub use exits::{BadValue, Exit, Host, Published, is_host_name};
pub use expand::{expand, hash_file};
pub use model::*;
pub use origins::ENDINGS;
pub use parse::Parsed;
pub use runtime::{missing_path_fix, runtime_expression};
pub use source::{MAX_SOURCE_BYTES, Source};
pub use startup::host_environment;
pub use template::Define;
pub use units::size as parse_size;
pub use values::{cpus, instance_name, length_of_time, nonzero_size};
pub use variable::Variable;
