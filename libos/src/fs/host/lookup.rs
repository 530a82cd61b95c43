//! Walking a host directory. The host resolves as many names at once as it safely can.

use libc::{O_NOFOLLOW, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS};
use sedge_pal::file::path::{self, OpenHow};

use super::beneath::open_beneath;
use crate::base::config::Config;
use crate::base::path::{goes_up, may_lead_out, split_last};
use crate::base::prelude::*;
use crate::vfs::{Component, File, Link, MAX_LINKS, PathLimits, Resolved, Step, TO_DIRECTORY, has};

/// Opens one name.
#[inline]
pub(super) fn open_name(
    config: &Config,
    directory: &File,
    name: Component<'_>,
    how: OpenHow,
) -> Result<Step> {
    let (text, how) = name.as_last.map_or((name.name, TO_DIRECTORY), |text| (text, how));
    let opened = open_beneath(config, directory, text, how, RESOLVE_NO_SYMLINKS);
    or_link(opened.map(Step::Opened), directory, name)
}

/// Reads the link that `ELOOP` stands for, if the walk is to follow it.
#[inline]
pub(super) fn or_link(step: Result<Step>, directory: &File, name: Component<'_>) -> Result<Step> {
    match step {
        Err(ELOOP) if name.follows => match path::read_link(&directory.host, name.name) {
            // It has just been replaced by something else: look again.
            Err(EINVAL | ENOENT) => Ok(Step::Link(Link::Path(name.name.to_vec()))),
            target => Ok(Step::Link(Link::Path(target?))),
        },
        step => step,
    }
}

/// Offers the host all of `path`, with `RESOLVE_BENEATH`.
#[inline]
pub(super) fn resolve_path(
    config: &Config,
    directory: &File,
    path: &[u8],
    limits: PathLimits,
) -> Result<Option<Resolved>> {
    // The host keeps its own count of links, which is right only if it follows all of them.
    let host_follows = limits.links == 0 && !limits.has_mounts;
    let links = if host_follows { RESOLVE_NO_MAGICLINKS } else { RESOLVE_NO_SYMLINKS };
    if !limits.is_declined
        && let Some(file) = try_open(config, directory, path, limits, links)?
    {
        return Ok(Some(Resolved::Opened(file)));
    }
    // Most often it is the last name that is a link.
    match last_link(config, directory, path, limits) {
        Some(target) => Ok(Some(Resolved::LastLink(target))),
        None => resolve_parent(config, directory, path, limits),
    }
}

pub(super) fn resolve_parent(
    config: &Config,
    directory: &File,
    path: &[u8],
    limits: PathLimits,
) -> Result<Option<Resolved>> {
    let limits = PathLimits { how: TO_DIRECTORY, ..limits };
    Ok(try_open(config, directory, split_last(path).0, limits, RESOLVE_NO_SYMLINKS)?
        .map(|parent| Resolved::Parent(parent.into())))
}

/// `None` means that the names lead out of the host's reach, or past a mode that may not bind the guest.
#[inline]
fn try_open(
    config: &Config,
    directory: &File,
    path: &[u8],
    limits: PathLimits,
    links: u64,
) -> Result<Option<File>> {
    if limits.has_mounts && goes_up(path) {
        return Ok(None);
    }
    match open_beneath(config, directory, path, limits.how, links) {
        Err(EXDEV | ELOOP | EAGAIN | EACCES) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Reads the link at the end of `path`, if it is the only one there and stays in its directory, as
/// the links to a library's versions do.
fn last_link(
    config: &Config,
    directory: &File,
    path: &[u8],
    limits: PathLimits,
) -> Option<Vec<u8>> {
    if !config.host_follows_no_link(directory.origin.spec(config))
        || has(limits.how, O_NOFOLLOW)
        || limits.links == MAX_LINKS
        || goes_up(path)
    {
        return None;
    }
    path::read_link(&directory.host, path).ok().filter(|target| !may_lead_out(target))
}
