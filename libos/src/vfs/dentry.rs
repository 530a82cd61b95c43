//! A place in the guest's tree.

use super::file::{File, Location};
use super::origin::{Origin, VirtualPath};
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome};

/// What a path or an fd leads to. Its [`super::FileSystem`] knows it by a host file or by its path.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Dentry(pub(super) Handle);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Handle {
    /// Its host fd may be an `O_PATH` one.
    Host(Arc<File>),
    /// Not in place, since each walk moves dentries about.
    Virtual(Arc<VirtualPath>),
}

/// An open file as a place, for the calls that work on a path or an fd alike.
impl From<Arc<File>> for Dentry {
    #[inline]
    fn from(file: Arc<File>) -> Self {
        if file.is_plain() {
            return Self(Handle::Host(file));
        }
        match file.operations().location() {
            Location::Itself => Self(Handle::Host(file)),
            Location::Virtual(path) => path.clone().into(),
            Location::Behind(stored) => Self(Handle::Host(stored.clone())),
        }
    }
}

impl From<File> for Dentry {
    #[inline]
    fn from(file: File) -> Self {
        Arc::new(file).into()
    }
}

impl From<VirtualPath> for Dentry {
    fn from(path: VirtualPath) -> Self {
        Self(Handle::Virtual(Arc::new(path)))
    }
}

impl Dentry {
    #[inline]
    pub fn origin(&self) -> Origin {
        match &self.0 {
            Handle::Host(file) => file.origin,
            Handle::Virtual(path) => path.origin,
        }
    }

    /// Asks for the host's file.
    #[inline]
    pub fn host_file(&self) -> Option<&Arc<File>> {
        match &self.0 {
            Handle::Host(file) => Some(file),
            Handle::Virtual(_) => None,
        }
    }

    /// Asks for the path of what has no host file.
    #[inline]
    pub fn virtual_path(&self) -> Option<&VirtualPath> {
        match &self.0 {
            Handle::Host(_) => None,
            Handle::Virtual(path) => Some(path),
        }
    }

    pub fn is_directory(&self) -> Result<bool> {
        match &self.0 {
            Handle::Host(file) => Ok(file.host.stat()?.file_type() == libc::S_IFDIR),
            Handle::Virtual(path) => Ok(path.is_directory()),
        }
    }

    pub(super) fn save(&self) -> Outcome<schema::Dentry> {
        Ok(match &self.0 {
            Handle::Host(file) => schema::Dentry::Host(file.save()?),
            Handle::Virtual(path) => schema::Dentry::Virtual(path.save()),
        })
    }

    pub(super) fn load(saved: schema::Dentry, fds: &mut HostFds) -> Outcome<Self> {
        Ok(match saved {
            schema::Dentry::Host(file) => File::load(file, fds)?.into(),
            schema::Dentry::Virtual(path) => VirtualPath::load(path).into(),
        })
    }
}
