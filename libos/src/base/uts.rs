//! The instance's host name and domain name. One that a guest has set is a note in the shared
//! directory.

use sedge_pal::system::machine::Name;
use zerocopy::{FromBytes, IntoBytes};

use super::instance::Instance;
use super::prelude::*;

#[derive(Clone, Copy)]
pub(crate) enum UtsName {
    Host,
    Domain,
}

/// A snapshot keeps both.
pub(crate) fn keeps_note(name: &[u8]) -> bool {
    [UtsName::Host, UtsName::Domain].iter().any(|it| it.note() == name)
}

impl UtsName {
    pub const LONGEST: usize = 64;

    fn note(self) -> &'static [u8] {
        match self {
            Self::Host => b"uts.hostname",
            Self::Domain => b"uts.domainname",
        }
    }

    /// As the instance started.
    pub fn first(self, instance: &Instance) -> Name {
        Name::new(match self {
            Self::Host => &instance.config.hostname,
            Self::Domain => {
                instance.config.container.as_ref().map_or(b"(none)", |it| &it.domainname[..])
            }
        })
    }

    /// What a guest has set, if one has.
    pub fn given(self, instance: &Instance) -> Option<Name> {
        let note = Name::read_from_bytes(&instance.rundir.read(self.note()).ok()?).ok()?;
        Some(Name::new(note.text()))
    }

    pub fn give(self, instance: &Instance, text: &[u8]) -> Result<()> {
        instance.rundir.write(self.note(), Name::new(text).as_bytes())
    }
}
