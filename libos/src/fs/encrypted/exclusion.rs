//! Keeping users of one file apart. All of it is host locks, which end with whoever holds them.

use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::file::fcntl::{LockCommand, RecordLock};
use zerocopy::{FromZeros, IntoBytes};

use super::EncryptedState;
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;

fn lock(file: &HostFd, command: LockCommand, kind: i32, bytes: Range<i64>) -> Result<RecordLock> {
    let (start, len) = (bytes.start, bytes.end - bytes.start);
    let mut lock = RecordLock { kind: kind as i16, start, len, ..RecordLock::new_zeroed() };
    file.lock_own_record(command, &mut lock).map(|()| lock)
}

/// One of these bytes that another open file has locked.
fn find_locked(file: &HostFd, bytes: Range<i64>) -> Result<Option<i64>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let found = lock(file, LockCommand::TestOpenFile, libc::F_WRLCK, bytes.clone())?;
    Ok((i32::from(found.kind) != libc::F_UNLCK).then_some(found.start.max(bytes.start)))
}

/// Marks a byte for as long as the open file behind `file` lives.
pub(super) fn mark(file: &HostFd, byte: i64) -> Result<()> {
    lock(file, LockCommand::SetOpenFile, libc::F_RDLCK, byte..byte + 1).map(drop)
}

/// Whether another open file has marked any of these bytes.
pub(super) fn is_marked(file: &HostFd, bytes: Range<i64>) -> Result<bool> {
    Ok(find_locked(file, bytes)?.is_some())
}

/// The bytes that stand for the turns.
const CREATION: i64 = 0;
const FILES: Range<i64> = 1..i64::MAX;

/// An open file for a process's next turn. A child must close its copy, or a lock could outlive its holder.
pub(super) type Spare = Mutex<Option<Arc<HostFd>>>;

fn open_turns(task: &Task) -> Result<HostFd> {
    task.rundir().open_or_make(b"encrypted.turns", libc::S_IFREG)
}

/// While this lives, no other thread of the instance has a turn on the same thing.
pub(super) struct Turn<'a> {
    turns: Option<Arc<HostFd>>,
    byte: i64,
    spare: &'a Spare,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let bytes = self.byte..self.byte + 1;
        let unlock =
            |it: &Arc<HostFd>| lock(it, LockCommand::SetOpenFile, libc::F_UNLCK, bytes).is_ok();
        *self.spare.lock() = self.turns.take().filter(unlock);
    }
}

impl<'a> Turn<'a> {
    fn take(task: &'a Task, byte: i64) -> Result<Self> {
        let spare = &task.subsystem::<EncryptedState>().spare;
        let kept = spare.lock().take();
        let turns = kept.map_or_else(|| open_turns(task).map(Arc::new), Ok)?;
        lock(&turns, LockCommand::WaitOpenFile, libc::F_WRLCK, byte..byte + 1)?;
        Ok(Self { turns: Some(turns), byte, spare })
    }

    pub fn on_file(task: &'a Task, (device, inode): (u64, u64)) -> Result<Self> {
        let digest = digest([device, inode].as_bytes());
        Self::take(task, FILES.start + (digest >> 2) as i64)
    }

    /// It lasts from the making of a file until that has its header.
    pub fn on_creation(task: &'a Task) -> Result<Self> {
        Self::take(task, CREATION)
    }
}

/// See [`super::format::Storage::round`]. It also changes as often as Linux writes its cache back.
pub(super) fn round(task: &Task) -> u64 {
    const NANOSECONDS: i64 = 30_000_000_000;
    let ended = task.registry().encrypted_rounds.load(SeqCst);
    ended.wrapping_add((pal::time::clock::monotonic() / NANOSECONDS) as u64)
}

/// Makes every journal of the instance keep its last commit until a checkpoint.
pub(super) fn end_round(task: &Task) -> Result<()> {
    task.registry().encrypted_rounds.fetch_add(1, SeqCst);
    // A turn that has begun may still commit in the old round. They are awaited one by one, since
    // there may never be a moment without any.
    let (turns, mut left) = (open_turns(task)?, Vec::from([FILES]));
    while let Some(bytes) = left.pop() {
        if let Some(byte) = find_locked(&turns, bytes.clone())? {
            Turn::take(task, byte)?;
            left.extend([bytes.start..byte, byte + 1..bytes.end]);
        }
    }
    Ok(())
}

/// Whether this instance may use the file, which it then does until `ciphertext` closes.
///
/// Instances share neither turns nor the guests' locks, so a file is either read by any number of
/// them or written by one. Each marks a byte of its own, among the readers' or the writers'.
pub(super) fn claim(task: &Task, ciphertext: &HostFd, writes: bool) -> Result<bool> {
    const ROOM: i64 = 1 << 60;
    const READERS: i64 = ROOM;
    const WRITERS: i64 = 2 * ROOM;
    let own = (digest(&task.config().instance_id) >> 4) as i64;
    let has_others = |first: i64| {
        Ok(is_marked(ciphertext, first..first + own)?
            || is_marked(ciphertext, first + own + 1..first + ROOM)?)
    };
    mark(ciphertext, own + if writes { WRITERS } else { READERS })?;
    Ok(!(has_others(WRITERS)? || writes && has_others(READERS)?))
}
