//! What writing and reading a `HostFd` in a checkpoint does on a thread. `fd::checkpoint` uses it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::Cell;

pub(crate) struct FdScope {
    /// The numbers that have been written, while somebody collects them.
    pub(crate) recorded: Cell<Option<Vec<i32>>>,
    pub(crate) unowned: Cell<Unowned>,
}

impl FdScope {
    pub(crate) const fn new() -> Self {
        Self { recorded: Cell::new(None), unowned: Cell::new(Unowned::None) }
    }
}

/// The host fds that are waiting for a checkpoint to name them.
#[derive(Default)]
pub(crate) enum Unowned {
    #[default]
    None,
    /// Every fd of a process that starts anew, but for those whose bit is set.
    Inherited(Vec<u64>),
    /// By the number in the checkpoint: the host's number, and whether it has been taken.
    Listed(BTreeMap<i32, (i32, bool)>),
}

impl Unowned {
    /// The host's number for an fd that a checkpoint names, and whether it had been taken before.
    pub(crate) fn take(&mut self, written: i32) -> Option<(i32, bool)> {
        match self {
            Self::None => None,
            Self::Inherited(taken) => {
                let (word, bit) = (usize::try_from(written).ok()? / 64, 1 << (written % 64));
                taken.resize(taken.len().max(word + 1), 0);
                let was_taken = taken[word] & bit != 0;
                taken[word] |= bit;
                Some((written, was_taken))
            }
            Self::Listed(fds) => {
                fds.get_mut(&written).map(|entry| core::mem::replace(entry, (entry.0, true)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inherited_fd_is_handed_out_once() {
        let mut fds = Unowned::Inherited(Vec::new());
        let taken = [130, 2, 130, -1].map(|number| fds.take(number));
        assert_eq!(taken, [Some((130, false)), Some((2, false)), Some((130, true)), None]);
    }
}
