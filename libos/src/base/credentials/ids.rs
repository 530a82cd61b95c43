//! The four ids of a user or a group, and the rules by which they change.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::prelude::*;

#[derive(
    Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(crate) struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub filesystem: u32,
}

/// -1 leaves an id as it is.
fn given(id: i32) -> Option<u32> {
    (id != -1).then_some(id as u32)
}

fn permit(is_allowed: bool, ids: Ids) -> Result<Ids> {
    if is_allowed { Ok(ids) } else { Err(EPERM) }
}

/// Each rule takes whether the caller has the capability to set any id.
impl Ids {
    pub fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id, filesystem: id }
    }

    /// Real, effective and saved.
    pub fn three(self) -> [u32; 3] {
        [self.real, self.effective, self.saved]
    }

    pub fn holds(self, id: u32) -> bool {
        self.three().contains(&id)
    }

    fn with_effective(self, effective: u32) -> Self {
        Self { effective, filesystem: effective, ..self }
    }

    pub fn set(self, is_privileged: bool, id: i32) -> Result<Self> {
        match given(id).ok_or(EINVAL)? {
            id if is_privileged => Ok(Self::all(id)),
            id => permit(id == self.real || id == self.saved, self.with_effective(id)),
        }
    }

    pub fn set_two(self, is_privileged: bool, real: i32, effective: i32) -> Result<Self> {
        let (real, effective) = (given(real), given(effective));
        let mut new = self.with_effective(effective.unwrap_or(self.effective));
        new.real = real.unwrap_or(self.real);
        if real.is_some() || effective.is_some_and(|effective| effective != self.real) {
            new.saved = new.effective;
        }
        let is_own = [self.real, self.effective].contains(&new.real) && self.holds(new.effective);
        permit(is_privileged || is_own, new)
    }

    pub fn set_three(self, is_privileged: bool, ids: [i32; 3]) -> Result<Self> {
        let ids = ids.map(given);
        let [real, effective, saved] = ids;
        let mut new =
            Self { real: real.unwrap_or(self.real), saved: saved.unwrap_or(self.saved), ..self };
        if new != self || effective.is_some() {
            new = new.with_effective(effective.unwrap_or(self.effective));
        }
        permit(is_privileged || ids.into_iter().flatten().all(|id| self.holds(id)), new)
    }

    pub fn set_filesystem(self, is_privileged: bool, id: i32) -> Self {
        let id = given(id).filter(|&id| is_privileged || self.holds(id));
        Self { filesystem: id.unwrap_or(self.filesystem), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIXED: Ids = Ids { real: 1, effective: 2, saved: 3, filesystem: 2 };

    fn of(ids: Result<Ids>) -> Result<[u32; 4]> {
        ids.map(|ids| [ids.real, ids.effective, ids.saved, ids.filesystem])
    }

    #[test]
    fn setuid_changes_all_ids_only_with_the_capability() {
        assert_eq!(of(MIXED.set(true, 9)), Ok([9; 4]));
        assert_eq!(of(MIXED.set(false, 3)), Ok([1, 3, 3, 3]));
        assert_eq!(of(MIXED.set(false, 2)), Err(EPERM));
        assert_eq!(of(MIXED.set(true, -1)), Err(EINVAL));
    }

    #[test]
    fn setreuid_saves_the_effective_id_unless_that_is_the_real_one() {
        assert_eq!(of(MIXED.set_two(false, -1, 1)), Ok([1, 1, 3, 1]));
        assert_eq!(of(MIXED.set_two(false, 2, 1)), Ok([2, 1, 1, 1]));
        assert_eq!(of(MIXED.set_two(false, 3, -1)), Err(EPERM));
    }

    #[test]
    fn setresuid_may_swap_the_ids_that_it_holds() {
        assert_eq!(of(MIXED.set_three(false, [3, 1, 2])), Ok([3, 1, 2, 1]));
        assert_eq!(of(MIXED.set_three(false, [-1, -1, 4])), Err(EPERM));
    }

    #[test]
    fn setfsuid_ignores_an_id_that_it_may_not_take() {
        assert_eq!(MIXED.set_filesystem(false, 4).filesystem, 2);
        assert_eq!(MIXED.set_filesystem(false, 3).filesystem, 3);
    }
}
