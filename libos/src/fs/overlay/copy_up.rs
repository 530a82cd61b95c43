//! Giving a lower inode a stub in the upper tree, then its status, and then its content.
//!
//! The guest sees none of these steps. Each takes effect with one store, so it is done again if its
//! process was killed.

use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;
use sedge_pal::file::path;
use sedge_pal::time::clock::Timespec;

use super::layers::{Overlay, below, optional, split};
use super::lower::open_beneath;
use super::records::{Flags, Inode, id_of_path};
use super::state::Fingerprint;
use crate::base::owners::{Owners, record_file_capabilities};
use crate::base::prelude::*;

pub(super) const OMIT: Timespec = Timespec { seconds: 0, nanoseconds: libc::UTIME_OMIT };

/// The type and mode on the host, whose user must be able to do all that the guest's root can.
fn host_mode(mode: u32) -> u32 {
    match mode & libc::S_IFMT {
        libc::S_IFLNK => mode,
        libc::S_IFDIR => libc::S_IFDIR | mode & 0o777 | 0o700,
        libc::S_IFCHR | libc::S_IFBLK => libc::S_IFREG | 0o600,
        kind => kind | mode & 0o777 | 0o600,
    }
}

/// Removes a file or an empty directory.
pub(super) fn remove(name: Name<'_>) -> Result<()> {
    name.remove(false).or_else(|error| if error == EISDIR { name.remove(true) } else { Err(error) })
}

/// What is in the way of `make` was left by a process that was killed.
fn replace(name: Name<'_>, make: impl Fn(Name<'_>) -> Result<()>) -> Result<()> {
    match make(name) {
        Err(EEXIST) => remove(name).and_then(|()| make(name)),
        made => made,
    }
}

impl Overlay<'_> {
    /// Makes a stub in the work directory. The lock is held.
    fn make_stub(&self, inode: Inode, path: &[u8], stat: &Stat) -> Result<HostFd> {
        let (name, mode) = (inode.work_name(), host_mode(stat.mode));
        replace(Name { directory: &self.layers.work, name: name.as_bytes() }, |name| {
            match stat.file_type() {
                libc::S_IFDIR => name.make_directory(mode & 0o777),
                libc::S_IFLNK => name.make_symlink(&self.layers.lower.read_link(path)?),
                _ => name.make_node(mode, 0),
            }
        })?;
        let stub = self.open_work(inode, libc::O_PATH)?;
        let made = stub.stat()?;
        // The guest's umask is the host's.
        if made.mode != mode && stat.file_type() != libc::S_IFLNK {
            stub.set_mode(mode & 0o777)?;
        }
        self.give_owners(&Stat { mode, ..made }, stat)?;
        record_file_capabilities(self.records.0, made.identity(), None)?;
        self.records.set_stub(inode, &made).map(|()| stub)
    }

    fn give_owners(&self, stub: &Stat, lower: &Stat) -> Result<()> {
        match (lower.uid, lower.gid) == self.layers.ids && lower.mode == stub.mode {
            true => Owners::forget(self.records.0, stub.identity()),
            false => Owners::of(lower).record(self.records.0, stub.identity()),
        }
    }

    /// The stub of a file or of a removed directory, whether or not it has a name in the upper tree.
    fn file_stub(&self, inode: Inode) -> Result<HostFd> {
        let _lock = inode.stub().is_none().then(|| self.lock()).transpose()?;
        match inode.stub() {
            Some(_) => self.open_work(inode, libc::O_PATH),
            None => self.make_stub(inode, &inode.path(), &self.layers.lower.stat(&inode.path())?),
        }
    }

    /// Notes that a directory is gone. Those who have it open still see the status that it had last,
    /// and can change that, in a new stub that has no name in the upper tree.
    pub fn bury(&self, inode: Inode, last: &Stat) -> Result<()> {
        let _lock = self.lock()?;
        inode.set(Flags::REMOVED);
        self.records.forget_stub(inode)?;
        // The removal has succeeded, also on a full disk.
        if inode.has(Flags::HAS_STATUS)
            && let Ok(stub) = self.make_stub(inode, b"", last)
        {
            stub.set_times(Some(&[last.accessed, last.modified]))?;
        }
        Ok(())
    }

    /// Notes that the upper tree has taken over a lower name. The lock is held.
    pub fn take_name(&self, path: &[u8], inode: Inode, stat: &Stat) -> Result<()> {
        self.records.add_name(path, inode.id, Some(Fingerprint::of(stat)), !stat.is_directory())?;
        if stat.is_directory() { self.record(split(path).0)? } else { inode }.take_links(1);
        Ok(())
    }

    /// Leaves a name that the lower tree lacks to the upper one.
    pub fn take_free_name(&self, path: &[u8]) -> Result<()> {
        match self.records.add_name(path, id_of_path(path), None, true)?.is_concealed() {
            true => Err(EBUSY.because("Sedge keeps the overlay's changes under that name")),
            false => Ok(()),
        }
    }

    /// Puts stubs under a lower name and those above it, unless the upper tree has taken them over.
    pub fn place(&self, path: &[u8]) -> Result<()> {
        if self.records.name(path)?.is_some() {
            return Ok(());
        }
        let (_lock, mut missing, mut known) = (self.lock()?, Vec::new(), path);
        while !known.is_empty() && self.records.name(known)?.is_none() {
            missing.push(known);
            known = split(known).0;
        }
        missing.into_iter().rev().try_for_each(|path| {
            let parent = split(path).0;
            self.place_in(parent, &self.upper_directory(parent)?.ok_or(ENOENT)?, [path.to_vec()])
        })
    }

    /// Gives stubs to the first `most` of those in a lower directory that have none.
    pub fn place_children(&self, path: &[u8], directory: &HostFd, most: usize) -> Result<()> {
        let _lock = self.lock()?;
        let children = self.lower_children(path)?.into_iter();
        self.place_in(path, directory, children.take(most).map(|entry| below(path, &entry.name)))
    }

    /// `directory` is the stub of `parent`, which keeps its time. The lock is held.
    fn place_in(
        &self,
        parent: &[u8],
        directory: &HostFd,
        paths: impl IntoIterator<Item = Vec<u8>>,
    ) -> Result<()> {
        let shows_time = self.record(parent)?.has(Flags::HAS_STATUS);
        let before = shows_time.then(|| directory.stat()).transpose()?;
        let mut has_placed = false;
        for path in paths {
            let Some(stat) = optional(self.layers.lower.stat(&path))? else { continue };
            let (inode, name) = (self.add_record(&path, &stat)?, split(&path).1);
            if stat.is_directory() {
                self.make_stub(inode, &path, &stat)?;
                let made = inode.work_name();
                let made = Name { directory: &self.layers.work, name: made.as_bytes() };
                made.rename(Name { directory, name }, 0)?;
            } else {
                let stub = self.file_stub(inode)?;
                replace(Name { directory, name }, |name| name.make_link(&stub))?;
            }
            self.take_name(&path, inode, &stat)?;
            has_placed = true;
        }
        let before = before.filter(|_| has_placed);
        before.map_or(Ok(()), |stat| directory.set_times(Some(&[OMIT, stat.modified])))
    }

    /// An `O_PATH` fd on the stub of a lower path: under its name in the upper tree, if it has one.
    pub fn stub_of(&self, path: &[u8], is_directory: bool) -> Result<(Inode, HostFd)> {
        self.place(path)?;
        let inode = self.record(path)?;
        let stub = match is_directory && !inode.has(Flags::REMOVED) {
            true => self.upper_directory(path)?.ok_or(ENOENT)?,
            false => match self.locate_file(path, inode)? {
                Some((_, stub)) => stub,
                None => self.file_stub(inode)?,
            },
        };
        Ok((inode, stub))
    }

    /// [`Self::locate`] for what is no directory. It does not look for one that has been removed.
    pub fn locate_file(&self, path: &[u8], inode: Inode) -> Result<Option<(Vec<u8>, HostFd)>> {
        let name = inode.work_name();
        let stat = optional(path::stat_entry(&self.layers.work, name.as_bytes()))?;
        if stat.is_some_and(|stat| stat.links > 1) { self.locate(path, inode) } else { Ok(None) }
    }

    /// Gives the stub the lower inode's status, which it shows from then on.
    pub fn copy_status(
        &self,
        inode: Inode,
        stub: &HostFd,
        set_xattr: impl Fn(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (_lock, path) = (self.lock()?, inode.path());
        if !inode.has(Flags::HAS_STATUS)
            && let Some(lower) = optional(self.layers.lower.stat(&path))?
        {
            // The host lets its user read those of a file only if that can be read.
            for (name, value) in self.layers.lower.xattrs(&path).unwrap_or_default() {
                if let Err(error @ (ENOSPC | EDQUOT)) = set_xattr(&name, &value) {
                    return Err(error);
                }
            }
            let (mut stat, mode) = (stub.stat()?, host_mode(lower.mode));
            if stat.mode != mode && stat.file_type() != libc::S_IFLNK {
                stub.set_mode(mode & 0o777)?;
                stat.mode = mode;
            }
            self.give_owners(&stat, &lower)?;
            stub.set_times(Some(&[lower.accessed, lower.modified]))?;
        }
        inode.set(Flags::HAS_STATUS);
        Ok(())
    }

    /// Gives a regular file's stub the first `len` bytes of the lower one. Tells whether it had to.
    pub fn copy_content(&self, inode: Inode, len: i64) -> Result<bool> {
        let _lock = (!inode.has(Flags::HAS_CONTENT)).then(|| self.lock()).transpose()?;
        if inode.has(Flags::HAS_CONTENT) {
            return Ok(false);
        }
        let stub = self.file_stub(inode)?;
        let (before, name) = (stub.stat()?, inode.work_name());
        // The guest may have changed the mode, and the host's user is held to it.
        let is_closed = before.mode & libc::S_IWUSR == 0;
        is_closed.then(|| stub.set_mode(before.mode & 0o777 | libc::S_IWUSR)).transpose()?;
        let to = open_beneath(&self.layers.work, name.as_bytes(), libc::O_WRONLY | libc::O_TRUNC);
        is_closed.then(|| stub.set_mode(before.mode & 0o777)).transpose()?;
        let to = to?;
        let copied = match len {
            0 => Ok(()),
            _ => self
                .open_content(&inode.path(), libc::O_RDONLY)
                .and_then(|from| copy(&from, &to, len)),
        };
        if copied.is_err() {
            to.set_len(0)?;
        }
        to.set_times(Some(&[before.accessed, before.modified])).and(copied)?;
        inode.set(Flags::HAS_CONTENT);
        Ok(true)
    }

    /// Opens the lower file that holds a stub's content.
    pub fn open_content(&self, path: &[u8], flags: i32) -> Result<HostFd> {
        let lost = || EIO.because("its content was in a file that the host has removed");
        optional(self.layers.lower.open_file(path, flags))?.ok_or_else(lost)
    }
}

/// Holes stay holes.
fn copy(from: &HostFd, to: &HostFd, most: i64) -> Result<()> {
    let (len, mut end) = (from.stat()?.size.min(most), 0);
    while end < len {
        let start = match from.seek(end, libc::SEEK_DATA as u32) {
            Err(ENXIO) => break,
            start => start? as i64,
        };
        end = (from.seek(start, libc::SEEK_HOLE as u32)? as i64).min(len).max(start + 1);
        to.copy_own(from, start..end.min(len))?;
    }
    to.set_len(len)
}
