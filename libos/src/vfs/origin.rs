//! Where in the guest's tree something lies.

use alloc::borrow::Cow;

use crate::base::config::{Config, MountSpec};
use crate::base::prelude::*;
use crate::base::schema;

/// Where in the guest's tree a file was found.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// An index into the configuration's mounts.
    pub mount: Option<u32>,
    /// Set if the file is an anchor. A directory that is none has no mount anywhere below it.
    pub(super) anchor: Option<u32>,
}

impl Origin {
    /// That of something in a mount, other than an anchor.
    pub fn of_mount(index: u32) -> Self {
        Self { mount: Some(index), anchor: None }
    }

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
    pub fn spec(self, config: &Config) -> Option<&MountSpec> {
        config.mounts.get(self.mount? as usize)
    }
}

impl From<Origin> for schema::Origin {
    fn from(Origin { mount, anchor }: Origin) -> Self {
        Self { mount, anchor }
    }
}

impl From<schema::Origin> for Origin {
    fn from(schema::Origin { mount, anchor }: schema::Origin) -> Self {
        Self { mount, anchor }
    }
}

/// Something that has no file on the host, and is no more than its path.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct VirtualPath {
    /// The name of its file system, which may be mounted nowhere.
    pub filesystem: Cow<'static, str>,
    /// In the guest's tree, without links.
    pub path: Vec<u8>,
    pub origin: Origin,
    /// The type and permissions, as in `st_mode`.
    pub mode: u32,
}

impl VirtualPath {
    pub fn directory(filesystem: &'static str, path: Vec<u8>, origin: Origin) -> Self {
        Self { filesystem: filesystem.into(), path, origin, mode: libc::S_IFDIR | 0o555 }
    }

    pub fn is_directory(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_link(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFLNK
    }

    pub fn save(&self) -> schema::VirtualPath {
        let Self { filesystem, path, origin, mode } = self.clone();
        schema::VirtualPath { filesystem: filesystem.into(), path, origin: origin.into(), mode }
    }

    pub fn load(
        schema::VirtualPath { filesystem, path, origin, mode }: schema::VirtualPath,
    ) -> Self {
        Self { filesystem: filesystem.into(), path, origin: origin.into(), mode }
    }
}
