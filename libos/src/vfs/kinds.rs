//! The registered kinds of file, and how an open file is made again from bytes or from a host fd.

use once_cell::race::OnceRef;
use sedge_pal::fd::Stat;
use serde::{Deserializer, Serializer, de};

use super::file::{Appearance, File, Kind, Operations};
use super::origin::Origin;
use super::saver::{AnySaver, Saving};
use crate::base::path::before_nul;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, quoted, refuse};

/// A kind of file, as it is registered.
pub(crate) struct FileType {
    name: fn() -> &'static str,
    decode: fn(&[u8]) -> Option<Operations>,
    recognize: fn(&Appearance<'_>) -> Option<Operations>,
    load: fn(&[u8]) -> Outcome<Operations>,
    saving: fn() -> Saving,
}

impl FileType {
    pub const fn of<K: Kind>() -> Self {
        Self {
            name: K::name,
            decode: |state| postcard::from_bytes::<K>(state).ok().map(Operations::new),
            recognize: |host| K::recognize(host).map(Operations::new),
            load: |saved| K::load(saved).map(Operations::new),
            saving: K::saving,
        }
    }
}

static TYPES: OnceRef<'static, &[FileType]> = OnceRef::new();

/// The first kind is that of a host fd which no other recognizes.
pub(crate) fn register_file_types(types: &'static &[FileType]) {
    TYPES.get_or_init(|| types);
}

fn types() -> &'static [FileType] {
    TYPES.get().copied().unwrap_or_default()
}

fn find(name: &[u8]) -> Option<&'static FileType> {
    types().iter().find(|known| (known.name)().as_bytes() == name)
}

fn unknown<T>(name: &str) -> Outcome<T> {
    refuse(format_args!("this Sedge knows no file of the kind {name:?}"))
}

/// The kind that saves the object behind an open host fd, or `None` if it is saved as an inode.
pub(crate) fn saver_of(host: &HostFd) -> Outcome<Option<(&'static str, AnySaver)>> {
    let appearance = Appearance::of(host)?;
    let Some(kind) = types().iter().find(|kind| (kind.recognize)(&appearance).is_some()) else {
        return match &appearance.anon_inode[..] {
            [] => Ok(None),
            name => refuse(format_args!("an fd of the kind {} cannot be saved", quoted(name))),
        };
    };
    let name = (kind.name)();
    match (kind.saving)() {
        Saving::By(saver) => Ok(Some((name, saver))),
        Saving::ByInode => Ok(None),
        Saving::Refused => {
            let article = if name.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" };
            refuse(format_args!("{article} {name} cannot be saved"))
        }
    }
}

pub(crate) fn saver_named(name: &str) -> Outcome<AnySaver> {
    match find(name.as_bytes()).map(|kind| (kind.saving)()) {
        Some(Saving::By(saver)) => Ok(saver),
        _ => unknown(name),
    }
}

impl<'a> Appearance<'a> {
    pub fn of(host: &'a HostFd) -> Result<Self> {
        Ok(Self::with(host, host.stat()?))
    }

    fn with(host: &'a HostFd, stat: Stat) -> Self {
        // As a rule Linux gives such a file no type, but some versions call it regular.
        let may_be_anonymous = matches!((stat.file_type(), stat.size), (0, _) | (libc::S_IFREG, 0));
        let name = may_be_anonymous.then(|| host.host_name().ok()).flatten().unwrap_or_default();
        let anon_inode = name.strip_prefix(b"anon_inode:").unwrap_or_default().to_vec();
        Self { host, stat, anon_inode }
    }
}

impl Operations {
    /// The reverse of [`Operations::description`].
    pub(super) fn from_description(description: &[u8]) -> Option<Self> {
        let name = before_nul(description);
        (find(name)?.decode)(description.get(name.len() + 1..).unwrap_or_default())
    }

    fn plain() -> Self {
        let plain = types().first().and_then(|plain| (plain.decode)(&[]));
        plain.expect("the plain kind is registered first, and has no state")
    }

    fn recognize(host: &HostFd) -> Self {
        host.stat().map_or_else(|_| Self::plain(), |stat| Self::recognize_as(host, stat))
    }

    /// `stat` is that of `host`.
    pub(super) fn recognize_as(host: &HostFd, stat: Stat) -> Self {
        let is_plain = match (stat.file_type(), stat.size) {
            (libc::S_IFDIR, _) | (libc::S_IFREG, 1..) => true,
            // It is recognized by its options, of which an `O_PATH` fd has none.
            (libc::S_IFSOCK, _) => false,
            _ => host.is_path().unwrap_or(true),
        };
        if is_plain {
            return Self::plain();
        }
        let appearance = Appearance::with(host, stat);
        types().iter().find_map(|kind| (kind.recognize)(&appearance)).unwrap_or_else(Self::plain)
    }
}

impl File {
    pub(super) fn plain(host: HostFd, origin: Origin) -> Self {
        Self { host, origin, operations: Operations::plain() }
    }

    /// Gives a host fd the kind that its object has.
    #[cold]
    pub fn recognize(host: HostFd, origin: Origin) -> Self {
        Self { operations: Operations::recognize(&host), host, origin }
    }

    pub fn save(&self) -> Outcome<schema::OpenFile> {
        let kind = self.operations().save()?.map(|saved| (self.kind_name().into(), saved));
        Ok(schema::OpenFile { host: self.host.number(), kind, origin: self.origin.into() })
    }

    pub fn load(saved: schema::OpenFile, fds: &mut HostFds) -> Outcome<Arc<Self>> {
        let (host, origin) = (fds.remove(&saved.host).ok_or(EBADF)?, saved.origin.into());
        let Some((name, state)) = saved.kind else {
            return Ok(Arc::new(Self::recognize(host, origin)));
        };
        let Some(kind) = find(name.as_bytes()) else { return unknown(&name) };
        Ok(Arc::new(Self { host, origin, operations: (kind.load)(&state)? }))
    }
}

/// The process that reads it has inherited every [`HostFd`] in there.
impl Serialize for File {
    fn serialize<S: Serializer>(&self, to: S) -> core::result::Result<S::Ok, S::Error> {
        (&self.host, self.origin, self.kind_name(), self.operations.kind.encode()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(from: D) -> core::result::Result<Self, D::Error> {
        let (host, origin, name, state): (_, _, &str, &[u8]) = Deserialize::deserialize(from)?;
        let operations = find(name.as_bytes()).and_then(|kind| (kind.decode)(state));
        Ok(Self { host, origin, operations: operations.ok_or_else(|| de::Error::custom("kind"))? })
    }
}
