//! Keeping users of one file apart. All of it is host locks, which end with whoever holds them.

use core::ops::Range;

use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::{LockCommand, RecordLock};
use sedge_pal::guest::{Sink, Source};
use zerocopy::{FromZeros, IntoBytes};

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
const ROUNDS: i64 = 1;
const FILES: Range<i64> = 2..i64::MAX;

/// While this lives, no other thread of the instance has a turn on the same thing.
///
/// The file that is locked holds the count of the rounds that have been ended.
pub(super) struct Turn(HostFd);

impl Turn {
    fn take(task: &Task, byte: i64) -> Result<Self> {
        let turns = task.rundir().open_or_make(b"encrypted.turns", libc::S_IFREG)?;
        lock(&turns, LockCommand::WaitOpenFile, libc::F_WRLCK, byte..byte + 1)?;
        Ok(Self(turns))
    }

    pub fn on_file(task: &Task, stat: &Stat) -> Result<Self> {
        let digest = digest([stat.device, stat.inode].as_bytes());
        Self::take(task, FILES.start + (digest >> 2) as i64)
    }

    /// It lasts from the making of a file until that has its header.
    pub fn on_creation(task: &Task) -> Result<Self> {
        Self::take(task, CREATION)
    }

    fn ended_rounds(&self) -> Result<u64> {
        let mut count = 0;
        self.0.read_at(Sink::own(u64::as_mut_bytes(&mut count)), 0).map(|_| count)
    }

    /// See [`super::format::Storage::round`]. It also changes as often as Linux writes its cache back.
    pub fn round(&self) -> Result<u64> {
        const NANOSECONDS: i64 = 30_000_000_000;
        Ok(self.ended_rounds()? + (pal::time::clock::monotonic() / NANOSECONDS) as u64)
    }
}

/// Makes every journal of the instance keep its last commit until a checkpoint.
pub(super) fn end_round(task: &Task) -> Result<()> {
    let turn = Turn::take(task, ROUNDS)?;
    turn.0.write_at(Source::own((turn.ended_rounds()? + 1).as_bytes()), 0)?;
    // A turn that has begun may still commit in the old round. They are awaited one by one, since
    // there may never be a moment without any.
    let mut left = Vec::from([FILES]);
    while let Some(bytes) = left.pop() {
        if let Some(byte) = find_locked(&turn.0, bytes.clone())? {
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
