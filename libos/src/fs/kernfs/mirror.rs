//! Read-only views of chosen parts of a host tree.

use alloc::collections::BTreeSet;

use sedge_pal::fd::Stat;
use sedge_pal::system::procfs::{Names, Source};

use super::item::Item;
use crate::base::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Mirror {
    /// The files and whole directories that the host supplies.
    pub shown: Names,
    /// Further paths to list. One that is looked up here is an empty directory.
    pub added: Names,
    pub source: fn(&str) -> Source<'_>,
}

impl Mirror {
    pub fn find<'a>(self, path: String) -> Result<Item<'a>> {
        let stat = match (self.source)(&path).stat() {
            Err(ENOENT) if !self.shown.contains(&path) => return self.passage(&path),
            stat => stat?,
        };
        // A link to something that is not shown is not shown either.
        item(self.source, path, &stat, |path, target| {
            (self.source)(&resolve(path, target).ok_or(ENOENT)?).stat().map(drop)
        })
    }

    /// A directory on the way to what is shown.
    fn passage<'a>(self, path: &str) -> Result<Item<'a>> {
        let next_name = |known: &'static str| {
            let rest = if path.is_empty() {
                known
            } else {
                known.strip_prefix(path)?.strip_prefix('/')?
            };
            rest.split('/').next()
        };
        let names: BTreeSet<_> =
            self.shown.iter().chain(self.added.iter()).filter_map(next_name).collect();
        if names.is_empty() && !self.added.contains(path) {
            return Err(ENOENT);
        }
        Ok(Item::directory(|| Ok(names.into_iter().map(String::from).collect())))
    }
}

/// The host's own directory, link or file, which has this status. `check_link` is given a link's
/// path and target.
pub(super) fn item<'a>(
    source: fn(&str) -> Source<'_>,
    path: String,
    stat: &Stat,
    check_link: impl FnOnce(&str, &[u8]) -> Result<()>,
) -> Result<Item<'a>> {
    let item = match stat.file_type() {
        libc::S_IFDIR => Item::directory(move || source(&path).list()),
        libc::S_IFLNK => {
            let target = source(&path).read_link()?;
            check_link(&path, &target).map(|()| Item::link_to(target))?
        }
        _ if stat.mode & libc::S_IROTH == 0 => return Err(ENOENT),
        _ => Item::text(move || source(&path).read()),
    };
    Ok(Item { size: stat.size, subdirectories: stat.links.saturating_sub(2), ..item })
}

/// Where the relative link at `path` leads.
fn resolve(path: &str, target: &[u8]) -> Option<String> {
    let mut names: Vec<_> = path.split('/').collect();
    names.pop();
    for name in str::from_utf8(target).ok()?.split('/') {
        match name {
            ".." => drop(names.pop()?),
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}
