//! A host file's status, owner, times and extended attributes. An `O_PATH` fd serves for all of it.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::abi::Timespec;
use crate::broker::{self, Duties, FileChange, Request};
use crate::errno::{E2BIG, EACCES, Result};
use crate::fd::{HostFd, Stat};
use crate::guest::{Sink, Source};
use crate::host::with_c_string;

/// Linux's `struct statx`. A time's nanoseconds are 32 bits followed by 32 zeros, as in a [`Timespec`].
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Statx {
    pub mask: u32,
    pub block_size: u32,
    pub attributes: u64,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub mode: u16,
    pub padding: u16,
    pub inode: u64,
    pub size: u64,
    pub blocks: u64,
    pub attributes_mask: u64,
    pub accessed: Timespec,
    pub born: Timespec,
    pub changed: Timespec,
    pub modified: Timespec,
    /// Major and minor.
    pub special_device: [u32; 2],
    pub device: [u32; 2],
    pub mount_id: u64,
    /// Alignments, limits of atomic writes, and whatever later kernels add.
    pub rest: [u64; 13],
}

impl From<&Stat> for Statx {
    fn from(stat: &Stat) -> Self {
        let split = |device: u64| [libc::major(device), libc::minor(device)];
        Self {
            mask: libc::STATX_BASIC_STATS,
            block_size: stat.block_size as u32,
            links: stat.links as u32,
            uid: stat.uid,
            gid: stat.gid,
            mode: stat.mode as u16,
            inode: stat.inode,
            size: stat.size as u64,
            blocks: stat.blocks as u64,
            accessed: stat.accessed,
            changed: stat.changed,
            modified: stat.modified,
            special_device: split(stat.special_device),
            device: split(stat.device),
            ..Self::default()
        }
    }
}

impl From<&Statx> for Stat {
    fn from(stat: &Statx) -> Self {
        let join = |[major, minor]: [u32; 2]| libc::makedev(major, minor);
        Self {
            block_size: stat.block_size.into(),
            links: stat.links.into(),
            uid: stat.uid,
            gid: stat.gid,
            mode: stat.mode.into(),
            inode: stat.inode,
            size: stat.size as i64,
            blocks: stat.blocks as i64,
            accessed: stat.accessed,
            changed: stat.changed,
            modified: stat.modified,
            special_device: join(stat.special_device),
            device: join(stat.device),
            ..Self::default()
        }
    }
}

/// Linux's `struct statfs`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Statfs {
    pub magic: u64,
    pub block_size: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub files: u64,
    pub free_files: u64,
    pub id: u64,
    pub longest_name: u64,
    pub fragment_size: u64,
    pub flags: u64,
    pub reserved: [u64; 4],
}

const _: () = assert!(size_of::<Statx>() == 256 && size_of::<Statfs>() == 120);

impl HostFd {
    /// The status of the entry `name`, or with an empty name of this file. A link is not followed.
    #[inline]
    pub fn statx(&self, name: &[u8], sync: u32, mask: u32) -> Result<Statx> {
        let flags = sync | (libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) as u32;
        let mut stat = Statx::new_zeroed();
        // SAFETY: reads the name and writes a struct statx.
        with_c_string(name, |name| unsafe {
            host!(SYS_statx, self, name, flags, mask, &raw mut stat)
        })?;
        Ok(stat)
    }

    pub fn statfs(&self) -> Result<Statfs> {
        let mut stat = Statfs::new_zeroed();
        // SAFETY: writes a struct statfs.
        unsafe { host!(SYS_fstatfs, self, &raw mut stat) }?;
        Ok(stat)
    }

    fn by_path(&self, call: impl FnOnce(*const u8) -> Result<u64>) -> Result<usize> {
        with_c_string(self.magic_path().as_bytes(), call).map(|result| result as usize)
    }

    pub(crate) fn ask_to_change(&self, change: FileChange<'_>) -> Result<()> {
        broker::ask(Request::File(change), &[self])
    }

    pub fn set_mode(&self, mode: u32) -> Result<()> {
        if broker::has(Duties::METADATA) {
            return self.ask_to_change(FileChange::Mode(mode));
        }
        // SAFETY: reads the path.
        self.by_path(|path| unsafe { host!(SYS_fchmodat, libc::AT_FDCWD, path, mode) }).map(drop)
    }

    /// `u32::MAX` leaves an id as it is.
    pub fn set_owners(&self, uid: u32, gid: u32) -> Result<()> {
        if broker::has(Duties::METADATA) {
            return self.ask_to_change(FileChange::Owners(uid, gid));
        }
        // SAFETY: reads the empty path.
        unsafe { host!(SYS_fchownat, self, c"".as_ptr(), uid, gid, libc::AT_EMPTY_PATH) }.map(drop)
    }

    /// The times of last access and change, as for `utimensat`.
    pub fn set_times(&self, times: Option<&[Timespec; 2]>) -> Result<()> {
        if broker::has(Duties::METADATA) {
            return self.ask_to_change(FileChange::Times(times.copied()));
        }
        // SAFETY: reads the empty path and the times.
        unsafe { host!(SYS_utimensat, self, c"".as_ptr(), times, libc::AT_EMPTY_PATH) }.map(drop)
    }

    /// Like [`HostFd::set_len`], by the file's permissions and not the fd's. May sleep on a lease.
    pub fn truncate(&self, len: i64) -> Result<()> {
        // SAFETY: reads the path.
        match self.by_path(|path| unsafe { host_blocking!(SYS_truncate, path, len) }) {
            Err(EACCES) if broker::has(Duties::ENTRIES) => {
                self.ask_to_change(FileChange::Length(len))
            }
            result => result.map(drop),
        }
    }

    pub fn attribute(&self, name: &[u8], to: Sink<'_>) -> Result<usize> {
        with_c_string(name, |name| {
            // SAFETY: reads both strings; a sink may be written for its length.
            self.by_path(|path| unsafe { host!(SYS_getxattr, path, name, to.start, to.len) })
        })
    }

    pub fn set_attribute(&self, name: &[u8], value: Source<'_>, flags: u32) -> Result<()> {
        const XATTR_SIZE_MAX: usize = 64 << 10;
        if broker::has(Duties::METADATA) {
            if value.len > XATTR_SIZE_MAX {
                return Err(E2BIG);
            }
            let value = &value.first(XATTR_SIZE_MAX)?;
            return self.ask_to_change(FileChange::SetAttribute { name, value, flags });
        }
        with_c_string(name, |name| {
            // SAFETY: reads both strings; a source may be read for its length.
            self.by_path(|path| unsafe {
                host!(SYS_setxattr, path, name, value.start, value.len, flags)
            })
        })
        .map(drop)
    }

    pub fn list_attributes(&self, to: Sink<'_>) -> Result<usize> {
        // SAFETY: reads the path; a sink may be written for its length.
        self.by_path(|path| unsafe { host!(SYS_listxattr, path, to.start, to.len) })
    }

    pub fn remove_attribute(&self, name: &[u8]) -> Result<()> {
        if broker::has(Duties::METADATA) {
            return self.ask_to_change(FileChange::RemoveAttribute(name));
        }
        with_c_string(name, |name| {
            // SAFETY: reads both strings.
            self.by_path(|path| unsafe { host!(SYS_removexattr, path, name) })
        })
        .map(drop)
    }
}
