//! Files in memory that are mapped or executed in the place of a host's file, whose own bytes the
//! guest must not see.

use sedge_pal::file::fcntl::Control;

use crate::prelude::*;

/// What the name of an encrypted file's copy starts with. The file's guest path follows.
pub(crate) const DECRYPTED: &[u8] = b"decrypted:";

/// The guest's path of the file that the host's `name` is a decrypted copy of.
pub(crate) fn original(name: &[u8]) -> Option<&[u8]> {
    let path = name.strip_prefix(b"/memfd:")?.strip_prefix(DECRYPTED)?;
    Some(path.strip_suffix(b" (deleted)").unwrap_or(path))
}

/// A sealed file that holds what `fill` has written.
pub(crate) fn make(name: &[u8], fill: impl FnOnce(&HostFd) -> Result<()>) -> Result<HostFd> {
    const LONGEST_NAME: usize = 249;
    const SEALS: i32 = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
    let name = &name[..name.len().min(LONGEST_NAME)];
    let copy = pal::fd::memfd(name, libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING)?;
    fill(&copy)?;
    copy.control(Control::AddSeals, SEALS as u64)?;
    copy.reopen_own(libc::O_RDONLY)
}
