//! Users and groups. They are virtual: they decide what the LibOS allows and reports, and never
//! change the host's.

pub(crate) mod capabilities;
pub(crate) mod ids;

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use self::capabilities::{Capabilities, Capability, SecureBits};
use self::ids::Ids;
use super::prelude::*;
use super::registry::Record;
use super::schema;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub uid: Ids,
    pub gid: Ids,
    /// Sorted.
    pub groups: Vec<u32>,
    pub capabilities: Capabilities,
    pub no_new_privileges: bool,
    /// Others may not look into the process's memory.
    pub is_undumpable: bool,
}

fn shared_ids(ids: &[AtomicU32; 3]) -> [u32; 3] {
    ids.each_ref().map(|id| id.load(Relaxed))
}

impl Credentials {
    /// Those of the first process. User 0 has every capability.
    pub fn new(uid: u32, gid: u32) -> Self {
        let mut credentials = Self { uid: Ids::all(uid), gid: Ids::all(gid), ..Self::default() };
        credentials.executed();
        credentials
    }

    pub fn executed(&mut self) {
        for ids in [&mut self.uid, &mut self.gid] {
            (ids.saved, ids.filesystem) = (ids.effective, ids.effective);
        }
        self.capabilities.executed(self.uid, self.no_new_privileges);
        self.is_undumpable =
            self.uid.real != self.uid.effective || self.gid.real != self.gid.effective;
    }

    pub fn save(self) -> schema::Credentials {
        let Self { uid, gid, groups, capabilities, no_new_privileges, is_undumpable } = self;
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
            is_undumpable,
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
        Self { uid, gid, groups, capabilities, no_new_privileges, is_undumpable }
    }

    /// Lets other processes see them.
    pub fn publish(&self, record: &Record) {
        for (ids, shared) in [(self.uid, &record.uids), (self.gid, &record.gids)] {
            for (id, shared) in [ids.real, ids.effective, ids.saved].into_iter().zip(shared) {
                shared.store(id, Relaxed);
            }
        }
        self.capabilities.publish(record);
        record.is_undumpable.store(self.is_undumpable.into(), Relaxed);
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.effective & capability.bit() != 0
    }

    /// Whether every id of the other process is this one's real id.
    pub fn is_same_as(&self, other: &Record) -> bool {
        shared_ids(&other.uids) == [self.uid.real; 3]
            && shared_ids(&other.gids) == [self.gid.real; 3]
    }

    /// Whether this process may change how the other is scheduled.
    pub fn may_schedule(&self, other: &Record) -> bool {
        shared_ids(&other.uids)[..2].contains(&self.uid.effective)
            || self.can(Capability::CAP_SYS_NICE)
    }

    /// Whether this process may look into the other, as a debugger does.
    pub fn may_inspect(&self, other: &Record) -> bool {
        self.is_same_as(other) && other.is_undumpable.load(Relaxed) == 0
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
            credentials.executed();
            assert_eq!(credentials.can(Capability::CAP_KILL), !no_new_privileges);
        }
    }
}
