//! Looking up and opening what lies in an overlay.

use libc::{O_ACCMODE, O_CREAT, O_DIRECTORY, O_EXCL, O_PATH, O_TMPFILE, O_TRUNC, S_IFDIR, S_IFLNK};
use sedge_pal::file::path::OpenHow;

use super::known::{Descent, LowerPath};
use super::layers::optional;
use super::lower::open_beneath;
use super::mount::{Mount, Node, Side, place_of};
use super::records::{Flags, Inode, id_of_inode};
use crate::base::path::goes_up;
use crate::base::prelude::*;
use crate::fs::host::HostFs;
use crate::vfs::{
    Component, Dentry, File, FileSystem, Intent, Link, Step, VirtualPath, has, read_only,
};

fn writes(how: OpenHow) -> bool {
    how.flags & (O_ACCMODE | O_TRUNC) as u64 != 0
}

/// Whether one who opens a regular file in this way gets the lower one.
fn stays_below(inode: Option<Inode>, how: OpenHow) -> bool {
    let is_below = |inode: Inode| !inode.has(Flags::HAS_CONTENT) || inode.has(Flags::LOCKED_BELOW);
    !writes(how) && inode.is_none_or(is_below)
}

impl Mount<'_> {
    pub fn lookup(
        &self,
        directory: &Dentry,
        name: Component<'_>,
        intent: Intent<'_>,
    ) -> Result<Step> {
        let creates = name.as_last.is_some() && intent.has(O_CREAT);
        let node = match self.node(directory)? {
            Some(node) => node,
            None if creates && !self.spec.read_only => self.existing_node(directory)?,
            None => return Err(ENOENT),
        };
        let upper = match (&node, name.name) {
            (Node::Lower(_, S_IFDIR), b".") => return Ok(Step::Reached(directory.clone())),
            _ if creates && name.as_last != Some(name.name) => return Err(EISDIR),
            _ => match self.side(&node, name.name)? {
                Side::Lower(path, mode) => return self.reach(path, mode, name, intent.how),
                Side::Free(_) if !creates => return Err(ENOENT),
                Side::Free(_) if self.spec.read_only => return Err(read_only()),
                Side::Upper if !creates || self.spec.read_only => self.upper_of(&node)?,
                _ => self.prepare_new(&node, name.name)?,
            },
        };
        let how = if name.as_last.is_some() { intent.how } else { OpenHow::new(O_PATH) };
        match HostFs.lookup(self.task, &upper.into(), name, intent)? {
            Step::Opened(file) => self.check_opened(file, how),
            Step::Reached(found) => match found.host_file() {
                Some(file) if found.is_directory()? => {
                    Ok(Step::Reached(self.dentry(self.recognize(file.host.duplicate()?)?)))
                }
                _ => Ok(Step::Reached(found)),
            },
            link => Ok(link),
        }
    }

    fn reach(&self, path: Vec<u8>, mode: u32, name: Component<'_>, how: OpenHow) -> Result<Step> {
        let is_last = name.as_last.is_some();
        match mode {
            _ if is_last && has(how, O_CREAT | O_EXCL) => Err(EEXIST),
            S_IFLNK if name.follows => {
                Ok(Step::Link(Link::Path(self.layers.lower.read_link(&path)?)))
            }
            _ if mode != S_IFDIR && is_last && has(how, O_DIRECTORY) => Err(ENOTDIR),
            _ => Ok(Step::Reached(self.virtual_path(path, mode).into())),
        }
    }

    /// The host has opened `file` in the upper tree, and it may be a stub.
    fn check_opened(&self, file: File, how: OpenHow) -> Result<Step> {
        let stat = file.host.stat()?;
        let Some(inode) = self.origin_of(&stat)? else { return Ok(Step::Opened(file)) };
        if stat.is_directory() {
            return Ok(Step::Reached(self.virtual_path(inode.path(), S_IFDIR).into()));
        } else if has(how, O_PATH) || stat.file_type() != libc::S_IFREG {
            return Ok(Step::Opened(file));
        } else if stays_below(Some(inode), how) {
            let place = self.virtual_path(inode.path(), libc::S_IFREG);
            return self.open_below(place, inode.id, how).map(Step::Opened);
        }
        if writes(how) && !inode.has(Flags::CHANGED) {
            self.prepare_write(inode, how)?;
            has(how, O_TRUNC).then(|| file.host.set_times(None)).transpose()?;
        }
        self.take_content(inode, if has(how, O_TRUNC) { 0 } else { i64::MAX })?;
        Ok(Step::Opened(file))
    }

    fn prepare_write(&self, inode: Inode, how: OpenHow) -> Result<()> {
        self.take_status(inode, &self.upper(self.open_work(inode, O_PATH)?))?;
        self.take_content(inode, if has(how, O_TRUNC) { 0 } else { i64::MAX })?;
        inode.set(Flags::CHANGED);
        Ok(())
    }

    fn open_below(&self, place: VirtualPath, inode: (u64, u64), how: OpenHow) -> Result<File> {
        let flags = how.flags as i32 & !(O_CREAT | O_EXCL | libc::O_NOATIME);
        Ok(self.lower_file(self.open_content(&place.path, flags)?, place, Some(inode)))
    }

    /// Takes the steps to the directory at `path`, unless a link or `..` is among them.
    pub fn lookup_directory(&self, from: &Dentry, path: &[u8]) -> Result<Option<Node>> {
        let Some(mut start) = self.node(from)?.filter(|_| !goes_up(path)) else { return Ok(None) };
        let mut rest = path;
        if let Node::Lower(lower, S_IFDIR) = &start {
            let mut at = LowerPath::from_slice(lower);
            let descent = self.descend(&mut at, path)?;
            let is_there = || self.layers.lower.stat(&at).is_ok_and(|it| it.is_directory());
            start = Node::Lower(at.to_vec(), S_IFDIR);
            match descent {
                Descent::Untouched => return Ok(is_there().then_some(start)),
                Descent::Stubbed => return Ok(Some(start)),
                Descent::Before(left) => rest = left,
            }
        }
        let found =
            self.upper_of(&start).and_then(|it| open_beneath(&it.host, rest, O_PATH | O_DIRECTORY));
        found.ok().map(|host| self.recognize(host)).transpose()
    }

    pub fn open(&self, dentry: &Dentry, intent: Intent<'_>) -> Result<File> {
        let how = intent.how;
        let Some(place) = place_of(dentry) else {
            return match self.check_opened(HostFs.open(self.task, dentry, intent)?, how)? {
                Step::Opened(file) => Ok(file),
                Step::Reached(directory) => self.open(&directory, intent),
                Step::Link(_) => Err(ELOOP),
            };
        };
        let stand_in = |flags| open_beneath(&self.layers.work, b"", flags);
        let may_write = || if self.spec.read_only { Err(read_only()) } else { Ok(()) };
        match place.mode & libc::S_IFMT {
            S_IFDIR if intent.has(O_TMPFILE) => {
                may_write()?;
                let directory = self.writable(&self.existing_node(dentry)?)?;
                return HostFs.open(self.task, &directory.into(), intent);
            }
            mode if mode != S_IFDIR && intent.has(O_DIRECTORY) => return Err(ENOTDIR),
            _ if intent.has(O_PATH) => {
                return Ok(self.lower_file(stand_in(O_PATH)?, place.clone(), None));
            }
            S_IFLNK => return Err(ELOOP),
            S_IFDIR if writes(how) || intent.has(O_CREAT) => return Err(EISDIR),
            S_IFDIR => {
                let flags = how.flags as i32 & !libc::O_NOATIME;
                let lower = match self.node(dentry)? {
                    Some(Node::Lower(path, _)) => {
                        optional(self.layers.lower.open_file(&path, flags))?
                    }
                    _ => None,
                };
                let host = lower.map_or_else(|| stand_in(flags), Ok)?;
                return Ok(self.lower_file(host, place.clone(), None));
            }
            libc::S_IFREG if writes(how) => may_write()?,
            libc::S_IFREG => match self.find(&place.path)? {
                (Some(inode), _) if stays_below(Some(inode), how) => {
                    return self.open_below(place.clone(), inode.id, how);
                }
                (None, Some(stat)) => {
                    return self.open_below(place.clone(), id_of_inode(&place.path, &stat), how);
                }
                _ => {}
            },
            _ => {}
        }
        let stub = match self.existing_node(dentry)? {
            Node::Lower(path, libc::S_IFREG) => {
                let (inode, stub) = self.stub_of(&path, false)?;
                writes(how).then(|| self.prepare_write(inode, how)).transpose()?;
                self.upper(stub)
            }
            other => self.copy_up(&other)?.0,
        };
        HostFs.open(self.task, &stub.into(), intent)
    }
}
