//! The index of an unpacked image: every name with its status, as the image gives it.
//!
//! The tree beside it only holds the content. There each file is its user's, and a device, FIFO or
//! socket is an empty regular file. docs/images.md has the layout.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use core::cmp::Ordering;
use core::hash::BuildHasher;

use once_cell::race::OnceBox;
use rustc_hash::FxBuildHasher;
use sedge_pal::fd::Stat;
use sedge_pal::ipc::shared::{ReadOnly, SharedFile};
use sedge_pal::time::clock::Timespec;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::owners::Owners;
use crate::base::path::{names, split_last};
use crate::base::prelude::*;
use crate::vfs::DirEntry;

const MAGIC: [u8; 16] = *b"sedge index 1\n\0\0";

/// Names with their values.
pub type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

/// One name of an image.
#[derive(Clone, Debug, Default)]
pub struct Item {
    pub owners: Owners,
    /// Of a regular file.
    pub size: u64,
    /// In seconds and nanoseconds.
    pub modified: (i64, u32),
    /// Of a symbolic link.
    pub target: Vec<u8>,
    /// The same for all the names of one file, and for no other.
    pub inode: u64,
    pub xattrs: Xattrs,
}

/// The start and the length of some bytes in the file, or of some entries.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Extent(u32, u32);

/// The entries follow [`MAGIC`], the root first. Those of a directory lie together, sorted by name.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Entry {
    name: Extent,
    /// A directory's entries, or a link's target.
    content: Extent,
    /// Encoded [`Xattrs`], or nothing.
    xattrs: Extent,
    size: u64,
    seconds: i64,
    nanoseconds: u32,
    inode: u32,
    links: u32,
    mode: u32,
    uid: u32,
    gid: u32,
    special_device: u32,
    reserved: u32,
}

/// Where an entry lies, and so the extent of its name.
fn place_of(number: u32) -> usize {
    MAGIC.len() + number as usize * size_of::<Entry>()
}

fn is_directory(mode: u32) -> bool {
    mode & libc::S_IFMT == libc::S_IFDIR
}

/// The index of these items, by their paths from the root without a leading slash. The root's is
/// empty, and every item's directory is among them. `None` if it would be longer than 4 GiB.
pub fn build(items: &BTreeMap<Vec<u8>, Item>) -> Option<Vec<u8>> {
    let (mut children, mut links) =
        (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, (u32, u32)>::new());
    for (number, (path, item)) in (1..).zip(items) {
        links.entry(item.inode).or_insert((number, 0)).1 += 1;
        if !path.is_empty() {
            let parent = split_last(path).0;
            children
                .entry(parent.strip_suffix(b"/").unwrap_or(parent))
                .or_default()
                .push(&path[..]);
        }
    }
    let text_start = MAGIC.len() + items.len() * size_of::<Entry>();
    let (mut order, mut entries, mut text) = (vec![&b""[..]], Vec::new(), Vec::new());
    let mut store = |bytes: &[u8]| {
        let start = text_start + text.len();
        text.extend_from_slice(bytes);
        Extent(start as u32, bytes.len() as u32)
    };
    while let Some(&path) = order.get(entries.len()) {
        let Item { owners, size, modified, target, inode, xattrs } = items.get(path)?;
        let Owners { uid, gid, mode, special_device } = *owners;
        let ((inode, mut links), mut size) = (links[inode], *size);
        let mut content = store(target);
        if is_directory(mode) {
            let own = children.remove(path).unwrap_or_default();
            links =
                2 + own.iter().filter(|&&it| is_directory(items[it].owners.mode)).count() as u32;
            (content, size) = (Extent(order.len() as u32, own.len() as u32), 4096);
            order.extend(own);
        } else if !target.is_empty() {
            size = target.len() as u64;
        }
        let xattrs =
            if xattrs.is_empty() { Vec::new() } else { postcard::to_allocvec(xattrs).ok()? };
        entries.push(Entry {
            name: store(split_last(path).1),
            content,
            xattrs: store(&xattrs),
            size,
            seconds: modified.0,
            nanoseconds: modified.1,
            inode,
            links,
            mode,
            uid,
            gid,
            special_device,
            reserved: 0,
        });
    }
    let fits = entries.len() == items.len() && u32::try_from(text_start + text.len()).is_ok();
    fits.then(|| [&MAGIC, entries.as_bytes(), &text].concat())
}

/// The directories in which a process has lately looked for a name, by their paths. An index never
/// changes, so they stay right. A new one takes the place of an old one.
#[derive(Default)]
pub(super) struct Directories(OnceBox<[Slot; Self::KEPT]>);

type Slot = Mutex<(Vec<u8>, Entry)>;

impl Directories {
    const KEPT: usize = 64;

    fn slot(&self, path: &[u8]) -> &Slot {
        let slots = self.0.get_or_init(|| Box::new(core::array::from_fn(|_| Slot::default())));
        &slots[FxBuildHasher.hash_one(path) as usize % Self::KEPT]
    }
}

/// An index as a process has mapped it. It may be damaged, which gives `EIO`.
#[derive(Clone, Copy)]
pub(super) struct Index(ReadOnly);

impl Index {
    pub fn map(file: &SharedFile) -> Result<Self> {
        file.read_only().map(Self)
    }

    pub fn check(self) -> Result<()> {
        if self.0.get(0) == Some(MAGIC) { self.entry(0).map(drop) } else { Err(EIO) }
    }

    #[inline]
    fn entry(self, number: u32) -> Result<Entry> {
        self.0.get(place_of(number)).ok_or(EIO)
    }

    fn bytes(self, Extent(start, len): Extent) -> Result<impl Iterator<Item = u8>> {
        self.0.bytes(start as usize, len as usize).ok_or(EIO)
    }

    fn child(self, directory: &Entry, name: &[u8]) -> Result<Entry> {
        let Extent(mut first, mut count) = directory.content;
        match directory.mode & libc::S_IFMT {
            libc::S_IFDIR => {}
            libc::S_IFLNK => return Err(ELOOP),
            _ => return Err(ENOTDIR),
        }
        while count > 0 {
            let middle = first.checked_add(count / 2).ok_or(EIO)?;
            let Extent(start, len) = self.0.get(place_of(middle)).ok_or(EIO)?;
            match self.0.compare(start as usize, len as usize, name).ok_or(EIO)? {
                Ordering::Equal => return self.entry(middle),
                Ordering::Less => (first, count) = (middle + 1, count - count / 2 - 1),
                Ordering::Greater => count /= 2,
            }
        }
        Err(ENOENT)
    }

    /// Like [`Self::walk`], by way of what `known` holds of this index.
    pub fn find(self, known: &Directories, path: &[u8]) -> Result<Entry> {
        let (above, name) = match split_last(path) {
            (above @ [_, ..], name) if name != b"." && !name.ends_with(b"/") => (above, name),
            _ => return self.walk(path),
        };
        let Some(mut slot) = known.slot(above).try_lock() else { return self.walk(path) };
        if slot.0 != above {
            slot.1 = self.walk(above)?;
            above.clone_into(&mut slot.0);
        }
        self.child(&slot.1, name)
    }

    fn walk(self, path: &[u8]) -> Result<Entry> {
        names(path).try_fold(self.entry(0)?, |directory, name| self.child(&directory, name))
    }

    pub fn children(self, directory: &Entry) -> Result<Vec<DirEntry>> {
        if !is_directory(directory.mode) {
            return Err(ENOTDIR);
        }
        let Extent(first, count) = directory.content;
        // The count may be damaged.
        let mut all = Vec::with_capacity(count.min(1 << 12) as usize);
        for number in first..first.saturating_add(count) {
            let Entry { name, inode, mode, .. } = self.entry(number)?;
            all.push(DirEntry { name: self.bytes(name)?.collect(), inode: inode.into(), mode });
        }
        Ok(all)
    }

    pub fn target(self, link: &Entry) -> Result<Vec<u8>> {
        match link.mode & libc::S_IFMT {
            libc::S_IFLNK => Ok(self.bytes(link.content)?.collect()),
            _ => Err(EINVAL),
        }
    }

    pub fn xattrs(self, entry: &Entry) -> Result<Xattrs> {
        match &Vec::from_iter(self.bytes(entry.xattrs)?)[..] {
            [] => Ok(Vec::new()),
            bytes => postcard::from_bytes(bytes).or(Err(EIO)),
        }
    }
}

impl Entry {
    #[inline]
    pub fn stat(&self) -> Stat {
        let time = Timespec { seconds: self.seconds, nanoseconds: self.nanoseconds.into() };
        let has_blocks = self.mode & libc::S_IFMT != libc::S_IFLNK;
        Stat {
            inode: self.inode.into(),
            links: self.links.into(),
            mode: self.mode,
            uid: self.uid,
            gid: self.gid,
            special_device: self.special_device.into(),
            size: self.size as i64,
            block_size: 4096,
            blocks: if has_blocks { self.size.div_ceil(4096) as i64 * 8 } else { 0 },
            accessed: time,
            modified: time,
            changed: time,
            ..Stat::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_gives_back_what_it_was_built_from() {
        let item = |path: &str, mode, inode, target: &str| {
            let owners = Owners { uid: 7, mode, ..Owners::default() };
            (path.into(), Item { owners, inode, target: target.into(), ..Item::default() })
        };
        let items = BTreeMap::from([
            item("", libc::S_IFDIR, 1, ""),
            item("a", libc::S_IFDIR, 2, ""),
            item("a.b", libc::S_IFREG, 3, ""),
            item("a/twin", libc::S_IFREG, 3, ""),
            item("link", libc::S_IFLNK, 4, "a"),
        ]);
        let file = pal::fd::memfd(b"index", 0).unwrap();
        file.write_all(&build(&items).unwrap()).unwrap();
        let index = Index::map(&SharedFile::new(file).unwrap()).unwrap();
        let known = &Directories::default();
        let stat = |path: &[u8]| index.find(known, path).map(|it| (it.inode, it.links, it.uid));
        assert_eq!(stat(b""), Ok((1, 3, 7)));
        assert_eq!([stat(b"a.b"), stat(b"a/twin")], [Ok((3, 2, 7)); 2]);
        let errors = [&b"b"[..], b"a.b/c", b"link/twin"].map(|path| stat(path).unwrap_err());
        assert_eq!(errors, [ENOENT, ENOTDIR, ELOOP]);
        assert_eq!(index.target(&index.find(known, b"link").unwrap()), Ok(b"a".to_vec()));
    }
}
