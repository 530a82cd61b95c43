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
mod io;
pub(crate) mod keys;
mod mapping;
mod open;
mod rename;
mod session;
mod stored;
mod view;

pub(crate) use io::{end, left, read, resize, seek, send, size, write};
pub(crate) use mapping::{SharedMapping, copy_for_execution, flush, leave_mappings, map};
pub(crate) use mapping::{name_of_copy, sync_mappings, unmapped};
pub(crate) use open::{create, open, truncate};
pub(crate) use rename::rename;

use self::format::{JOURNAL_SUFFIX, Key};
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
pub(crate) fn is_journal(name: &[u8]) -> bool {
    name.ends_with(JOURNAL_SUFFIX.as_bytes())
}

/// The key that `file` was opened with, or else its mount's as of now.
fn key_of(task: &Task, file: &File) -> Option<Key> {
    match file.kind {
        Kind::Ciphertext(key) => Some(key),
        _ => keys::get(task, &settings(task, file.origin)?.key_name),
    }
}
