//! What the records say of a path, and the status of what an image has and the guest has not touched.

use sedge_pal::fd::Stat;
use smallvec::SmallVec;

use super::mount::{Mount, place_of};
use super::records::{Flags, id_of_inode, id_of_path};
use crate::base::accessor::{Accessor, EXECUTE};
use crate::base::path::{names, split_last, strip_directory};
use crate::base::prelude::*;
use crate::vfs::Dentry;

pub(super) type LowerPath = SmallVec<[u8; 256]>;

/// Where [`Mount::descend`] has come to.
#[derive(PartialEq)]
pub(super) enum Descent<'a> {
    /// The lower tree has the say, and may have nothing there.
    Untouched,
    /// A directory that may have a stub.
    Stubbed,
    /// The lower tree has no say about the first of these names.
    Before(&'a [u8]),
}

/// Whether `path` surely is names that a directory can hold, with one slash between them.
fn is_plain(path: &[u8]) -> bool {
    let goes_on =
        |last: u8, &byte: &u8| (last != b'/' || !matches!(byte, b'/' | b'.')).then_some(byte);
    path.len() <= libc::NAME_MAX as usize
        && path.iter().try_fold(b'/', goes_on).is_some_and(|last| last != b'/')
}

impl Mount<'_> {
    /// Adds the names of `path` to the lower directory `at`. It looks only at the records.
    pub fn descend<'a>(&self, at: &mut LowerPath, path: &'a [u8]) -> Result<Descent<'a>> {
        // Nothing below a directory has a record unless that has one.
        let mut has_stub = true;
        for name in names(path) {
            let rest = &path[name.as_ptr().addr() - path.as_ptr().addr()..];
            let len = at.len();
            if len > 0 {
                at.push(b'/');
            }
            if !has_stub && is_plain(rest) {
                at.extend_from_slice(rest);
                break;
            }
            at.extend_from_slice(name);
            let record = if has_stub { self.records.name(at)? } else { None };
            if record.is_some_and(|it| it.is_hidden())
                || name == b".."
                || name.len() > libc::NAME_MAX as usize
            {
                at.truncate(len);
                return Ok(Descent::Before(rest));
            }
            has_stub = record.is_some();
        }
        Ok(if has_stub { Descent::Stubbed } else { Descent::Untouched })
    }

    /// Whether the index alone lets `who` search each directory above `path` whose own has at least
    /// `first` bytes.
    #[cold]
    fn may_search(&self, who: Accessor, path: &[u8], first: usize) -> bool {
        let is_open = |end: usize| {
            let (directory, inode) = (&path[..end], self.records.inode(id_of_path(&path[..end])));
            inode.is_ok_and(|inode| inode.is_none_or(|it| !it.has(Flags::HAS_STATUS)))
                && match self.layers.lower.stat(directory) {
                    Ok(stat) => who.is_allowed(self.task, &stat, EXECUTE),
                    Err(error) => error == ENOENT,
                }
        };
        (first..path.len()).filter(|&end| end == 0 || path[end] == b'/').all(is_open)
    }

    /// See [`crate::vfs::FileSystem::known_status`].
    pub fn known_status(&self, directory: &Dentry, path: &[u8]) -> Option<Result<Stat>> {
        let place = place_of(directory).filter(|_| self.layers.lower.has_index())?;
        let mut at = LowerPath::new();
        let first = if place.origin == self.origin {
            at.extend_from_slice(&place.path);
            at.len()
        } else {
            let to_anchor = strip_directory(&place.path, &self.spec.path)?;
            if let Descent::Before(_) = self.descend(&mut at, to_anchor).ok()? {
                return None;
            }
            0
        };
        if split_last(path).1 == b"."
            || self.descend(&mut at, path) != Ok(Descent::Untouched)
            || Accessor::restricted(self.task).is_some_and(|who| !self.may_search(who, &at, first))
        {
            return None;
        }
        match self.layers.lower.stat(&at) {
            Ok(stat) if matches!(self.records.inode(id_of_inode(&at, &stat)), Ok(None)) => {
                Some(Ok(self.layers.as_shown(stat)))
            }
            Err(ENOENT) => Some(Err(ENOENT)),
            _ => None,
        }
    }
}
