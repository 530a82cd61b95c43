//! The options of an entry of `mounts`.

use anyhow::{Result, bail};
use libc::{
    MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME, MOUNT_ATTR_NODEV, MOUNT_ATTR_NODIRATIME,
    MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSYMFOLLOW, MOUNT_ATTR_RDONLY,
    MOUNT_ATTR_RELATIME, MOUNT_ATTR_STRICTATIME,
};
use rustix::mount::MountFlags;

use crate::spec::Mount;

/// The `MOUNT_ATTR_*` bits that an option replaces, and those that it sets. With an `r` before it,
/// it holds for the mounts below too.
const ATTRIBUTES: [(&str, u64, u64); 18] = [
    ("ro", MOUNT_ATTR_RDONLY, MOUNT_ATTR_RDONLY),
    ("rw", MOUNT_ATTR_RDONLY, 0),
    ("nosuid", MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSUID),
    ("suid", MOUNT_ATTR_NOSUID, 0),
    ("nodev", MOUNT_ATTR_NODEV, MOUNT_ATTR_NODEV),
    ("dev", MOUNT_ATTR_NODEV, 0),
    ("noexec", MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOEXEC),
    ("exec", MOUNT_ATTR_NOEXEC, 0),
    ("nodiratime", MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_NODIRATIME),
    ("diratime", MOUNT_ATTR_NODIRATIME, 0),
    ("symfollow", MOUNT_ATTR_NOSYMFOLLOW, 0),
    ("noatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME),
    ("atime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME),
    ("relatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME),
    ("norelatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME),
    ("strictatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME),
    ("nostrictatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME),
    ("defaults", 0, 0),
];

/// Those of a new file system, and whether the option sets them.
const FLAGS: [(&str, MountFlags, bool); 7] = [
    ("sync", MountFlags::SYNCHRONOUS, true),
    ("async", MountFlags::SYNCHRONOUS, false),
    ("dirsync", MountFlags::DIRSYNC, true),
    ("lazytime", MountFlags::LAZYTIME, true),
    ("nolazytime", MountFlags::LAZYTIME, false),
    ("silent", MountFlags::SILENT, true),
    ("loud", MountFlags::SILENT, false),
];

/// Whether mounts come from the host. A guest makes none, so none could go the other way.
const PROPAGATIONS: [(&str, bool); 4] =
    [("private", false), ("unbindable", false), ("slave", true), ("shared", true)];

const REFUSED: [&str; 6] = ["idmap", "ridmap", "nosymfollow", "rnosymfollow", "remount", "mand"];

/// A change to a mount's `MOUNT_ATTR_*` bits.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub clear: u64,
    pub set: u64,
}

impl Attributes {
    pub const READ_ONLY: Self = Self { clear: 0, set: MOUNT_ATTR_RDONLY };
}

pub struct Options {
    /// Whether it takes the mounts below its source, if it is a bind mount.
    pub bind: Option<bool>,
    pub own: Attributes,
    pub recursive: Attributes,
    pub flags: MountFlags,
    pub receives_mounts: bool,
    pub copies_up: bool,
    /// What is left for the file system.
    pub data: Vec<String>,
}

/// Finds an option, or the one that it is the recursive form of.
fn find<T: Copy>(table: &[T], name_of: impl Fn(&T) -> &str, name: &str) -> Option<(T, bool)> {
    let find = |name| table.iter().find(|known| name_of(known) == name).copied();
    find(name).map(|it| (it, false)).or_else(|| Some((find(name.strip_prefix('r')?)?, true)))
}

/// For the value of `linux.rootfsPropagation` too.
pub fn receives_mounts(propagation: &str) -> Option<bool> {
    find(&PROPAGATIONS, |it| it.0, propagation).map(|(it, _)| it.1)
}

pub fn names() -> Vec<String> {
    let both = ATTRIBUTES.iter().map(|it| it.0).chain(PROPAGATIONS.map(|it| it.0)).chain(["bind"]);
    let both =
        both.flat_map(|name| [name.into(), format!("r{name}")]).filter(|it| it != "rdefaults");
    both.chain(FLAGS.map(|it| it.0.into())).chain(["tmpcopyup".into()]).collect()
}

impl Options {
    pub fn of(mount: &Mount) -> Result<Self> {
        let (own, recursive, data) = Default::default();
        let bind = ["bind", "rbind"].iter().position(|it| *it == mount.kind).map(|at| at == 1);
        let flags = MountFlags::empty();
        let mut this =
            Self { bind, own, recursive, flags, receives_mounts: false, copies_up: false, data };
        for name in &mount.options {
            if let Some(((_, mask, bits), is_recursive)) = find(&ATTRIBUTES, |it| it.0, name) {
                let to = if is_recursive { &mut this.recursive } else { &mut this.own };
                *to = Attributes { clear: to.clear | mask, set: to.set & !mask | bits };
            } else if let Some(&(_, flag, is_set)) = FLAGS.iter().find(|it| it.0 == name) {
                this.flags.set(flag, is_set);
            } else if let Some(receives) = receives_mounts(name) {
                this.receives_mounts = receives;
            } else if name == "bind" || name == "rbind" {
                this.bind = Some(name == "rbind" || this.bind == Some(true));
            } else if name == "tmpcopyup" {
                this.copies_up = true;
            } else if REFUSED.contains(&name.as_str()) {
                bail!("the option {name:?} cannot be honoured");
            } else {
                this.data.push(name.clone());
            }
        }
        // Linux ignores the settings of a file system there, but a bare word may be a misspelt flag.
        if let Some(name) = this.data.iter().find(|it| this.bind.is_some() && !it.contains('=')) {
            bail!("the option {name:?} cannot be honoured in a bind mount");
        }
        Ok(this)
    }

    pub fn is_read_only(&self) -> bool {
        (self.own.set | self.recursive.set) & MOUNT_ATTR_RDONLY != 0
    }
}
