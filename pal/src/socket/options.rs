//! Socket options.

use zerocopy::{FromBytes, IntoBytes};

use super::Socket;
use crate::errno::{EINVAL, Result};
use crate::fd::HostFd;
use crate::guest::GuestAddr;

/// A socket option, from the LibOS's table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OptionName {
    pub level: i32,
    pub name: i32,
}

impl Socket<'_> {
    /// Reads an option of `SOL_SOCKET` that has a fixed size.
    pub fn option<T: FromBytes + IntoBytes>(self, name: i32) -> Result<T> {
        let mut value = T::new_zeroed();
        self.own_option(libc::SOL_SOCKET, name, value.as_mut_bytes()).map(|_| value)
    }

    /// Reads an option for the LibOS, and returns its length.
    pub fn own_option(self, level: i32, name: i32, value: &mut [u8]) -> Result<usize> {
        if (level, name) == (libc::SOL_SOCKET, libc::SO_GET_FILTER) {
            return Err(EINVAL);
        }
        // Some options read pointers from here, and write through them.
        value.fill(0);
        let mut len = value.len() as u32;
        // SAFETY: writes at most `len` bytes; the one option that counts otherwise is refused.
        unsafe { host!(SYS_getsockopt, self.0, level, name, value.as_mut_ptr(), &raw mut len) }?;
        Ok(len as usize)
    }

    pub fn set_own_option(self, level: i32, name: i32, value: &[u8]) -> Result<()> {
        // SAFETY: only reads.
        unsafe { host!(SYS_setsockopt, self.0, level, name, value.as_ptr(), value.len()) }.map(drop)
    }

    pub fn has_filter(self) -> bool {
        let (level, name, mut len) = (libc::SOL_SOCKET, libc::SO_GET_FILTER, 0_u32);
        // SAFETY: with no room given, writes only the length.
        unsafe { host!(SYS_getsockopt, self.0, level, name, 0, &raw mut len) }.is_ok() && len != 0
    }

    /// `SO_PEERPIDFD`.
    pub fn peer_pidfd(self) -> Result<HostFd> {
        self.option(libc::SO_PEERPIDFD).map(HostFd)
    }

    /// `getsockopt` with the guest's own pointers.
    pub fn copy_option(self, option: OptionName, value: GuestAddr, len: GuestAddr) -> Result<()> {
        // SAFETY: writes only guest memory.
        unsafe { host!(SYS_getsockopt, self.0, option.level, option.name, value, len) }.map(drop)
    }

    pub fn set_option(self, option: OptionName, value: GuestAddr, len: i32) -> Result<()> {
        // SAFETY: reads only guest memory.
        unsafe { host!(SYS_setsockopt, self.0, option.level, option.name, value, len) }.map(drop)
    }
}
