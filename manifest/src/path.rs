//! Paths as text: nothing here asks the host.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// Removes `.`, `..`, and doubled and final slashes. A relative path stays relative; the empty
/// one becomes `.`.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match (component, cleaned.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(cleaned.pop()),
            _ => cleaned.push(component),
        }
    }
    if cleaned.as_os_str().is_empty() { ".".into() } else { cleaned }
}

/// The part of the clean path `path` that lies beneath the clean path `base`. A relative path is
/// never beneath an absolute one, nor the reverse.
pub fn beneath<'a>(path: &'a Path, base: &Path) -> Option<&'a Path> {
    let rest = if base == Path::new(".") { path } else { path.strip_prefix(base).ok()? };
    (rest.is_relative() && !rest.starts_with("..")).then_some(rest)
}

/// `name` followed by `ending`.
pub fn with_ending(name: &Path, ending: &str) -> PathBuf {
    OsString::from_iter([name.as_os_str(), ending.as_ref()]).into()
}

/// Which of these mount points, in the order of mounting, holds the clean and absolute `path`.
/// A later mount covers whatever is at or under its path.
pub fn mount_holding<'a>(
    mut points: impl DoubleEndedIterator<Item = &'a Path> + ExactSizeIterator,
    path: &Path,
) -> Option<usize> {
    points.rposition(|point| path.starts_with(point))
}

/// Answers as [`mount_holding`] does, in a time that does not grow with the number of mounts.
pub struct MountPoints<'a>(HashMap<&'a Path, usize>);

impl<'a> MountPoints<'a> {
    /// `points` are in the order of mounting.
    pub fn new(points: impl Iterator<Item = &'a Path>) -> Self {
        Self(points.zip(0..).collect())
    }

    /// Which of them holds the clean and absolute `path`.
    pub fn holding(&self, path: &Path) -> Option<usize> {
        path.ancestors().filter_map(|point| self.0.get(point).copied()).max()
    }
}

/// `text` as a TOML string, quotes included.
pub fn quote(text: impl AsRef<Path>) -> String {
    let mut quoted = String::from('"');
    for c in text.as_ref().to_string_lossy().chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            c if c.is_control() => quoted.push_str(&format!("\\u{:04X}", c as u32)),
            c => quoted.push(c),
        }
    }
    quoted.push('"');
    quoted
}
