//! The names of copies in memory that are mapped in the place of a host's file.

use crate::base::prelude::*;

/// What a copy's name starts with. `tools/cli/src/debug/guest.py` reads these too.
pub(super) const COPY: &str = "noexec ";

/// That of a trusted file. Unlike the other, it cannot be made again from its original.
pub(crate) const CHECKED_COPY: &str = "checked ";

/// The file that a copy stands for, as the host's list of mappings showed it then.
pub(crate) struct Original<'a> {
    /// Its device and inode.
    pub identity: (u64, u64),
    /// The end of a long one is missing.
    pub name: &'a [u8],
}

impl<'a> Original<'a> {
    /// `name` is the host's for a mapped file, which may be a copy.
    pub fn of(name: &'a [u8]) -> Option<Self> {
        Self::behind(COPY, name)
    }

    /// The name for a copy of this kind.
    pub fn name_copy(kind: &str, (device, inode): (u64, u64), name: &[u8]) -> Vec<u8> {
        const LONGEST_NAME: usize = 249;
        let (major, minor) = (libc::major(device), libc::minor(device));
        let mut name =
            [format!("{kind}{major:02x}:{minor:02x} {inode} ").as_bytes(), name].concat();
        name.truncate(LONGEST_NAME);
        name
    }

    pub fn behind(kind: &str, name: &'a [u8]) -> Option<Self> {
        let name = name.strip_prefix(b"/memfd:")?.strip_prefix(kind.as_bytes())?;
        let mut words = name.strip_suffix(b" (deleted)")?.splitn(3, |&byte| byte == b' ');
        let (device, inode, name) = (words.next()?, words.next()?, words.next()?);
        let (major, minor) = str::from_utf8(device).ok()?.split_once(':')?;
        let hex = |text| u32::from_str_radix(text, 16).ok();
        let inode = str::from_utf8(inode).ok()?.parse().ok()?;
        Some(Self { identity: (libc::makedev(hex(major)?, hex(minor)?), inode), name })
    }
}
