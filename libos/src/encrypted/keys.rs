//! The keys of encrypted mounts, by name.

use alloc::collections::BTreeMap;

use super::format::Key;
use crate::prelude::*;

/// The keys that a process has set through `/dev/attestation/keys`, over those of the manifest.
pub(crate) type Overrides = BTreeMap<String, Key>;

pub(crate) fn get(task: &Task, name: &str) -> Option<Key> {
    let own = task.process.attributes.lock().keys.get(name).copied();
    own.or_else(|| *task.config().keys.get(name)?)
}

/// Files that are open keep the key that they were opened with.
pub(crate) fn set(task: &Task, name: &str, bytes: &[u8]) -> Result<usize> {
    let key = bytes.try_into().or(Err(EACCES))?;
    task.process.attributes.lock().keys.insert(name.into(), key);
    Ok(bytes.len())
}
