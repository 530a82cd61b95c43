//! The host's paths that a class's patterns stand for.

use std::path::Path;

use sedge_libos::devices::matches;

/// Sorted. `pattern` is absolute.
pub(super) fn expand(pattern: &str) -> Vec<String> {
    let (directory, _) = pattern.rsplit_once('/').unwrap_or_default();
    if !pattern.ends_with(['*', '#']) {
        return Vec::from_iter(Path::new(pattern).exists().then(|| pattern.into()));
    }
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let paths = entries.filter_map(|entry| entry.path().into_os_string().into_string().ok());
    let mut paths: Vec<_> = paths.filter(|path| matches(pattern, path)).collect();
    paths.sort();
    paths
}
