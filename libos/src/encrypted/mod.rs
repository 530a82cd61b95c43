//! Mounts of `type = "encrypted"`.
//!
//! An open file is two host fds. The guest's own is on an empty *stand-in* in the instance's
//! directory, and holds the offset, the status flags and the guest's locks. The other is on the
//! ciphertext, which is thus out of reach of any call that does not come through this module.
//!
//! Nothing is cached between calls. Each takes its turn on the file, checks the header, and has
//! stored its change when it returns, so threads and processes need no other agreement.

mod exclusion;
pub mod format;
mod gate;
mod io;
pub(crate) mod keys;
mod mapping;
mod open;
mod rename;
mod session;
mod stored;
mod sync;
mod view;

pub(crate) use gate::Gate;
pub(crate) use io::{end, fetch, read, resize, size, store, write};
pub(crate) use mapping::{SharedMapping, copy_for_execution, map};
pub(crate) use mapping::{sync_mappings, unmapped};
pub(crate) use open::{create, open, truncate};
pub(crate) use rename::rename;
pub(crate) use sync::{before_exec, before_exit, before_sync, closed, flush};

use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};

use self::format::{Key, RECOVERY_SUFFIX};
use crate::config::{Encryption, Guard};
use crate::fd::Kind;
use crate::prelude::*;
use crate::vfs::Origin;

/// The settings of the mount that `origin` lies in, if it is encrypted.
#[inline]
pub(crate) fn settings(task: &Task, origin: Origin) -> Option<&'static Encryption> {
    match &origin.mount(&task.config().mounts)?.guard {
        Guard::Encryption(settings) => Some(settings),
        _ => None,
    }
}

/// The ciphertext behind an open file, if it is encrypted.
#[inline]
pub(crate) fn ciphertext(file: &File) -> Option<&Arc<File>> {
    match &file.kind {
        Kind::Encrypted(ciphertext) => Some(ciphertext),
        _ => None,
    }
}

/// Such names are the format's, and not the guest's.
pub(crate) fn is_reserved(name: &[u8]) -> bool {
    name.ends_with(RECOVERY_SUFFIX.as_bytes())
}

/// Empties `entry` if it is a directory that holds only recovery files, which no listing shows.
pub(crate) fn before_removal(entry: Name<'_>) {
    let how = OpenHow::new(libc::O_RDONLY | libc::O_DIRECTORY | libc::O_NOFOLLOW);
    let how = OpenHow { resolve: libc::RESOLVE_NO_SYMLINKS, ..how };
    let Ok(directory) = &path::open_own_at(entry.directory, entry.name, how) else { return };
    let names = directory.entry_names().unwrap_or_default();
    if names.iter().all(|name| is_reserved(name)) {
        names.iter().for_each(|name| _ = Name { directory, name }.remove(false));
    }
}

/// The key that `file` was opened with, or else its mount's as of now.
fn key_of(task: &Task, file: &File) -> Option<Key> {
    match file.kind {
        Kind::Ciphertext(key) => Some(key),
        _ => keys::get(task, &settings(task, file.origin)?.key_name),
    }
}
