//! The owners, mode and type that a guest sees of a host inode, where the host cannot hold them.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::fd::Stat;

use super::inode_table::{InodeTable, Key, Kind};
use super::prelude::*;

/// Kept changes and snapshots store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owners {
    pub uid: u32,
    pub gid: u32,
    /// As in `st_mode`. A device is an empty regular file on the host.
    pub mode: u32,
    /// A device's number, as `mknod` takes it.
    pub special_device: u32,
}

/// `identity` is the host's device and inode.
fn key(identity: (u64, u64)) -> Key {
    Key::new(Kind::Owners, 0, identity)
}

impl Owners {
    pub fn of(stat: &Stat) -> Self {
        let &Stat { uid, gid, mode, special_device, .. } = stat;
        Self { uid, gid, mode, special_device: special_device as u32 }
    }

    pub(crate) fn apply(self, stat: &mut Stat) {
        (stat.uid, stat.gid, stat.mode) = (self.uid, self.gid, self.mode);
        stat.special_device = self.special_device.into();
    }

    pub(crate) fn recorded(table: &InodeTable, identity: (u64, u64)) -> Result<Option<Self>> {
        let Some([ids, kind, ..]) = table.get(key(identity))? else { return Ok(None) };
        let halves = |word: u64| ((word >> 32) as u32, word as u32);
        let ((uid, gid), (mode, special_device)) =
            (halves(ids.load(Relaxed)), halves(kind.load(Relaxed)));
        Ok(Some(Self { uid, gid, mode, special_device }))
    }

    pub(crate) fn record(self, table: &InodeTable, identity: (u64, u64)) -> Result<()> {
        let word = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let words = [word(self.uid, self.gid), word(self.mode, self.special_device)];
        let value = table.insert(key(identity), &words)?;
        value.iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
        Ok(())
    }

    pub(crate) fn forget(table: &InodeTable, identity: (u64, u64)) -> Result<()> {
        table.remove(key(identity))
    }
}
