//! Making, removing and moving an overlay's entries. Each is first copied up, and then the host
//! does the work in the upper tree.

use sedge_pal::fd::Stat;
use sedge_pal::time::clock::Timespec;

use super::copy_up::OMIT;
use super::layers::{below, is_dots, optional};
use super::lower::open_beneath;
use super::mount::{Mount, Node, Side};
use super::records::{Inode, has_other_names};
use crate::base::path::split_first;
use crate::base::prelude::*;
use crate::fs::host::HostFs;
use crate::vfs::entries_of;
use crate::vfs::{Dentry, Entry, File, FileSystem, New};

const NOW: Timespec = Timespec { seconds: 0, nanoseconds: libc::UTIME_NOW };

/// A name that the upper tree has the say about.
struct Upper<'a> {
    directory: Dentry,
    /// With any trailing slashes.
    name: &'a [u8],
    /// What has that name, if it is a stub. The fd keeps the host from reusing its number.
    stub: Option<(Inode, Arc<File>, Stat)>,
    is_directory: bool,
}

impl Upper<'_> {
    fn entry(&self) -> Entry<'_> {
        Entry { directory: &self.directory, name: self.name }
    }
}

fn bare(entry: Entry<'_>) -> &[u8] {
    split_first(entry.name).0
}

impl Mount<'_> {
    pub fn create(&self, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        let directory =
            self.prepare_new(&self.existing_node(entry.directory)?, bare(entry))?.into();
        let entry = Entry { directory: &directory, ..entry };
        let New::HardLink(old) = new else { return HostFs.create(self.task, entry, new) };
        // The host would count the stub's link in the work directory.
        let is_gone = old.stat(self.task)?.links == 0;
        match self.copy_up(&self.existing_node(old)?)? {
            (_, Some(_)) if is_gone => Err(ENOENT),
            (old, _) => HostFs.create(self.task, entry, New::HardLink(&old.into())),
        }
    }

    /// Has the upper tree take over a name, whether or not there is such an entry.
    fn take_over<'a>(&self, directory: &Node, entry: Entry<'a>) -> Result<Upper<'a>> {
        let (side, upper) = (self.side(directory, bare(entry))?, self.writable(directory)?);
        match side {
            Side::Free(path) => self.take_free_name(&path)?,
            Side::Lower(path, _) => {
                self.place(&path)?;
                self.records.name(&path)?.ok_or(ENOENT)?.hide();
            }
            Side::Upper => {}
        }
        let found = optional(open_beneath(&upper.host, bare(entry), libc::O_PATH))?;
        let (mut stub, mut is_a_directory) = (None, false);
        if let Some(host) = found {
            let stat = host.stat()?;
            is_a_directory = stat.is_directory();
            stub = self.origin_of(&stat)?.map(|inode| (inode, self.upper(host), stat));
        }
        Ok(Upper { directory: upper.into(), name: entry.name, stub, is_directory: is_a_directory })
    }

    /// A file that keeps other names shows the time of the change there, and an open directory too.
    fn before_removal(&self, victim: &Upper<'_>) -> Result<()> {
        let Some((inode, stub, stat)) = &victim.stub else { return Ok(()) };
        let lower = optional(self.layers.lower.stat(&inode.path()))?;
        let lives_on = stat.is_directory() || lower.as_ref().is_some_and(has_other_names);
        if lives_on { self.take_status(*inode, stub) } else { Ok(()) }
    }

    fn after_removal(&self, victim: &Upper<'_>) -> Result<()> {
        match &victim.stub {
            Some((inode, stub, _)) if victim.is_directory && stub.host.stat()?.links == 0 => {
                self.bury(*inode, &HostFs.stat(self.task, &stub.clone().into())?)
            }
            _ => Ok(()),
        }
    }

    fn is_empty(&self, path: &[u8]) -> Result<bool> {
        let list = |stub: HostFd| entries_of(&open_beneath(&stub, b"", libc::O_RDONLY)?);
        Ok(self.list_lower(path, list)?.iter().all(|entry| is_dots(&entry.name)))
    }

    /// Removes a lower file that has one name and no stub, without making one. Tells whether it was such.
    fn remove_below(&self, directory: &Node, path: &[u8]) -> Result<bool> {
        let (_lock, stat) = (self.lock()?, self.layers.lower.stat(path)?);
        if has_other_names(&stat) || stat.is_directory() || self.records.name(path)?.is_some() {
            return Ok(false);
        }
        let upper = self.writable(directory)?;
        self.take_name(path, self.add_record(path, &stat)?, &stat)?;
        upper.host.set_times(Some(&[OMIT, NOW])).map(|()| true)
    }

    pub fn remove(&self, entry: Entry<'_>, wants_directory: bool) -> Result<()> {
        let _lock = wants_directory.then(|| self.lock()).transpose()?;
        let directory = self.node(entry.directory)?.ok_or(ENOENT)?;
        match self.side(&directory, bare(entry))? {
            Side::Free(_) => return Err(ENOENT),
            Side::Lower(_, libc::S_IFDIR) if !wants_directory => return Err(EISDIR),
            Side::Lower(path, libc::S_IFDIR) if !self.is_empty(&path)? => return Err(ENOTEMPTY),
            Side::Lower(_, libc::S_IFDIR) | Side::Upper => {}
            Side::Lower(..) if wants_directory || entry.name.ends_with(b"/") => {
                return Err(ENOTDIR);
            }
            Side::Lower(path, _) if self.remove_below(&directory, &path)? => return Ok(()),
            Side::Lower(..) => {}
        }
        let victim = self.take_over(&directory, entry)?;
        if let Some((inode, ..)) =
            victim.stub.as_ref().filter(|_| victim.is_directory && wants_directory)
            && !self.lower_children(&inode.path())?.is_empty()
        {
            return Err(ENOTEMPTY);
        }
        self.before_removal(&victim)?;
        HostFs.remove(self.task, victim.entry(), wants_directory)?;
        self.after_removal(&victim)
    }

    pub fn rename(&self, from: Entry<'_>, to: Entry<'_>, flags: u32) -> Result<()> {
        let exchanges = flags & libc::RENAME_EXCHANGE != 0;
        let source = self.node(from.directory)?.ok_or(ENOENT)?;
        if let Side::Free(_) = self.side(&source, bare(from))? {
            return Err(ENOENT);
        }
        // A stub looks empty to the host, so no other may take the target's place meanwhile. And one
        // who looks for a stub must not miss it because a directory moves.
        let seen = self.take_over(&source, from)?;
        let lock = (seen.is_directory || exchanges).then(|| self.lock()).transpose()?;
        let from = if lock.is_some() { self.take_over(&source, from)? } else { seen };
        let to = self.take_over(&self.existing_node(to.directory)?, to)?;
        let moves = [Some((&from, &to)), exchanges.then_some((&to, &from))];
        for (inode, stub, _) in moves.iter().flatten().filter_map(|(moved, _)| moved.stub.as_ref())
        {
            self.take_status(*inode, stub)?;
        }
        if let Some((inode, stub, _)) = to.stub.as_ref().filter(|_| !exchanges) {
            // With one entry in it, the host gives the right error.
            to.is_directory
                .then(|| self.place_children(&inode.path(), &stub.host, 1))
                .transpose()?;
            self.before_removal(&to)?;
        }
        HostFs.rename(self.task, from.entry(), to.entry(), flags)?;
        self.after_removal(&to)?;
        for (moved, place) in moves.into_iter().flatten() {
            if let (Some((inode, ..)), Some(directory)) = (&moved.stub, place.directory.host_file())
                && let Ok(Some(directory)) = self.upper_path(&directory.host)
            {
                // It is only a hint.
                let _ =
                    self.records.set_place(&inode.path(), &below(&directory, bare(place.entry())));
            }
        }
        Ok(())
    }
}
