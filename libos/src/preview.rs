//! The path walk, for a program that runs no guest and wants to know what one would find.

use libc::{O_PATH, RESOLVE_NO_MAGICLINKS};
use sedge_pal::file::path::{self, OpenHow};

use crate::base::caller::Caller;
use crate::base::config::{Config, MountSpec};
use crate::base::credentials::Credentials;
use crate::base::inode_table::InodeTable;
use crate::base::ownership::Ownership;
use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::state::State;
use crate::vfs::{self, Context, Dentry, File, Followed, FsContext, Mounts, WorkingDirectory};

/// A tree of mounts. It holds a host fd for each, and for each directory on the way to one.
pub struct Preview {
    config: Config,
    mounts: Mounts,
}

/// Something in the guest's tree.
pub struct Location {
    /// Without links.
    pub guest: Vec<u8>,
    /// The index of its mount.
    pub mount: usize,
    /// Canonical. `None` if it exists only in the guest.
    pub host: Option<Vec<u8>>,
}

/// A link on a way that leads nowhere in the guest's tree.
pub struct DanglingLink {
    pub location: Location,
    /// The whole path, with the link's target in its place.
    pub rewritten: Vec<u8>,
    /// Whether no name follows it.
    pub ends_path: bool,
}

pub struct Resolution {
    pub found: Option<Location>,
    /// In the order of the walk. With these, anything found was reached by way of the host's tree.
    pub dangling: Vec<DanglingLink>,
}

/// What takes a task's place.
struct Walker(&'static Preview);

impl Caller for Walker {
    fn config(&self) -> &'static Config {
        &self.0.config
    }

    fn ownership(&self) -> &'static Ownership {
        static UNUSED: Ownership = Ownership::new();
        &UNUSED
    }

    fn inode_table(&self) -> Option<&'static InodeTable> {
        None
    }

    fn credentials(&self, look: &mut dyn FnMut(&Credentials)) {
        look(&Credentials::default());
    }
}

impl Context for Walker {
    fn mounts(&self) -> &'static Mounts {
        &self.0.mounts
    }

    fn file(&self, _: Fd) -> Result<Arc<File>> {
        Err(EBADF)
    }

    fn working_directory(&self) -> Arc<WorkingDirectory> {
        FsContext::restore([None, None]).view(&self.mounts().root().dentry, false)
    }

    fn is_current(&self, _: &WorkingDirectory) -> bool {
        true
    }
}

impl Walker {
    fn locate(&self, dentry: &Dentry) -> Option<Location> {
        let host = dentry.host_file().map(|file| file.host.host_name()).transpose().ok()?;
        Some(Location {
            guest: dentry.name(self).ok()?,
            mount: dentry.origin().mount? as usize,
            host,
        })
    }

    fn describe(&self, Followed { directory, name, after, .. }: &Followed) -> Option<DanglingLink> {
        let target = path::read_link(&directory.host_file()?.host, name).ok()?;
        let Location { guest, mount, host } = self.locate(directory)?;
        let mut rewritten = if target.starts_with(b"/") { target } else { join(&guest, &target) };
        rewritten.extend(after);
        let location =
            Location { guest: join(&guest, name), mount, host: Some(join(&host?, name)) };
        Some(DanglingLink { location, rewritten, ends_path: after.is_empty() })
    }
}

impl Preview {
    /// Takes each mount with a source for the host's plain files, and any other for an empty
    /// directory: the other file systems need an instance. A failure comes with the index of its mount.
    pub fn new(specs: &[MountSpec]) -> core::result::Result<Self, (usize, Errno)> {
        crate::modules::register();
        let plain = |spec: &MountSpec| MountSpec {
            filesystem: if spec.source.is_some() { "host" } else { "synthetic" }.into(),
            ..spec.clone()
        };
        let config = Config { mounts: specs.iter().map(plain).collect(), ..Config::default() };
        Ok(Self { mounts: Mounts::new(&config)?, config })
    }

    /// Follows `path` from the root. Nothing keeps the reference once this has returned.
    pub fn resolve(&'static self, path: &[u8]) -> Resolution {
        let walker = &Walker(self);
        // With any flag, the walk sees each link, and never follows one on the host.
        let how = OpenHow { resolve: RESOLVE_NO_MAGICLINKS, ..OpenHow::new(O_PATH) };
        let (found, dangling) = match vfs::lookup_or_links(walker, path, how) {
            Ok(dentry) => (Some(dentry), Vec::new()),
            Err(links) => (vfs::lookup(walker, Fd::AT_FDCWD, path, true).ok(), links),
        };
        Resolution {
            found: found.and_then(|dentry| walker.locate(&dentry)),
            dangling: dangling.iter().filter_map(|link| walker.describe(link)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where `path` leads, and in which mount, in a tree that has nothing of the host's.
    fn resolve(path: &str) -> Option<(String, usize)> {
        let mut mounts = ["/", "/a/b/c", "/a/d", "/a/d"].map(|at| MountSpec::new(at, "", None));
        mounts[2].is_covered = true;
        let tree = Box::leak(Box::new(Preview::new(&mounts).unwrap()));
        let found = tree.resolve(path.as_bytes()).found?;
        Some((String::from_utf8(found.guest).unwrap(), found.mount))
    }

    #[test]
    fn the_way_to_a_mount_lies_in_the_mount_above() {
        assert_eq!(resolve("/a/b"), Some(("/a/b".into(), 0)));
        assert_eq!(resolve("//a/./b//c/"), Some(("/a/b/c".into(), 1)));
    }

    #[test]
    fn dot_dot_leaves_a_mount_and_stays_at_the_root() {
        assert_eq!(resolve("/a/b/c/.."), Some(("/a/b".into(), 0)));
        assert_eq!(resolve("/a/../../.."), Some(("/".into(), 0)));
    }

    #[test]
    fn dot_dot_does_not_undo_a_missing_name() {
        assert_eq!(resolve("/a/missing/../b"), None);
        assert_eq!(resolve(""), None);
    }

    #[test]
    fn a_covered_mount_is_not_reached() {
        assert_eq!(resolve("/a/d"), Some(("/a/d".into(), 3)));
    }
}
