//! The status of what an image has and the guest has not touched, from its index and the records alone.

use sedge_pal::fd::Stat;
use smallvec::SmallVec;

use super::mount::{Mount, place_of};
use super::records::{Flags, id_of_inode, id_of_path};
use crate::base::accessor::{Accessor, EXECUTE};
use crate::base::path::{names, split_last, strip_directory};
use crate::base::prelude::*;
use crate::vfs::Dentry;

impl Mount<'_> {
    /// See [`crate::vfs::FileSystem::known_status`].
    pub fn known_status(&self, directory: &Dentry, path: &[u8]) -> Option<Result<Stat>> {
        let (index, place) = (self.layers.lower.index().ok()??, place_of(directory)?);
        let (start, to_anchor) = match place.origin == self.origin {
            true => (&place.path[..], &b""[..]),
            false => (&b""[..], strip_directory(&place.path, &self.spec.path)?),
        };
        if split_last(path).1 == b"." {
            return None;
        }
        let who = Accessor::restricted(self.task);
        let (mut at, mut entry) =
            (SmallVec::<[u8; 256]>::from_slice(start), index.find(start).ok()?);
        // Nothing below a directory has a record unless that has one.
        let mut has_stub = true;
        for name in names(to_anchor).chain(names(path)) {
            if let Some(who) = who {
                let inode =
                    has_stub.then(|| self.records.inode(id_of_path(&at))).transpose().ok()?;
                let is_changed = inode.flatten().is_some_and(|it| it.has(Flags::HAS_STATUS));
                (!is_changed && who.is_allowed(self.task, &entry.stat(), EXECUTE)).then_some(())?;
            }
            if name == b".." || name.len() > libc::NAME_MAX as usize {
                return None;
            } else if !at.is_empty() {
                at.push(b'/');
            }
            at.extend_from_slice(name);
            if has_stub {
                let record = self.records.name(&at).ok()?;
                has_stub = record.is_some();
                record.is_none_or(|it| !it.is_hidden()).then_some(())?;
            }
            entry = match index.child(&entry, name) {
                Err(ENOENT) if !has_stub => return Some(Err(ENOENT)),
                entry => entry.ok()?,
            };
        }
        let stat = entry.stat();
        let is_untouched = !has_stub && self.records.inode(id_of_inode(&at, &stat)).ok()?.is_none();
        let (device, inode) = (self.layers.device(), self.layers.lower_number(stat.identity()));
        is_untouched.then_some(Ok(Stat { device, inode, ..stat }))
    }
}
