//! The mount tree. It is built once, by the first process, and never changes.

use sedge_pal::file::path::{self, OpenHow};

use super::{Node, join, links};
use crate::config::{MountSource, MountSpec};
use crate::fd::Kind;
use crate::prelude::*;
use crate::pseudo::{PseudoNode, Tree};

/// Where in the guest's tree a file was found.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// An index into the configuration's mounts.
    pub mount: Option<u32>,
    /// Set if the file is an anchor. A directory that is none has no mount anywhere below it.
    anchor: Option<u32>,
}

impl Origin {
    /// As one word, for other processes to read.
    #[inline]
    pub fn pack(self) -> u64 {
        let half = |index: Option<u32>| index.map_or(0, |index| u64::from(index) + 1);
        half(self.mount) << 32 | half(self.anchor)
    }

    pub fn unpack(word: u64) -> Self {
        Self { mount: ((word >> 32) as u32).checked_sub(1), anchor: (word as u32).checked_sub(1) }
    }

    /// The origin of something found inside this, other than an anchor.
    #[inline]
    pub fn below(self) -> Self {
        Self { anchor: None, ..self }
    }

    #[inline]
    pub fn mount(self, mounts: &[MountSpec]) -> Option<&MountSpec> {
        mounts.get(self.mount? as usize)
    }
}

/// A mount point, or a directory on the way to one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub path: Vec<u8>,
    pub node: Node,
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
pub(crate) struct Mounts {
    /// The root comes first.
    anchors: Vec<Anchor>,
}

impl Mounts {
    /// Opens every mount's source. A failure comes with the index of its mount.
    pub fn new(specs: &[MountSpec]) -> core::result::Result<Self, (usize, Errno)> {
        let mut mounts = Self { anchors: Vec::new() };
        for (index, spec) in specs.iter().enumerate().filter(|(_, spec)| !spec.is_covered) {
            mounts.add(index as u32, spec).map_err(|error| (index, error))?;
        }
        Ok(mounts)
    }

    fn add(&mut self, mount: u32, spec: &MountSpec) -> Result<()> {
        let mut names = spec.path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let last = names.next_back().unwrap_or_default();
        let mut parent = 0;
        for name in names {
            parent = match self.find_child(&self.anchors[parent as usize], name) {
                Ok(at) => self.anchors[parent as usize].children[at],
                Err(_) => self.add_passage(parent, name)?,
            };
        }
        let source = match &spec.source {
            MountSource::Host(path) | MountSource::Tmpfs(path) => {
                Ok(path::open_host(path, libc::O_PATH)?)
            }
            MountSource::Proc => Err(Tree::Proc),
            MountSource::Dev => Err(Tree::Dev),
            MountSource::Sys => Err(Tree::Sys),
        };
        self.push(parent, last, Some(mount), source).map(drop)
    }

    /// Adds a directory on the way to a mount: the one that is there, or else an invented one.
    fn add_passage(&mut self, parent: u32, name: &[u8]) -> Result<u32> {
        let above = &self.anchors[parent as usize].node;
        let source = match above {
            Node::Pseudo(node) => Err(node.tree),
            Node::Host(directory) => {
                let how = OpenHow::new(libc::O_PATH | libc::O_DIRECTORY);
                let how = OpenHow { resolve: libc::RESOLVE_NO_SYMLINKS, ..how };
                match path::open_own_at(&directory.host, name, how) {
                    Err(ELOOP) => links::follow_on_host(&directory.host, name, false)
                        .and_then(|target| path::open_own_at(&target, b".", how)),
                    found => found,
                }
                .map_err(|_| Tree::Invented)
            }
        };
        self.push(parent, name, above.origin().mount, source)
    }

    fn push(
        &mut self,
        parent: u32,
        name: &[u8],
        mount: Option<u32>,
        source: core::result::Result<HostFd, Tree>,
    ) -> Result<u32> {
        let index = self.anchors.len() as u32;
        let origin = Origin { mount, anchor: Some(index) };
        let mut path = b"/".to_vec();
        if let Some(above) = self.anchors.get(parent as usize) {
            if !above.is_directory {
                return Err(ENOTDIR);
            }
            path = join(&above.path, name);
            let (Ok(at) | Err(at)) = self.find_child(above, name);
            self.anchors[parent as usize].children.insert(at, index);
        }
        let stat = source.as_ref().ok().map(HostFd::stat).transpose()?;
        self.anchors.push(Anchor {
            node: match source {
                Ok(host) => Node::Host(Arc::new(File { host, kind: Kind::Plain, origin })),
                Err(tree) => Node::Pseudo(PseudoNode::directory(tree, path.clone(), origin)),
            },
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
        anchor.children.binary_search_by(|&child| self.anchors[child as usize].name().cmp(name))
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

    /// The anchor in `origin`'s mount that is this host directory.
    pub fn recognise(&self, origin: Origin, identity: (u64, u64)) -> Option<&Anchor> {
        let is_it = |anchor: &&Anchor| {
            anchor.identity == Some(identity) && anchor.node.origin().mount == origin.mount
        };
        self.anchors.iter().find(is_it)
    }
}
