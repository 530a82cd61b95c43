//! The mount tree. It is built once, by the first process, and never changes.

use sedge_pal::file::path::{self, OpenHow};

use super::dentry::{Dentry, Handle};
use super::file::File;
use super::filesystem;
use super::filesystem::FileSystem;
use super::origin::Origin;
use crate::base::config::{Config, MountSpec};
use crate::base::path::{join, names};
use crate::base::prelude::*;

/// A mount point, or a directory on the way to one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub path: Vec<u8>,
    pub dentry: Dentry,
    pub is_directory: bool,
    /// The host's device and inode, by which `..` recognises it.
    identity: Option<(u64, u64)>,
    parent: u32,
    /// Sorted by name.
    children: Vec<u32>,
    name_start: usize,
}

impl Anchor {
    #[inline]
    pub fn name(&self) -> &[u8] {
        &self.path[self.name_start..]
    }

    #[inline]
    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }
}

#[derive(Serialize, Deserialize)]
struct Mount {
    /// Indexes among the registered file systems: its own, and that of the host's files in it.
    filesystem: usize,
    of_host_files: usize,
    is_transparent: bool,
    /// See [`FileSystem::private`].
    private: Option<File>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Mounts {
    /// As in the configuration.
    mounts: Vec<Mount>,
    /// The root comes first.
    anchors: Vec<Anchor>,
}

fn index_of(name: &str) -> Result<usize> {
    filesystem::registered().iter().position(|known| known.name() == name).ok_or(ENODEV)
}

impl Mount {
    fn new(spec: &MountSpec, config: &Config) -> Result<Self> {
        let (all, filesystem) = (filesystem::registered(), index_of(&spec.filesystem)?);
        let other = all[filesystem].of_host_files();
        let of_host_files = other.map_or(Ok(filesystem), |other| index_of(other.name()))?;
        let is_transparent = all[of_host_files].is_transparent();
        let private = if spec.is_covered { None } else { all[filesystem].private(spec, config)? };
        Ok(Self { filesystem, of_host_files, is_transparent, private })
    }
}

impl Mounts {
    /// Opens every mount's source. A failure comes with the index of its mount.
    pub fn new(config: &Config) -> core::result::Result<Self, (usize, Errno)> {
        let mut mounts = Self { mounts: Vec::new(), anchors: Vec::new() };
        for (index, spec) in config.mounts.iter().enumerate() {
            mounts.add(spec, config).map_err(|error| (index, error))?;
        }
        Ok(mounts)
    }

    fn add(&mut self, spec: &MountSpec, config: &Config) -> Result<()> {
        let (index, mount) = (self.mounts.len() as u32, Mount::new(spec, config)?);
        let filesystem = filesystem::registered()[mount.filesystem];
        self.mounts.push(mount);
        if spec.is_covered {
            return Ok(());
        }
        let mut names = spec.path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let (last, mut parent) = (names.next_back().unwrap_or_default(), 0);
        for name in names {
            let above = self.anchors.get(parent as usize).ok_or(ENOENT)?;
            parent = match self.find_child(above, name) {
                Ok(at) => above.children[at],
                Err(_) => {
                    let (path, origin) = (join(&above.path, name), above.dentry.origin());
                    let (owner, origin) = (self.filesystem(&above.dentry), self.next(origin.mount));
                    self.push(parent, name, owner.mount_path(&above.dentry, &path, origin)?)?
                }
            };
        }
        self.push(parent, last, filesystem.mount(spec, self.next(Some(index)))?).map(drop)
    }

    /// The origin of the anchor that is added next.
    fn next(&self, mount: Option<u32>) -> Origin {
        Origin { mount, anchor: Some(self.anchors.len() as u32) }
    }

    fn push(&mut self, parent: u32, name: &[u8], dentry: Dentry) -> Result<u32> {
        let index = self.anchors.len() as u32;
        let mut path = b"/".to_vec();
        if let Some(above) = self.anchors.get(parent as usize) {
            if !above.is_directory {
                return Err(ENOTDIR);
            }
            path = join(&above.path, name);
            let (Ok(at) | Err(at)) = self.find_child(above, name);
            self.anchors[parent as usize].children.insert(at, index);
        }
        let stat = dentry.host_file().map(|file| file.host.stat()).transpose()?;
        self.anchors.push(Anchor {
            dentry,
            is_directory: stat.is_none_or(|stat| stat.file_type() == libc::S_IFDIR),
            identity: stat.map(|stat| stat.identity()),
            parent,
            children: Vec::new(),
            name_start: path.len() - name.len(),
            path,
        });
        Ok(index)
    }

    #[inline]
    fn mount(&self, origin: Origin) -> Option<&Mount> {
        self.mounts.get(origin.mount? as usize)
    }

    #[inline]
    pub fn filesystem(&self, dentry: &Dentry) -> &'static dyn FileSystem {
        let index = match &dentry.0 {
            Handle::Host(file) => self.mount(file.origin).map(|mount| mount.of_host_files),
            Handle::Virtual(path) => index_of(&path.filesystem).ok(),
        };
        filesystem::registered()[index.unwrap_or(0)]
    }

    /// What [`FileSystem::private`] gave for the mount.
    #[inline]
    pub fn private(&self, origin: Origin) -> Option<&File> {
        self.mount(origin)?.private.as_ref()
    }

    /// The anchor that has this guest path.
    pub fn anchor_at(&self, path: &[u8]) -> Option<&Anchor> {
        names(path).try_fold(self.root(), |anchor, name| self.child(anchor, name))
    }

    /// The file system of each mount, with repetitions.
    pub fn filesystems(&self) -> impl Iterator<Item = &'static dyn FileSystem> {
        self.mounts.iter().map(|mount| filesystem::registered()[mount.filesystem])
    }

    /// See [`FileSystem::is_transparent`].
    #[inline]
    pub(super) fn is_transparent(&self, origin: Origin) -> bool {
        self.mount(origin).is_none_or(|mount| mount.is_transparent)
    }

    #[inline]
    pub fn root(&self) -> &Anchor {
        &self.anchors[0]
    }

    #[inline]
    pub fn anchor(&self, origin: Origin) -> Option<&Anchor> {
        self.anchors.get(origin.anchor? as usize)
    }

    /// The root is its own parent.
    pub fn parent(&self, anchor: &Anchor) -> &Anchor {
        &self.anchors[anchor.parent as usize]
    }

    #[inline]
    fn find_child(&self, anchor: &Anchor, name: &[u8]) -> core::result::Result<usize, usize> {
        anchor.children.binary_search_by(|&child| {
            let other = self.anchors[child as usize].name();
            // Most names differ at once, which saves the call of `memcmp`.
            other.first().cmp(&name.first()).then_with(|| other.cmp(name))
        })
    }

    #[inline]
    pub fn child(&self, anchor: &Anchor, name: &[u8]) -> Option<&Anchor> {
        let at = self.find_child(anchor, name).ok()?;
        Some(&self.anchors[anchor.children[at] as usize])
    }

    /// What a listing of `anchor` shows in addition to, or in place of, its own entries.
    pub fn children<'a>(&'a self, anchor: &'a Anchor) -> impl Iterator<Item = &'a Anchor> {
        anchor.children.iter().map(|&child| &self.anchors[child as usize])
    }

    /// Whether this host directory lies in a mount whose one anchor is another directory, with no mount in it.
    pub fn is_below_a_lone_anchor(&self, origin: Origin, identity: (u64, u64)) -> bool {
        let mut anchors = self.anchors.iter().filter(|it| it.dentry.origin().mount == origin.mount);
        origin.mount.is_some()
            && anchors.all(|it| !it.has_children() && it.identity != Some(identity))
    }

    /// Whether this directory's mount begins where the host's mount of it does.
    pub(super) fn is_fenced(&self, directory: &File) -> bool {
        let mount_id =
            |file: &File| file.host.statx(b"", 0, libc::STATX_MNT_ID).map(|it| it.mount_id);
        let up = OpenHow { resolve: libc::RESOLVE_NO_XDEV, ..OpenHow::new(libc::O_PATH) };
        let root =
            self.anchors.iter().find(|it| it.dentry.origin().mount == directory.origin.mount);
        root.and_then(|root| root.dentry.host_file()).is_some_and(|root| {
            path::open_own_at(&root.host, b"..", up).err() == Some(EXDEV)
                && mount_id(root).is_ok_and(|id| mount_id(directory) == Ok(id))
        })
    }

    /// The anchor in `origin`'s mount that is this host directory.
    pub fn recognize(&self, origin: Origin, identity: (u64, u64)) -> Option<&Anchor> {
        let is_it = |anchor: &&Anchor| {
            anchor.identity == Some(identity) && anchor.dentry.origin().mount == origin.mount
        };
        self.anchors.iter().find(is_it)
    }
}
