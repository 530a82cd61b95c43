//! Keeping users of one file apart. All of it is host locks, which end with whoever holds them.

use core::ops::Range;

use sedge_pal::control::{LockCommand, RecordLock};
use sedge_pal::fd::Stat;
use sedge_pal::guest::{Sink, Source};
use zerocopy::{FromZeros, IntoBytes};

use crate::notes;
use crate::prelude::*;

fn lock(file: &HostFd, command: LockCommand, kind: i32, bytes: Range<i64>) -> Result<i32> {
    let (start, len) = (bytes.start, bytes.end - bytes.start);
    let mut lock = RecordLock { kind: kind as i16, start, len, ..RecordLock::new_zeroed() };
    file.lock_own_record(command, &mut lock).map(|()| lock.kind.into())
}

/// Marks a byte for as long as the open file behind `file` lives.
pub(super) fn mark(file: &HostFd, byte: i64) -> Result<()> {
    lock(file, LockCommand::SetOpenFile, libc::F_RDLCK, byte..byte + 1).map(drop)
}

/// Whether another open file has marked any of these bytes.
pub(super) fn is_marked(file: &HostFd, bytes: Range<i64>) -> Result<bool> {
    Ok(!bytes.is_empty()
        && lock(file, LockCommand::TestOpenFile, libc::F_WRLCK, bytes)? != libc::F_UNLCK)
}

/// While this lives, no other thread of the instance has a turn on the same thing.
///
/// The file that is locked holds the count of the rounds that have been ended.
pub(super) struct Turn(HostFd);

impl Turn {
    fn take(task: &Task, bytes: Range<i64>) -> Result<Self> {
        let turns = notes::open_or_make(task, b"encrypted.turns", libc::S_IFREG)?;
        lock(&turns, LockCommand::WaitOpenFile, libc::F_WRLCK, bytes)?;
        Ok(Self(turns))
    }

    pub fn on_file(task: &Task, stat: &Stat) -> Result<Self> {
        let byte = 1 + (notes::digest([stat.device, stat.inode].as_bytes()) >> 2) as i64;
        Self::take(task, byte..byte + 1)
    }

    /// It lasts from the making of a file until that has its header.
    pub fn on_creation(task: &Task) -> Result<Self> {
        Self::take(task, 0..1)
    }

    /// Makes it last until the process has ended.
    pub fn keep_for_ever(&self) -> Result<()> {
        self.0.duplicate().map(core::mem::forget)
    }

    fn ended_rounds(&self) -> Result<u64> {
        let mut count = 0;
        self.0.read_at(Sink::own(u64::as_mut_bytes(&mut count)), 0).map(|_| count)
    }

    /// See [`super::format::Storage::round`]. It also changes as often as Linux writes its cache back.
    pub fn round(&self) -> Result<u64> {
        const NANOSECONDS: i64 = 30_000_000_000;
        Ok(self.ended_rounds()? + (pal::clock::monotonic() / NANOSECONDS) as u64)
    }
}

/// Makes every journal of the instance keep its last commit until a checkpoint.
pub(super) fn end_round(task: &Task) -> Result<()> {
    let turn = Turn::take(task, 1..i64::MAX)?;
    turn.0.write_at(Source::own((turn.ended_rounds()? + 1).as_bytes()), 0).map(drop)
}

/// Whether this instance may use the file, which it then does until `ciphertext` closes.
///
/// Instances share neither turns nor the guests' locks, so a file is either read by any number of
/// them or written by one. Each marks a byte of its own, among the readers' or the writers'.
pub(super) fn claim(task: &Task, ciphertext: &HostFd, writes: bool) -> Result<bool> {
    const ROOM: i64 = 1 << 60;
    const READERS: i64 = ROOM;
    const WRITERS: i64 = 2 * ROOM;
    let own = (notes::digest(&task.config().instance_id) >> 4) as i64;
    let has_others = |first: i64| {
        Ok(is_marked(ciphertext, first..first + own)?
            || is_marked(ciphertext, first + own + 1..first + ROOM)?)
    };
    mark(ciphertext, own + if writes { WRITERS } else { READERS })?;
    Ok(!(has_others(WRITERS)? || writes && has_others(READERS)?))
}
