//! The guest's names for the host's paths.

use super::copy;
use crate::base::config::{Config, MountSpec};
use crate::base::path::join;
use crate::base::prelude::*;

/// The canonical host path that a file has, or had last, and whether it has been deleted.
pub(crate) fn last_host_path(file: &HostFd) -> Result<(Vec<u8>, bool)> {
    let name = file.host_name()?;
    match name.strip_suffix(b" (deleted)") {
        Some(last) if file.stat()?.links == 0 => Ok((last.to_vec(), true)),
        _ => Ok((name, false)),
    }
}

/// The guest's path for a canonical host path: in `likely` if it lies there, or else in the mount
/// with the longest source that holds it.
pub(crate) fn guest_path(
    config: &Config,
    host: &[u8],
    likely: Option<&MountSpec>,
) -> Option<Vec<u8>> {
    if let Some(path) = copy::original(host) {
        return Some(path.to_vec());
    }
    let inside = |mount: &MountSpec| {
        let rest = mount.path_within(host)?;
        Some((rest.len(), join(&mount.path, rest)))
    };
    let best = || config.mounts.iter().rev().filter_map(inside).min_by_key(|(left, _)| *left);
    likely.and_then(inside).or_else(best).map(|(_, path)| path)
}
