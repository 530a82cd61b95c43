//! Finds and reads the manifest that a command line names.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use sedge_manifest::{Diagnostic, Source};

/// Reads a file, or stdin for `-`.
pub fn read(path: &Path) -> Result<Source, Diagnostic> {
    if path == Path::new("-") {
        Source::read("<stdin>", std::io::stdin())
    } else {
        Source::open(path)
    }
}

/// Reads `NAME.manifest`, `NAME.manifest.template` or `NAME`, whichever is there first. `NAME`
/// comes last because it is often the program itself.
pub fn find(name: &Path, template_first: bool) -> Result<Source, Diagnostic> {
    let mut endings = [".manifest", ".manifest.template"];
    if template_first {
        endings.reverse();
    }
    let found = endings.iter().map(|ending| with_ending(name, ending)).find(|path| path.is_file());
    read(found.as_deref().unwrap_or(name))
}

/// `name` followed by `ending`.
pub fn with_ending(name: &Path, ending: &str) -> PathBuf {
    OsString::from_iter([name.as_os_str(), ending.as_ref()]).into()
}

/// This process's environment, as `NAME=value` strings.
pub fn host_environment() -> Vec<Vec<u8>> {
    let entry = |(name, value)| OsString::from_iter([name, "=".into(), value]).into_vec();
    std::env::vars_os().map(entry).collect()
}
