//! The first program's arguments and environment.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::path::quote;
use crate::{Argv, Diagnostic, Location, Manifest, OuterEnv, Severity};

/// The largest argument or environment file. Linux takes no more than this for both together.
const MAX_STRINGS_BYTES: u64 = 6 << 20;

impl Manifest {
    /// The whole argv, given the launcher's arguments for the guest. It is never empty.
    ///
    /// A manifest that fixes the arguments drops the launcher's: see [`Self::dropped_arguments`].
    pub fn argv(&self, arguments: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Diagnostic> {
        let entrypoint = self.entrypoint.value.as_os_str().as_bytes().to_vec();
        let location = &self.argv.location;
        let mut argv = match &self.argv.value {
            Argv::Entrypoint if !arguments.is_empty() => {
                return Err(Diagnostic::error(
                    location,
                    "loader.insecure__use_cmdline_argv",
                    "the command line has arguments for the program, but the manifest takes none",
                    "add the line loader.insecure__use_cmdline_argv = true",
                ));
            }
            Argv::Entrypoint | Argv::CommandLine => [&[entrypoint], arguments].concat(),
            Argv::Fixed(argv) => argv.clone(),
            Argv::File(path) => read_strings(path, location, "loader.argv_src_file")?,
        };
        if argv.is_empty() {
            // As execve does for an empty argv.
            argv.push(Vec::new());
        }
        if let Some(argv0) = &self.argv0 {
            argv[0].clone_from(argv0);
        }
        Ok(argv)
    }

    /// The warning to show if [`Self::argv`] ignores these launcher arguments.
    pub fn dropped_arguments(&self, arguments: &[Vec<u8>]) -> Option<Diagnostic> {
        let key = match self.argv.value {
            _ if arguments.is_empty() => return None,
            Argv::Entrypoint | Argv::CommandLine => return None,
            Argv::Fixed(_) => "loader.argv",
            Argv::File(_) => "loader.argv_src_file",
        };
        let message = "the manifest fixes the arguments, so those on the command line are ignored";
        let fix = "to use them, replace this key with loader.insecure__use_cmdline_argv = true";
        let diagnostic = Diagnostic::error(&self.argv.location, key, message, fix);
        Some(diagnostic.with_severity(Severity::Warning))
    }

    /// The whole environment as `NAME=value` strings, given the host's in the same form.
    pub fn environment(&self, host: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Diagnostic> {
        let env = &self.env;
        let mut kept = match &env.outer {
            OuterEnv::Host => host.to_vec(),
            OuterEnv::File(file) => {
                read_strings(&file.value, &file.location, "loader.env_src_file")?
            }
            OuterEnv::Filtered => {
                let wanted: HashSet<_> = env.passthrough.iter().map(String::as_bytes).collect();
                host.iter().filter(|entry| wanted.contains(name_of(entry))).cloned().collect()
            }
        };
        let overridden: HashSet<_> = env.values.iter().map(|(name, _)| name.as_bytes()).collect();
        kept.retain(|entry| !overridden.contains(name_of(entry)));
        kept.extend(env.values.iter().map(|(name, value)| format!("{name}={value}").into_bytes()));
        Ok(kept)
    }
}

/// This process's environment, as `NAME=value` strings.
pub fn host_environment() -> Vec<Vec<u8>> {
    let entry = |(name, value)| OsString::from_iter([name, "=".into(), value]).into_vec();
    std::env::vars_os().map(entry).collect()
}

fn name_of(entry: &[u8]) -> &[u8] {
    entry.split(|&byte| byte == b'=').next().unwrap_or(entry)
}

fn read_strings(path: &Path, location: &Location, key: &str) -> Result<Vec<Vec<u8>>, Diagnostic> {
    let refuse = |problem: &str| {
        let fix = "write the file with gramine-argv-serializer, or with printf '%s\\0' STRING...";
        Diagnostic::error(location, key, format!("{} {problem}", quote(path)), fix)
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_STRINGS_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_STRINGS_BYTES {
        return Err(refuse(&format!("is over the limit of {} MiB", MAX_STRINGS_BYTES >> 20)));
    }
    match bytes.split_last() {
        None => Ok(Vec::new()),
        Some((0, strings)) => Ok(strings.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()),
        Some(_) => Err(refuse("does not end with a NUL byte")),
    }
}
