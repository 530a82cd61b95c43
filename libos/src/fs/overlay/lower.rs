//! What lies beneath an overlay: a host directory, or an unpacked image with its index.

use sedge_pal::fd::Stat;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::ipc::shared::SharedFile;
use sedge_pal::time::clock::Timespec;

use super::index::{Directories, Index, Xattrs};
use crate::base::config::{Config, LowerSpec};
use crate::base::prelude::*;
use crate::fs::host::guest_xattrs;
use crate::vfs::DirEntry;
use crate::vfs::entries_of;

/// Its paths start at its root, whose own is empty. A link on the way is `ELOOP`, and none is followed.
#[derive(Serialize, Deserialize)]
pub struct Lower {
    tree: HostFd,
    index: Option<SharedFile>,
    #[serde(skip)]
    known: Directories,
    /// Whether the host refuses a link on the way by itself.
    is_nosymfollow: bool,
    /// The host's user and group, and whose their files seem to be.
    own: [(u32, u32); 2],
    has_unmapped_owners: bool,
}

/// Opens what `path` leads to below `directory`, with no link on the way. It may be one itself.
/// The path may be longer than the host takes.
pub(super) fn open_beneath(directory: &HostFd, path: &[u8], flags: i32) -> Result<HostFd> {
    const LONGEST: usize = libc::PATH_MAX as usize - 1;
    if let Some(cut) = path.get(..=LONGEST).and_then(|it| it.iter().rposition(|&byte| byte == b'/'))
    {
        let above = open_beneath(directory, &path[..cut], libc::O_PATH | libc::O_DIRECTORY)?;
        return open_beneath(&above, &path[cut + 1..], flags);
    }
    let resolve = libc::RESOLVE_BENEATH | libc::RESOLVE_NO_SYMLINKS;
    // The guest would see the flag, and only a link that is to be opened itself needs it.
    let no_follow =
        if flags & libc::O_PATH != 0 && !path.is_empty() { libc::O_NOFOLLOW } else { 0 };
    let how = OpenHow { resolve, ..OpenHow::new(flags | no_follow) };
    path::open_own_at(directory, if path.is_empty() { b"." } else { path }, how)
}

pub(super) fn birth(file: &HostFd) -> Result<Option<Timespec>> {
    let stat = file.statx(b"", 0, libc::STATX_BTIME)?;
    Ok((stat.mask & libc::STATX_BTIME != 0).then_some(stat.born))
}

impl Lower {
    /// Of `config` it uses the ids. An index that is none gives `EIO`.
    pub fn open(spec: &LowerSpec, config: &Config) -> Result<Self> {
        let open_index = |path| {
            let file = SharedFile::new(path::open_host(path, libc::O_RDONLY)?)?;
            Index::map(&file)?.check().map(|()| file)
        };
        let (uid, gid) = if spec.is_roots { (0, 0) } else { (config.uid, config.gid) };
        Ok(Self {
            tree: path::open_host(&spec.directory, libc::O_PATH | libc::O_DIRECTORY)?,
            index: spec.index.as_deref().map(open_index).transpose()?,
            known: Directories::default(),
            is_nosymfollow: config.has_nosymfollow_sources,
            own: [(config.host_uid, uid), (config.host_gid, gid)],
            has_unmapped_owners: config.has_unmapped_owners,
        })
    }

    pub(super) fn has_index(&self) -> bool {
        self.index.is_some()
    }

    fn index(&self) -> Result<Option<Index>> {
        self.index.as_ref().map(Index::map).transpose()
    }

    /// The device of its root, as [`Self::stat`] gives it.
    pub(super) fn device(&self) -> Result<u64> {
        if self.index.is_some() { Ok(0) } else { Ok(self.tree.stat()?.device) }
    }

    /// With the guest's owners.
    pub fn stat(&self, path: &[u8]) -> Result<Stat> {
        if let Some(index) = self.index()? {
            return index.find(&self.known, path).map(|entry| entry.stat());
        }
        let stat = match path {
            [] => self.tree.stat()?,
            _ if self.is_nosymfollow && path.len() < libc::PATH_MAX as usize
                || !path.contains(&b'/') =>
            {
                path::stat_entry(&self.tree, path)?
            }
            _ => self.open_file(path, libc::O_PATH)?.stat()?,
        };
        Ok(self.with_guest_owners(stat))
    }

    /// The status of one of its files that is open, unless the index has that.
    pub(super) fn stat_open(&self, file: &HostFd) -> Result<Option<Stat>> {
        self.index.is_none().then(|| Ok(self.with_guest_owners(file.stat()?))).transpose()
    }

    fn with_guest_owners(&self, mut stat: Stat) -> Stat {
        for (id, (host, guest)) in [&mut stat.uid, &mut stat.gid].into_iter().zip(self.own) {
            *id = match *id {
                id if id == host => guest,
                crate::base::config::UNMAPPED_ID if self.has_unmapped_owners => 0,
                id => id,
            };
        }
        stat
    }

    /// When it was made, if that is known. An image gives only one time.
    pub(super) fn birth(&self, path: &[u8]) -> Result<Option<Timespec>> {
        match self.index {
            Some(_) => self.stat(path).map(|stat| Some(stat.modified)),
            None => birth(&self.open_file(path, libc::O_PATH)?),
        }
    }

    /// The host's file that holds its content.
    pub fn open_file(&self, path: &[u8], flags: i32) -> Result<HostFd> {
        open_beneath(&self.tree, path, flags)
    }

    /// `EINVAL` if it is no link.
    pub fn read_link(&self, path: &[u8]) -> Result<Vec<u8>> {
        match self.index()? {
            Some(index) => index.target(&index.find(&self.known, path)?),
            None => path::read_link(&self.open_file(path, libc::O_PATH)?, b"")
                .map_err(|error| if error == ENOENT { EINVAL } else { error }),
        }
    }

    /// Without `.` and `..`.
    pub(super) fn list(&self, path: &[u8]) -> Result<Vec<DirEntry>> {
        let Some(index) = self.index()? else {
            let mut all = entries_of(&self.open_file(path, libc::O_RDONLY | libc::O_DIRECTORY)?)?;
            all.retain(|entry| !matches!(&entry.name[..], b"." | b".."));
            return Ok(all);
        };
        index.children(&index.find(&self.known, path)?)
    }

    /// The names in a directory, in no order.
    pub fn names(&self, path: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(self.list(path)?.into_iter().map(|entry| entry.name).collect())
    }

    pub fn xattrs(&self, path: &[u8]) -> Result<Xattrs> {
        match self.index()? {
            Some(index) => index.xattrs(&index.find(&self.known, path)?),
            None => guest_xattrs(&self.open_file(path, libc::O_PATH)?),
        }
    }
}
