//! What `execve` does to credentials, as in Linux's `bprm_fill_uid` and `cap_bprm_creds_from_file`.

use super::Credentials;
use super::capabilities::{ALL_CAPABILITIES, Capability, SecureBits};
use crate::base::prelude::*;

/// What a program's file gives to whoever executes it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grant {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub capabilities: Option<FileCapabilities>,
}

#[derive(Clone, Copy)]
pub(crate) struct FileCapabilities {
    permitted: u64,
    inheritable: u64,
    is_effective: bool,
}

impl FileCapabilities {
    /// The most bytes in the attribute `security.capability`.
    pub const LONGEST: usize = 24;

    /// `None` if they are for the root of a user namespace.
    pub fn parse(attribute: &[u8]) -> Result<Option<Self>> {
        let (words, rest) = attribute.as_chunks();
        let word = |index: usize| words.get(index).map_or(0, |&word| u32::from_le_bytes(word));
        if !matches!((word(0) >> 24, words.len(), rest), (1, 3, []) | (2, 5, []) | (3, 6, [])) {
            return Err(EINVAL.because("its security.capability is malformed"));
        }
        let set = |low| (u64::from(word(low + 2)) << 32 | u64::from(word(low))) & ALL_CAPABILITIES;
        let this = Self { permitted: set(1), inheritable: set(2), is_effective: word(0) & 1 != 0 };
        Ok((word(5) == 0).then_some(this))
    }
}

/// The credentials of a new program, and what follows from them.
pub(crate) struct Executed {
    pub credentials: Credentials,
    /// `AT_SECURE`: the program has more rights than whoever started it.
    pub is_secure: bool,
    /// The personality must not weaken it.
    pub is_privileged: bool,
}

impl Credentials {
    fn is_root_special(&self) -> bool {
        !self.capabilities.secure_bits.contains(SecureBits::SECBIT_NOROOT)
    }

    /// Whether a program's capabilities could make a difference. For plain root they make none.
    pub fn heeds_file_capabilities(&self) -> bool {
        let sets = &self.capabilities;
        let is_root = self.is_root_special() && self.uid.real == 0 && self.uid.effective == 0;
        !is_root || sets.bounding != ALL_CAPABILITIES || sets.ambient != 0
    }

    /// It `is_watched` by a tracer that is not to see a privileged program.
    pub fn executed(&self, grant: Grant, is_watched: bool) -> Result<Executed> {
        let (old, mut new) = (&self.capabilities, self.clone());
        let (uid, gid) = if self.no_new_privileges { (None, None) } else { (grant.uid, grant.gid) };
        new.uid.effective = uid.unwrap_or(self.uid.effective);
        new.gid.effective = gid.unwrap_or(self.gid.effective);

        let (mut permitted, mut is_effective) = (0, false);
        if let Some(file) = grant.capabilities {
            permitted = old.bounding & file.permitted | old.inheritable & file.inheritable;
            is_effective = file.is_effective;
            if is_effective && file.permitted & !permitted != 0 {
                return Err(EPERM.because("it needs a capability outside the bounding set"));
            }
        }
        // Root acts as if every program had all capabilities, unless it has some of its own.
        let (is_root, acts_as_root) = (self.uid.real == 0, new.uid.effective == 0);
        if self.is_root_special() && (is_root || acts_as_root && grant.capabilities.is_none()) {
            permitted = old.bounding | old.inheritable;
            is_effective |= acts_as_root;
        }

        let has_gained = permitted & !old.permitted != 0;
        let has_other_id =
            new.uid.effective != self.uid.effective || !self.is_in_group(new.gid.effective);
        if (self.no_new_privileges || is_watched) && (has_gained || has_other_id) {
            if self.no_new_privileges || !self.can(Capability::CAP_SETUID) {
                (new.uid.effective, new.gid.effective) = (self.uid.real, self.gid.real);
            }
            permitted &= old.permitted;
        }
        for ids in [&mut new.uid, &mut new.gid] {
            (ids.saved, ids.filesystem) = (ids.effective, ids.effective);
        }
        let sets = &mut new.capabilities;
        if grant.capabilities.is_some() || has_other_id {
            sets.ambient = 0;
        }
        sets.permitted = permitted | sets.ambient;
        sets.effective = if is_effective { sets.permitted } else { sets.ambient };
        sets.secure_bits.remove(SecureBits::SECBIT_KEEP_CAPS);

        let is_elevated = !is_root && (is_effective || sets.permitted != sets.ambient);
        Ok(Executed {
            is_secure: has_other_id || is_elevated || new.acts_as_another(),
            is_privileged: uid.is_some() || gid.is_some() || has_gained,
            credentials: new,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_must_have_the_length_of_its_revision() {
        let parse = |words: &[u32]| {
            let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            let parsed = FileCapabilities::parse(&bytes)?;
            Result::Ok(parsed.map(|it| (it.permitted, it.inheritable, it.is_effective)))
        };
        assert_eq!(parse(&[1 << 24, 5, 6]), Ok(Some((5, 6, false))));
        assert_eq!(parse(&[2 << 24 | 1, 5, 6, 1, 1 << 31]), Ok(Some((1 << 32 | 5, 6, true))));
        assert_eq!(parse(&[3 << 24, 5, 6, 0, 0, 1000]), Ok(None));
        for bad in [&[][..], &[2 << 24, 5, 6], &[4 << 24, 0, 0, 0, 0]] {
            assert_eq!(parse(bad), Err(EINVAL));
        }
    }
}
