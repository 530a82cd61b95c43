//! Holding a trusted file to its hash for as long as it is open.
//!
//! Hashing the whole file passes through one state of SHA-256 at the end of each *chunk*. These are
//! kept in the instance's directory, and a chunk is right if it leads from one to the next.

use core::ops::Range;

use sedge_pal::cpu::with_vector_registers;
use sedge_pal::guest::Sink;
use sha2::digest::common::hazmat::{SerializableState, SerializedState};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, IntoBytes};

use super::table::Hash;
use crate::base::abi::Quoted;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::copy::check_limit;

type State = SerializedState<Sha256>;
const STATE: usize = size_of::<State>();
/// How much is read at a time, unless a chunk is larger.
const BATCH: u64 = 256 << 10;

/// The content that an open file must show.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub hash: Hash,
    pub size: u64,
}

impl Pin {
    pub(crate) fn new(hash: Hash, size: u64) -> Self {
        Self { hash, size }
    }

    /// It grows with the file, so that the states never take more than a few megabytes.
    fn chunk(&self) -> u64 {
        (self.size >> 17).next_power_of_two().max(16 << 10)
    }

    /// The name of a note about this content.
    pub(crate) fn note(&self, ending: &str) -> Vec<u8> {
        let [high, low] = <[u128; 2]>::read_from_bytes(&self.hash).unwrap_or_default();
        format!("trusted.{high:x}.{low:x}.{ending}").into_bytes()
    }

    /// Gives `each` the offset and the bytes of the chunks that hold `range`, in batches. `EPERM` if
    /// the file has become shorter.
    fn batches(
        &self,
        file: &HostFd,
        range: &Range<u64>,
        mut each: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        /// For a file that is open with `O_DIRECT`.
        const ALIGN: usize = 4096;
        let chunk = self.chunk();
        let (start, end) = (range.start - range.start % chunk, range.end.next_multiple_of(chunk));
        let step = (end - start).min(BATCH).max(chunk) as usize;
        let mut room = vec![0; step + ALIGN];
        let skipped = room.as_ptr().align_offset(ALIGN);
        for offset in (start..range.end).step_by(step) {
            let bytes = &mut room[skipped..][..step.min((end - offset) as usize)];
            let len = (self.size - offset).min(bytes.len() as u64) as usize;
            if file.read_at(Sink::own(bytes), offset as i64)? < len {
                return Err(EPERM);
            }
            each(offset, &bytes[..len])?;
        }
        Ok(())
    }

    /// Hashes all of `file`, and keeps the states. `EPERM` if it has other content. It must run where
    /// vector registers are free.
    pub(crate) fn verify(&self, task: &Task, file: &HostFd) -> Result<()> {
        let (mut hasher, mut states) = (Sha256::new(), Vec::new());
        self.batches(file, &(0..self.size), |_, bytes| {
            for chunk in bytes.chunks(self.chunk() as usize) {
                states.extend_from_slice(&hasher.serialize());
                hasher.update(chunk);
            }
            Ok(())
        })?;
        if hasher.finalize()[..] != self.hash {
            return Err(EPERM);
        } else if states.len() > STATE {
            check_limit(states.len() as u64)?;
            task.rundir().write(&self.note("states"), &states)?;
        }
        Ok(())
    }

    /// The state before each of these chunks, as far as there are chunks.
    fn states(&self, task: &Task, file: &HostFd, chunks: Range<u64>) -> Result<Vec<u8>> {
        let count = self.size.div_ceil(self.chunk());
        if count == 1 {
            return Ok(Sha256::new().serialize().to_vec());
        }
        let mut states = vec![0; (chunks.end.min(count) - chunks.start) as usize * STATE];
        let mut read = || {
            let note = task.rundir().open(&self.note("states"), libc::O_RDONLY)?;
            let len = note.read_at(Sink::own(&mut states), chunks.start as i64 * STATE as i64)?;
            if len == states.len() { Ok(()) } else { Err(EIO) }
        };
        // A restored instance starts without them.
        read().or_else(|_| self.verify(task, file).and_then(|()| read()))?;
        Ok(states)
    }

    /// Gives `each` the content in `range`, piece by piece with its offset, once it is checked.
    pub(crate) fn read(
        &self,
        task: &Task,
        file: &HostFd,
        range: Range<u64>,
        mut each: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (range, chunk) = (range.start..range.end.min(self.size), self.chunk());
        if range.is_empty() {
            return Ok(());
        }
        let check = |offset: u64, bytes: &[u8]| {
            let (first, count) = (offset / chunk, (bytes.len() as u64).div_ceil(chunk));
            let states = self.states(task, file, first..first + count + 1)?;
            let before = State::try_from(&states[..STATE]).or(Err(EIO))?;
            let hasher = Sha256::deserialize(&before).or(Err(EIO))?.chain_update(bytes);
            let is_right = match &states[count as usize * STATE..] {
                [] => hasher.finalize().as_bytes() == self.hash,
                after => hasher.serialize()[..] == *after,
            };
            if is_right { Ok(()) } else { Err(EPERM) }
        };
        let outcome = self.batches(file, &range, |offset, bytes| {
            with_vector_registers(|| check(offset, bytes))?;
            let (start, end) =
                (range.start.max(offset), range.end.min(offset + bytes.len() as u64));
            each(start, &bytes[(start - offset) as usize..(end - offset) as usize])
        });
        if outcome != Err(EPERM) {
            return outcome;
        }
        let name = file.host_name().unwrap_or_default();
        let path = Quoted(&name);
        tracing::error!(%path, "{path} has changed, and no longer has its hash in sgx.trusted_files");
        Err(EIO)
    }
}
