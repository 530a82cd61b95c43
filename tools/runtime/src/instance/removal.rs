//! Removes a tree that a guest has made, and may still be changing.
//!
//! No link is followed and `..` is never used. Deeper directories are moved to the top before they
//! are emptied, so a tree of any depth takes a few fds and no stack.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmod, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};

/// Opens a directory, and gives back the rights that the guest may have taken from its owner.
fn unlock(parent: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = openat(parent, name, flags, Mode::empty())?;
    chmod(format!("/proc/self/fd/{}", directory.as_raw_fd()), Mode::RWXU)?;
    Ok(directory)
}

fn names(directory: &OwnedFd) -> Vec<CString> {
    let listing = openat(directory, ".", OFlags::CLOEXEC, Mode::empty()).and_then(Dir::new);
    let entries = listing.into_iter().flatten().map_while(Result::ok);
    entries
        .map(|entry| entry.file_name().to_owned())
        .filter(|name| ![c".", c".."].contains(&name.as_c_str()))
        .collect()
}

/// Removes a file or an empty directory.
fn remove(directory: &OwnedFd, name: &CStr) -> Result<()> {
    unlinkat(directory, name, AtFlags::empty()).or_else(|error| match error {
        Errno::ISDIR => unlinkat(directory, name, AtFlags::REMOVEDIR),
        _ => Err(error),
    })
}

/// Removes as much as it can of a directory of any depth, and follows no link.
pub fn remove_tree(path: &Path) {
    let Ok(top) = unlock(CWD, path) else { return };
    let mut left = names(&top);
    while let Some(name) = left.pop() {
        if remove(&top, &name).is_ok() {
            continue;
        }
        let Ok(directory) = unlock(&top, &name) else { continue };
        for child in names(&directory).iter().filter(|child| remove(&directory, child).is_err()) {
            let lifted = unlock(&directory, child).and_then(rustix::fs::fstat).and_then(|stat| {
                let unique = CString::new(format!("lifted{}", stat.st_ino)).unwrap_or_default();
                renameat(&directory, child, &top, &unique).map(|()| unique)
            });
            left.extend(lifted);
        }
        let _ = remove(&top, &name);
    }
    let _ = std::fs::remove_dir(path);
}
