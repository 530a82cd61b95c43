//! The keys of encrypted mounts, by name.

use alloc::collections::BTreeMap;

use super::Ciphertext;
use super::EncryptedState;
use super::format::Key;
use crate::base::prelude::*;
use crate::fs::kernfs::Item;
use crate::process::Task;
use crate::vfs::File;

/// The keys that a process has set through `/dev/attestation/keys`, over those of the manifest.
pub(super) type Overrides = BTreeMap<String, Key>;

pub(super) fn get(task: &Task, name: &str) -> Option<Key> {
    let own = task.subsystem::<EncryptedState>().keys.lock().get(name).copied();
    own.or_else(|| *task.config().keys.get(name)?)
}

/// Files that are open keep the key that they were opened with.
fn set(task: &Task, name: &str, bytes: &[u8]) -> Result<usize> {
    let key = bytes.try_into().or(Err(EACCES))?;
    task.subsystem::<EncryptedState>().keys.lock().insert(name.into(), key);
    Ok(bytes.len())
}

/// The key that `file` was opened with, or else its mount's as of now.
pub(super) fn of_file(task: &Task, file: &File) -> Option<Key> {
    let opened_with = file.downcast().map(|&Ciphertext(key, _)| key);
    opened_with.or_else(|| get(task, super::settings(task.config(), file.origin)?.key_name))
}

/// `/dev/attestation`.
pub(crate) fn attestation<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    let keys = &task.config().keys;
    Ok(match *names {
        _ if keys.is_empty() => return Err(ENOENT),
        [] => Item::directory_of("keys"),
        ["keys"] => Item::directory(|| Ok(keys.keys().cloned().collect())),
        ["keys", name] if keys.contains_key(name) => {
            Item::text(move || Ok(get(task, name).map_or(Vec::new(), Vec::from)))
                .with_writer(move |bytes| set(task, name, bytes))
        }
        _ => return Err(ENOENT),
    })
}
