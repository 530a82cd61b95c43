//! Listing, changing and watching host directories. A name here is one entry, never a path.

use alloc::vec::Vec;

use crate::broker::{self, Duties, EntryChange, Request};
use crate::errno::{EACCES, EXDEV, Result};
use crate::fd::HostFd;
use crate::guest::Sink;
use crate::host::with_c_string;

/// An entry of a directory, which need not exist.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub directory: &'a HostFd,
    pub name: &'a [u8],
}

impl Name<'_> {
    /// Makes `call` with the name. Where Landlock refuses it, the broker is asked for `change`.
    #[inline]
    pub(crate) fn change(
        self,
        (change, other): (EntryChange<'_>, Option<&HostFd>),
        call: impl FnOnce(*const u8) -> Result<u64>,
    ) -> Result<()> {
        match with_c_string(self.name, call) {
            Err(EACCES | EXDEV) if broker::has(Duties::ENTRIES) => {
                let files: Vec<_> = [self.directory].into_iter().chain(other).collect();
                broker::ask(Request::Entry(self.name, change), &files)
            }
            result => result.map(drop),
        }
    }

    pub fn make_directory(self, mode: u32) -> Result<()> {
        // SAFETY: reads the name.
        self.change((EntryChange::MakeDirectory(mode), None), |name| unsafe {
            host!(SYS_mkdirat, self.directory, name, mode)
        })
    }

    pub fn make_node(self, mode: u32, device: u32) -> Result<()> {
        // SAFETY: reads the name.
        self.change((EntryChange::MakeNode(mode, device), None), |name| unsafe {
            host!(SYS_mknodat, self.directory, name, mode, device)
        })
    }

    pub fn make_symlink(self, target: &[u8]) -> Result<()> {
        with_c_string(target, |text| {
            // SAFETY: reads both strings.
            self.change((EntryChange::MakeSymlink(target), None), |name| unsafe {
                host!(SYS_symlinkat, text, self.directory, name)
            })
        })
    }

    /// Gives `file` this name too.
    pub fn make_link(self, file: &HostFd) -> Result<()> {
        with_c_string(file.magic_path().as_bytes(), |old| {
            // SAFETY: reads both strings.
            self.change((EntryChange::MakeLink, Some(file)), |new| unsafe {
                host!(SYS_linkat, libc::AT_FDCWD, old, self.directory, new, libc::AT_SYMLINK_FOLLOW)
            })
        })
    }

    pub fn remove(self, is_directory: bool) -> Result<()> {
        let flags = if is_directory { libc::AT_REMOVEDIR } else { 0 };
        // SAFETY: reads the name.
        self.change((EntryChange::Remove { is_directory }, None), |name| unsafe {
            host!(SYS_unlinkat, self.directory, name, flags)
        })
    }

    pub fn rename(self, to: Self, flags: u32) -> Result<()> {
        let change = EntryChange::Rename { to: to.name, flags };
        with_c_string(to.name, |new| {
            // SAFETY: reads both names.
            self.change((change, Some(to.directory)), |old| unsafe {
                host!(SYS_renameat2, self.directory, old, to.directory, new, flags)
            })
        })
    }
}

/// A new inotify instance.
pub fn inotify(flags: u32) -> Result<HostFd> {
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_inotify_init1, flags | libc::IN_CLOEXEC as u32) })
}

impl HostFd {
    /// Fills `to` with the next `struct linux_dirent64` records.
    pub fn read_entries(&self, to: Sink<'_>) -> Result<usize> {
        // SAFETY: a sink may be written for its length.
        unsafe { host!(SYS_getdents64, self, to.start, to.len) }.map(|len| len as usize)
    }

    /// The rest of the names in a directory, without `.` and `..`.
    pub fn entry_names(&self) -> Result<Vec<Vec<u8>>> {
        const LEN: usize = memoffset::offset_of!(libc::dirent64, d_reclen);
        const NAME: usize = memoffset::offset_of!(libc::dirent64, d_name);
        let (mut names, mut buffer) = (Vec::new(), alloc::vec![0u8; 4096]);
        loop {
            // SAFETY: writes at most the buffer's length.
            let len = unsafe { host!(SYS_getdents64, self, buffer.as_mut_ptr(), buffer.len()) }?;
            let mut entries = &buffer[..len as usize];
            if entries.is_empty() {
                return Ok(names);
            }
            while !entries.is_empty() {
                let entry;
                (entry, entries) =
                    entries.split_at(u16::from_ne_bytes([entries[LEN], entries[LEN + 1]]).into());
                let name = core::ffi::CStr::from_bytes_until_nul(&entry[NAME..]).ok();
                let name = name.map(core::ffi::CStr::to_bytes);
                names.extend(name.filter(|name| !matches!(*name, b"." | b"..")).map(Vec::from));
            }
        }
    }

    /// Makes this inotify instance watch `file`, and returns the watch's number.
    pub fn add_watch(&self, file: &HostFd, mask: u32) -> Result<i32> {
        let mask = mask & !libc::IN_DONT_FOLLOW;
        // SAFETY: reads the path.
        with_c_string(file.magic_path().as_bytes(), |path| unsafe {
            host!(SYS_inotify_add_watch, self, path, mask)
        })
        .map(|watch| watch as i32)
    }

    /// Chooses the number of this inotify instance's next watch.
    pub fn set_next_watch(&self, watch: i32) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { ioctl!(self, crate::allowlist::ioctl::INOTIFY_IOC_SETNEXTWD, watch) }.map(drop)
    }

    pub fn remove_watch(&self, watch: i32) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_inotify_rm_watch, self, watch) }.map(drop)
    }
}
