//! An overlay as its guest would see it, read from outside the wall.
//!
//! The state and the upper tree may disagree, or lie. That gives an error, and never a file from
//! outside the two trees.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::io::Errno;
use sedge_libos::overlay::index::Xattrs;
use sedge_libos::overlay::state::{Entry, Fingerprint, Origin, State};
use sedge_libos::overlay::{Lower, Stat};

use super::digests::Digests;
use super::store::StoredOverlay;
use super::tree::{Tree, below, if_there, is_directory, is_regular, join, open_regular, split};
use crate::error::{Result, cannot};
use crate::host::{as_path, io_error, path_bytes};

/// Linux's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;

/// A lower tree with a guest's changes on top.
///
/// Its paths start at its root, whose own is empty, and have no `.` or `..`. Only
/// [`resolve`](Self::resolve) follows a link.
pub struct View {
    pub(super) lower: Lower,
    upper: Option<Tree>,
    state: State,
    /// For each directory, the names that are entries, are hidden, or lead to something hidden.
    touched: BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>,
    /// Where each lower directory that has an entry now lies.
    directories: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The hollow entries whose content has gone from the lower tree, with its path there.
    pub(super) lost: BTreeMap<Vec<u8>, Vec<u8>>,
    pub(super) digests: Digests,
    /// The store's own path, if it lies in the lower tree.
    pub(super) store: Option<Vec<u8>>,
    /// Whether its guest still runs, and so may have removed or replaced an entry's file.
    pub(super) is_live: bool,
}

/// One name of a view.
pub(super) struct Node {
    pub stat: Stat,
    /// The path of the lower inode that it stands for.
    pub origin: Option<Vec<u8>>,
    /// Whether its status, and whether its content, are still that inode's own.
    pub has_lower_status: bool,
    pub has_lower_content: bool,
}

fn damaged(path: &[u8], what: &str) -> io::Error {
    io::Error::other(format!("the store is damaged: {:?} {what}", as_path(path)))
}

fn is_directory_entry(entry: &Entry) -> bool {
    entry.owners.mode & libc::S_IFMT == libc::S_IFDIR
}

fn hollow_origin(entry: &Entry) -> Option<&Origin> {
    let is_regular = entry.owners.mode & libc::S_IFMT == libc::S_IFREG;
    entry.origin.as_ref().filter(|origin| origin.is_hollow && is_regular)
}

impl View {
    /// A tree without changes.
    pub fn of(lower: Lower) -> Self {
        let (state, touched, directories, lost, digests, store) = Default::default();
        Self {
            lower,
            upper: None,
            state,
            touched,
            directories,
            lost,
            digests,
            store,
            is_live: false,
        }
    }

    /// What the next guest of this overlay would see. It lasts no longer than the store's lock.
    pub fn open(overlay: &StoredOverlay) -> Result<Self> {
        let upper = overlay.upper();
        let this = Self::with_changes(overlay.lower()?, &upper, overlay.state()?)?;
        Ok(this.without_store(&upper, overlay.base.directory()))
    }

    /// No guest sees a store that lies in the host's `directory`, wherever its parent has moved.
    pub(super) fn without_store(mut self, upper: &Path, directory: Option<&Path>) -> Self {
        let store = upper.ancestors().nth(2).zip(directory);
        let store = store.and_then(|(store, lower)| store.strip_prefix(lower).ok()).map(path_bytes);
        self.state.hidden.extend(store.clone().map(|store| (store, None)));
        Self { store, ..self }
    }

    /// The path of the upper tree is canonical.
    pub fn with_changes(lower: Lower, upper: &Path, state: State) -> Result<Self> {
        let mut this = Self::of(lower);
        if state.entries.contains_key(&b""[..]) {
            (this.state, this.digests) = (state, Digests::load(upper));
            let failed = |error| cannot("read the changes in", upper, error);
            this.upper = Some(Tree::at(upper).map_err(failed)?);
            this.index().map_err(failed)?;
        }
        Ok(this)
    }

    /// Checks that the entries form a tree in which no lower directory shows twice.
    fn index(&mut self) -> io::Result<()> {
        let State { entries, hidden, .. } = &mut self.state;
        for (path, entry) in &*entries {
            if !entries.get(split(path).0).is_some_and(is_directory_entry) {
                return Err(damaged(path, "is in no directory"));
            }
            if let Some(Origin { path: origin, .. }) = &entry.origin
                && is_directory_entry(entry)
            {
                if self.directories.insert(origin.clone(), path.clone()).is_some() {
                    return Err(damaged(origin, "is in two places"));
                }
                hidden.entry(origin.clone()).or_default();
            } else if let Some(origin) = hollow_origin(entry) {
                let found = if_there(self.lower.stat(&origin.path).map_err(io_error))?;
                if !found.as_ref().is_some_and(is_regular) {
                    self.lost.insert(path.clone(), origin.path.clone());
                }
            }
        }
        entries.retain(|path, _| !self.lost.contains_key(path));
        for mut path in entries.keys().chain(hidden.keys()).map(Vec::as_slice) {
            while let (directory, name @ [_, ..]) = split(path)
                && self.touched.entry(directory.to_vec()).or_default().insert(name.to_vec())
            {
                path = directory;
            }
        }
        Ok(())
    }

    fn upper(&self) -> io::Result<&Tree> {
        Ok(self.upper.as_ref().ok_or(Errno::NOENT)?)
    }

    /// The lower path that shows at a path which is no entry.
    fn lower_path(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        if self.upper.is_none() {
            return Ok(path.to_vec());
        }
        let mut directory = split(path).0;
        while !self.state.entries.contains_key(directory) {
            directory = split(directory).0;
        }
        let entry = &self.state.entries[directory];
        let mut lower = match entry.owners.mode & libc::S_IFMT {
            libc::S_IFDIR => entry.origin.as_ref().ok_or(Errno::NOENT)?.path.clone(),
            libc::S_IFLNK => return Err(Errno::LOOP.into()),
            _ => return Err(Errno::NOTDIR.into()),
        };
        for name in below(path, directory).unwrap_or_default().split(|&byte| byte == b'/') {
            lower = join(&lower, name);
            if self.state.hidden.contains_key(&lower) {
                return Err(Errno::NOENT.into());
            }
        }
        Ok(lower)
    }

    pub(super) fn node(&self, path: &[u8]) -> io::Result<Node> {
        let mut names = path.split(|&byte| byte == b'/');
        if !path.is_empty() && names.any(|name| matches!(name, b"" | b"." | b"..")) {
            return Err(Errno::INVAL.into());
        }
        let Some(entry) = self.state.entries.get(path) else {
            let lower = self.lower_path(path)?;
            let (stat, origin) = (self.lower.stat(&lower).map_err(io_error)?, Some(lower));
            return Ok(Node { stat, origin, has_lower_status: true, has_lower_content: true });
        };
        let origin = entry.origin.as_ref().map(|origin| origin.path.clone());
        if let Some(Origin { path, is_pristine: true, .. }) = &entry.origin
            && is_directory_entry(entry)
            && let Some(stat) = self.lower_stat(path)?.filter(is_directory)
        {
            return Ok(Node { stat, origin, has_lower_status: true, has_lower_content: false });
        }
        let differs = |how| if self.is_live { Errno::NOENT.into() } else { damaged(path, how) };
        let mut stat = if_there(self.upper()?.stat(path))?.ok_or_else(|| differs("is gone"))?;
        let (owners, held) = (entry.owners, stat.file_type());
        (stat.uid, stat.gid, stat.mode) = (owners.uid, owners.gid, owners.mode);
        stat.special_device = owners.special_device.into();
        match stat.file_type() {
            libc::S_IFCHR | libc::S_IFBLK | libc::S_IFIFO | libc::S_IFSOCK => stat.size = 0,
            kind if kind == held => {}
            _ => return Err(differs("is of the wrong type")),
        }
        let lower = self.content_of(path, entry, &stat)?;
        if let Some(Stat { device, inode, size, blocks, .. }) = lower {
            // Its other names need not be entries.
            stat = Stat { device, inode, size, blocks, ..stat };
        }
        Ok(Node { stat, origin, has_lower_status: false, has_lower_content: lower.is_some() })
    }

    /// The lower inode whose content an entry still has. Only a regular file can get another.
    fn content_of(&self, path: &[u8], entry: &Entry, own: &Stat) -> io::Result<Option<Stat>> {
        let Some(origin) = &entry.origin else { return Ok(None) };
        if is_directory(own) || is_regular(own) {
            let hollow = hollow_origin(entry).map(|origin| self.lower.stat(&origin.path));
            return hollow.transpose().map_err(io_error);
        }
        let kind = |stat: &Stat| (stat.file_type(), stat.special_device);
        let lower = self.lower_stat(&origin.path)?.filter(|lower| kind(lower) == kind(own));
        let is_other_link = lower.is_some_and(|lower| lower.file_type() == libc::S_IFLNK)
            && self.read_lower_link(&origin.path)? != self.upper()?.read_link(path)?;
        Ok(lower.filter(|_| !is_other_link))
    }

    pub(super) fn lower_stat(&self, path: &[u8]) -> io::Result<Option<Stat>> {
        if_there(self.lower.stat(path).map_err(io_error))
    }

    /// With the guest's owners. Two names have the same [`Stat::identity`] if they are one file.
    pub fn stat(&self, path: &[u8]) -> io::Result<Stat> {
        Ok(self.node(path)?.stat)
    }

    /// The names in a directory, sorted, and without `.` and `..`.
    pub fn names(&self, path: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let Node { stat, origin, .. } = self.node(path)?;
        if !is_directory(&stat) {
            return Err(Errno::NOTDIR.into());
        }
        let is_entry = |name: &Vec<u8>| self.state.entries.contains_key(&join(path, name));
        let mut names = BTreeSet::from_iter(self.touched(path).filter(is_entry));
        if let Some(origin) = origin {
            let is_shown = |name: &Vec<u8>| !self.state.hidden.contains_key(&join(&origin, name));
            let lower = if_there(self.lower.names(&origin).map_err(io_error))?;
            names.extend(lower.into_iter().flatten().filter(is_shown));
        }
        Ok(Vec::from_iter(names))
    }

    /// `EINVAL` if it is no link.
    pub fn read_link(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        match self.node(path)? {
            node if node.stat.file_type() != libc::S_IFLNK => Err(Errno::INVAL.into()),
            Node { origin: Some(origin), has_lower_content: true, .. } => {
                self.read_lower_link(&origin)
            }
            _ => self.upper()?.read_link(path),
        }
    }

    /// The content of a regular file.
    pub fn open_file(&self, path: &[u8]) -> io::Result<File> {
        match self.node(path)? {
            node if is_directory(&node.stat) => Err(Errno::ISDIR.into()),
            node if !is_regular(&node.stat) => Err(io::Error::other("it is no regular file")),
            Node { origin: Some(origin), has_lower_content: true, .. } => self.open_lower(&origin),
            _ => open_regular(self.upper()?.inode(path)?),
        }
    }

    /// The extended attributes, sorted by name.
    pub fn xattrs(&self, path: &[u8]) -> io::Result<Xattrs> {
        let mut xattrs = match self.node(path)? {
            Node { origin: Some(origin), has_lower_status: true, .. } => {
                self.lower.xattrs(&origin).map_err(io_error)?
            }
            _ => self.upper()?.xattrs(path)?,
        };
        xattrs.extend(self.capabilities(path).map(|it| (b"security.capability".into(), it.into())));
        xattrs.sort();
        Ok(xattrs)
    }

    /// Those that an entry has. The host cannot hold them.
    pub(super) fn capabilities(&self, path: &[u8]) -> Option<&[u8]> {
        self.state.entries.get(path)?.capabilities.as_deref()
    }

    /// The path that any path leads to, with the root as the working directory too.
    pub fn resolve(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        let names = |path: &[u8]| Vec::from_iter(path.rsplit(|&it| it == b'/').map(<[u8]>::to_vec));
        let (mut reached, mut left, mut links) = (Vec::new(), names(path), 0);
        while let Some(name) = left.pop() {
            match &name[..] {
                b"" | b"." => continue,
                b".." => {
                    reached.truncate(split(&reached).0.len());
                    continue;
                }
                _ => {}
            }
            let next = join(&reached, &name);
            match self.stat(&next)?.file_type() {
                libc::S_IFLNK if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                libc::S_IFLNK => {
                    let target = self.read_link(&next)?;
                    if target.starts_with(b"/") {
                        reached.clear();
                    }
                    links += 1;
                    left.extend(names(&target));
                }
                kind if kind == libc::S_IFDIR || left.is_empty() => reached = next,
                _ => return Err(Errno::NOTDIR.into()),
            }
        }
        Ok(reached)
    }

    /// The lower tree, without the changes.
    pub fn lower(&self) -> &Lower {
        &self.lower
    }

    /// The target of a link of the lower tree.
    pub fn read_lower_link(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        self.lower.read_link(path).map_err(io_error)
    }

    /// The content of a regular file of the lower tree.
    pub fn open_lower(&self, path: &[u8]) -> io::Result<File> {
        open_regular(self.lower.open_file(path, libc::O_PATH).map_err(io_error)?)
    }

    /// Where a directory that is still in its place can differ from the lower one.
    pub(super) fn touched(&self, directory: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        self.touched.get(directory).into_iter().flatten().cloned()
    }

    /// What a lower path was when the guest first touched it, if the guest has.
    pub(super) fn seen(&self, path: &[u8]) -> Option<Option<Fingerprint>> {
        self.state.hidden.get(path).copied()
    }

    /// Whether a lower path shows as it is, wherever its directory has moved.
    pub(super) fn shows(&self, lower: &[u8]) -> bool {
        let mut directory = split(lower).0;
        while !directory.is_empty() && !self.directories.contains_key(directory) {
            directory = split(directory).0;
        }
        self.directories.get(directory).zip(below(lower, directory)).is_some_and(|(at, rest)| {
            let path = join(at, rest);
            !self.state.entries.contains_key(&path)
                && self.lower_path(&path).is_ok_and(|found| found == lower)
        })
    }
}
