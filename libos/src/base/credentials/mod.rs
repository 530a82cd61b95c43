//! Users and groups. They are virtual: they decide what the LibOS allows and reports, and never
//! change the host's.

pub(crate) mod capabilities;
pub(crate) mod exec;
pub(crate) mod ids;
pub(crate) mod shown;

use core::ops::Deref;

use self::capabilities::{ALL_CAPABILITIES, Capabilities, Capability, SecureBits};
use self::ids::Ids;
use self::shown::Shown;
use super::prelude::*;
use super::schema;
use super::span::Span;

/// A thread's.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub uid: Ids,
    pub gid: Ids,
    pub groups: Groups,
    pub capabilities: Capabilities,
    pub no_new_privileges: bool,
    /// A snapshot has them apart from the rest.
    pub keyrings: schema::Keyrings,
}

/// Supplementary groups, sorted. A copy allocates nothing.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Groups(Option<Arc<[u32]>>);

impl From<Vec<u32>> for Groups {
    fn from(mut groups: Vec<u32>) -> Self {
        groups.sort_unstable();
        Self((!groups.is_empty()).then(|| groups.into()))
    }
}

impl Deref for Groups {
    type Target = [u32];

    #[inline]
    fn deref(&self) -> &[u32] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Credentials {
    pub const MOST_GROUPS: usize = 65536;

    /// Those of the first process. User 0 has every capability.
    pub fn new(uid: u32, gid: u32) -> Self {
        let all = if uid == 0 { ALL_CAPABILITIES } else { 0 };
        let capabilities = Capabilities { effective: all, permitted: all, ..Default::default() };
        Self { uid: Ids::all(uid), gid: Ids::all(gid), capabilities, ..Self::default() }
    }

    pub fn save(self, is_undumpable: bool) -> schema::Credentials {
        let Self { uid, gid, groups, capabilities, no_new_privileges, keyrings: _ } = self;
        let groups = groups.to_vec();
        let [uid, gid] = [uid, gid].map(|Ids { real, effective, saved, filesystem }| schema::Ids {
            real,
            effective,
            saved,
            filesystem,
        });
        let Capabilities { effective, permitted, inheritable, bounding, ambient, secure_bits } =
            capabilities;
        let secure_bits = schema::SecureBits(secure_bits.0);
        let capabilities = schema::Capabilities {
            effective,
            permitted,
            inheritable,
            bounding,
            ambient,
            secure_bits,
        };
        schema::Credentials { uid, gid, groups, capabilities, no_new_privileges, is_undumpable }
    }

    pub fn load(saved: schema::Credentials) -> Self {
        let schema::Credentials {
            uid,
            gid,
            groups,
            capabilities,
            no_new_privileges,
            is_undumpable: _,
        } = saved;
        let [uid, gid] = [uid, gid].map(|schema::Ids { real, effective, saved, filesystem }| Ids {
            real,
            effective,
            saved,
            filesystem,
        });
        let schema::Capabilities {
            effective,
            permitted,
            inheritable,
            bounding,
            ambient,
            secure_bits,
        } = capabilities;
        let secure_bits = SecureBits(secure_bits.0);
        let capabilities =
            Capabilities { effective, permitted, inheritable, bounding, ambient, secure_bits };
        let (groups, keyrings) = (groups.into(), schema::Keyrings::default());
        Self { uid, gid, groups, capabilities, no_new_privileges, keyrings }
    }

    /// It points at the groups, and holds for as long as a copy of these credentials lives.
    pub fn shown(&self) -> Shown {
        let Capabilities { effective, permitted, inheritable, bounding, ambient, .. } =
            self.capabilities;
        Shown {
            uid: self.uid,
            gid: self.gid,
            effective,
            permitted,
            inheritable,
            bounding,
            ambient,
            no_new_privileges: self.no_new_privileges.into(),
            groups: Span::of(&self.groups),
            keyrings: self.keyrings,
        }
    }

    #[inline]
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.effective & capability.bit() != 0
    }

    /// Linux's `in_group_p`.
    pub fn is_in_group(&self, gid: u32) -> bool {
        self.gid.filesystem == gid || self.groups.binary_search(&gid).is_ok()
    }

    /// Whether an effective id is not the real one.
    pub fn acts_as_another(&self) -> bool {
        self.uid.real != self.uid.effective || self.gid.real != self.gid.effective
    }

    /// Whether a process that changes to these must be kept from its old user's eyes.
    pub fn is_another_actor_than(&self, old: &Self) -> bool {
        let acting = |of: &Self| [of.uid, of.gid].map(|ids| (ids.effective, ids.filesystem));
        acting(self) != acting(old)
            || self.capabilities.permitted & !old.capabilities.permitted != 0
    }

    /// Whether every id of the other thread is this one's real id.
    pub fn is_same_as(&self, other: &Shown) -> bool {
        other.uid.three() == [self.uid.real; 3] && other.gid.three() == [self.gid.real; 3]
    }

    pub fn may_signal(&self, other: &Shown) -> bool {
        let is_theirs = |id| id == other.uid.real || id == other.uid.saved;
        is_theirs(self.uid.real) || is_theirs(self.uid.effective) || self.can(Capability::CAP_KILL)
    }

    /// Whether this thread may change how the other is scheduled.
    pub fn may_schedule(&self, other: &Shown) -> bool {
        [other.uid.real, other.uid.effective].contains(&self.uid.effective)
            && other.permitted & !self.capabilities.permitted == 0
            || self.can(Capability::CAP_SYS_NICE)
    }

    /// Whether this thread may look into the other, as a debugger does. For `/proc` the ids that
    /// count are those for files.
    pub fn may_inspect(&self, other: &Shown, is_dumpable: bool, is_by_file: bool) -> bool {
        let (uid, gid, capabilities) = match is_by_file {
            true => (self.uid.filesystem, self.gid.filesystem, self.capabilities.effective),
            false => (self.uid.real, self.gid.real, self.capabilities.permitted),
        };
        let is_same = other.uid.three() == [uid; 3] && other.gid.three() == [gid; 3];
        is_same && is_dumpable && other.permitted & !capabilities == 0
            || self.can(Capability::CAP_SYS_PTRACE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn become_user(credentials: &mut Credentials, new: Ids) {
        credentials.capabilities.user_changed(core::mem::replace(&mut credentials.uid, new), new);
    }

    #[test]
    fn only_root_starts_with_capabilities() {
        assert!(Credentials::new(0, 0).can(Capability::CAP_KILL));
        assert!(!Credentials::new(1, 0).can(Capability::CAP_KILL));
    }

    #[test]
    fn capabilities_come_back_while_a_saved_id_is_root() {
        let mut credentials = Credentials::new(0, 0);
        become_user(&mut credentials, Ids { saved: 0, ..Ids::all(1) });
        assert!(!credentials.can(Capability::CAP_KILL));
        become_user(&mut credentials, Ids::all(0));
        assert!(credentials.can(Capability::CAP_KILL));
        become_user(&mut credentials, Ids::all(1));
        assert_eq!(credentials.capabilities.permitted, 0);
    }

    #[test]
    fn execve_gives_root_nothing_back_under_no_new_privs() {
        for no_new_privileges in [false, true] {
            let mut credentials = Credentials { no_new_privileges, ..Credentials::new(0, 0) };
            credentials.capabilities.set([0; 3]).unwrap();
            let credentials =
                credentials.executed(exec::Grant::default(), false).unwrap().credentials;
            assert_eq!(credentials.can(Capability::CAP_KILL), !no_new_privileges);
        }
    }
}
