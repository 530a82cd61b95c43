//! Mounts of `type = "encrypted"`.
//!
//! An open file is two host fds. The guest's own is on an empty *stand-in* in the instance's
//! directory, and holds the offset, the status flags and the guest's locks. The other is on the
//! ciphertext, which is thus out of reach of any call that does not come through this module.
//!
//! Each call takes its turn on the file, and has stored its change when it returns. So threads and
//! processes need no other agreement, but for the count by which a [`Cache`] goes.
//!
//! A call enters the process's gate, and then takes its turn on the file. The lists of keys, of
//! mappings and of sources are locked last.

mod cache;
mod deferred;
mod exclusion;
mod file;
mod filesystem;
pub mod format;
mod gate;
mod io;
mod keys;
mod mapping;
mod open;
mod rename;
mod session;
mod state;
mod stored;
mod sync;
mod view;

use self::cache::Cache;
use self::deferred::Source;
pub(crate) use self::filesystem::EncryptedFs;
use self::format::{Key, RECOVERY_SUFFIX};
use self::gate::Gate;
use self::keys::Overrides;
pub(crate) use self::keys::attestation;
use self::mapping::SharedMapping;
use crate::base::config::Config;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::vfs::{File, FileSystem, Origin};

/// The guest's open file, on the stand-in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EncryptedFile(#[serde(with = "flat")] Arc<File>);

/// What is behind that, with its key. It is never in an fd table.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ciphertext(Key, #[serde(skip)] Cache);

/// What a process keeps for its encrypted files.
#[derive(Default)]
pub(crate) struct EncryptedState {
    gate: Gate,
    spare: exclusion::Spare,
    keys: Mutex<Overrides>,
    mappings: Mutex<Vec<SharedMapping>>,
    /// By the numbers that the address space knows them by.
    sources: Mutex<Vec<(u64, Source)>>,
}

/// The ciphertext is written without its kind. Damaged bytes could otherwise nest files until the
/// reader ran out of stack.
mod flat {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(file: &File, to: S) -> core::result::Result<S::Ok, S::Error> {
        (&file.host, file.origin, file.downcast::<Ciphertext>()).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> core::result::Result<Arc<File>, D::Error> {
        let (host, origin, kind): (_, _, Option<Ciphertext>) = Deserialize::deserialize(from)?;
        Ok(Arc::new(File::at(
            host,
            origin,
            kind.ok_or_else(|| serde::de::Error::custom("no key"))?,
        )))
    }
}

/// The options of an encrypted mount.
#[derive(Clone, Copy)]
struct Encryption {
    /// The path in the mount's URI, lexically clean. Files are bound to it.
    uri_path: &'static [u8],
    key_name: &'static str,
}

/// Those of the mount that `origin` lies in, if it is encrypted.
fn settings(config: &'static Config, origin: Origin) -> Option<Encryption> {
    let options = &origin.spec(config).filter(|it| it.filesystem == EncryptedFs.name())?.options;
    let key_name = core::str::from_utf8(options.get("key_name")?).ok()?;
    Some(Encryption { uri_path: options.get("uri_path")?, key_name })
}

/// The ciphertext behind an open file, if it is encrypted.
fn ciphertext(file: &File) -> Option<&Arc<File>> {
    file.downcast().map(|EncryptedFile(ciphertext)| ciphertext)
}

/// Such names are the format's, and not the guest's.
fn is_reserved(name: &[u8]) -> bool {
    name.ends_with(RECOVERY_SUFFIX.as_bytes())
}

fn refuse_here(what: &str, error: Errno) -> Errno {
    unsupported(format_args!("{what} in an encrypted mount"), error)
}
