//! What the instance knows of inodes beyond what the host keeps: a hash table in a file that all its
//! processes map.
//!
//! There is no lock. A record is written whole before one atomic store makes it known, so a process
//! can be killed at any point. A guest can write anything here, so every offset is checked.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use sedge_pal::ipc::shared::SharedFile;

use super::prelude::*;

/// The file is an array of words: how many are in use, how many the host has room for, the head of
/// each chain, and then the records.
const USED: usize = 0;
const ALLOCATED: usize = 1;
const HEADS: usize = 8;
const CHAINS: usize = 1 << 15;
const FIRST_RECORD: usize = HEADS + CHAINS;
/// The file grows by this many words at a time.
const STEP: usize = 1 << 11;
const MOST_WORDS: usize = 1 << 28;

/// A record is the offset of the next in its chain, the length of its value, its key, and its value.
const NEXT: usize = 0;
const LEN: usize = 1;
const KIND: usize = 2;
const VALUE: usize = 5;
/// The multiplier of Fibonacci hashing.
pub(crate) const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
/// In place of a kind.
const FREE: u64 = 0;
const CLAIMED: u64 = u64::MAX;

/// What a record says. The rest of the word that holds it tells overlays apart.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Owners = 1,
    UnnamedOwners,
    FileCapabilities,
    Overlay,
    OverlayName,
    OverlayInode,
    OverlayStub,
    OverlayPlace,
    OverlayRemap,
    ShownInode,
    ShownDevice,
    TakenInode,
    WatchedPath,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key {
    kind: u64,
    pub id: (u64, u64),
}

impl Key {
    pub fn new(kind: Kind, overlay: u32, id: (u64, u64)) -> Self {
        Self { kind: u64::from(overlay) << 8 | kind as u64, id }
    }

    fn head(self) -> usize {
        let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(GOLDEN);
        let hash = [self.kind, self.id.0, self.id.1].into_iter().fold(0, mix);
        HEADS + (hash >> (64 - CHAINS.ilog2())) as usize
    }
}

/// A record's value. Its length never changes.
pub(crate) type Value = &'static [AtomicU64];

#[derive(Clone, Copy)]
struct Record(&'static [AtomicU64]);

impl Record {
    fn key(self) -> Key {
        let kind = self.0[KIND].load(Acquire);
        Key { kind, id: (self.0[KIND + 1].load(Relaxed), self.0[KIND + 2].load(Relaxed)) }
    }

    fn value(self) -> Value {
        &self.0[VALUE..]
    }

    fn fill(self, key: Key, value: &[u64]) {
        let words = [key.id.0, key.id.1].into_iter().chain(value.iter().copied());
        self.0[KIND + 1..].iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
        self.0[KIND].store(key.kind, Release);
    }
}

#[derive(Serialize, Deserialize)]
pub struct InodeTable(SharedFile);

impl InodeTable {
    /// How many bytes of zeros an empty table has.
    pub const EMPTY_LEN: u64 = (FIRST_RECORD * 8) as u64;

    /// `file` has at least [`Self::EMPTY_LEN`] bytes, and nobody shortens it. It is mapped on first use.
    pub fn new(file: HostFd) -> Result<Self> {
        SharedFile::new(file).map(Self)
    }

    pub fn fd(&self) -> &HostFd {
        self.0.fd()
    }

    /// At least `len` words. Each mapping is four times as long as the one before, and all stay.
    fn words(&self, len: usize) -> Result<&'static [AtomicU64]> {
        if len > MOST_WORDS {
            return Err(ENOSPC.because("the instance's table of inodes is full"));
        }
        self.0.words(1 << len.max(FIRST_RECORD).next_power_of_two().ilog2().next_multiple_of(2))
    }

    fn record(&self, offset: u64) -> Option<Record> {
        let header = self.words(0).ok()?;
        let allocated = header[ALLOCATED].load(Acquire).min(MOST_WORDS as u64) as usize;
        let words = self.words(allocated).ok()?.get(offset as usize..allocated)?;
        let len = words.get(LEN).filter(|_| offset >= FIRST_RECORD as u64)?.load(Relaxed);
        words.get(..VALUE.checked_add(len as usize)?).map(Record)
    }

    /// The newest record first.
    fn chain(&self, first: u64) -> impl Iterator<Item = Record> {
        let next = |record: &Record| self.record(record.0[NEXT].load(Relaxed));
        let first = if first == 0 { None } else { self.record(first) };
        core::iter::successors(first, next).take(MOST_WORDS / CHAINS * 16)
    }

    /// Fails only if the table cannot be mapped.
    pub(crate) fn get(&self, key: Key) -> Result<Option<Value>> {
        let first = self.words(0)?[key.head()].load(Acquire);
        if first == 0 {
            return Ok(None);
        }
        self.words(self.words(0)?[ALLOCATED].load(Acquire) as usize)?;
        Ok(self.chain(first).find(|record| record.key() == key).map(Record::value))
    }

    /// Adds a record, unless there is one with this key. Gives the one that is there afterwards.
    pub(crate) fn insert(&self, key: Key, value: &[u64]) -> Result<Value> {
        let (head, mut made) = (&self.words(0)?[key.head()], None);
        loop {
            let first = head.load(Acquire);
            if let Some(known) = self.get(key)? {
                return Ok(known);
            }
            let claim = |record: &Record| {
                record.value().len() == value.len()
                    && record.0[KIND].compare_exchange(FREE, CLAIMED, AcqRel, Relaxed).is_ok()
            };
            if let Some(free) = self.chain(first).find(claim) {
                free.fill(key, value);
                return Ok(self.get(key)?.unwrap_or(free.value()));
            }
            let (offset, record) = made.map_or_else(|| self.allocate(value.len()), Ok)?;
            made = Some((offset, record));
            record.0[NEXT].store(first, Relaxed);
            record.fill(key, value);
            if head.compare_exchange(first, offset, AcqRel, Relaxed).is_ok() {
                return Ok(record.value());
            }
        }
    }

    /// The host is asked for the room, since a store into a hole of a full disk would be a fault.
    fn allocate(&self, len: usize) -> Result<(u64, Record)> {
        let (header, size) = (self.words(0)?, VALUE + len);
        let used = header[USED].fetch_add(size as u64, Relaxed).min(MOST_WORDS as u64) as usize;
        let (start, end) = (FIRST_RECORD + used, FIRST_RECORD + used + size);
        let (words, allocated) =
            (self.words(end)?, header[ALLOCATED].load(Acquire).max(FIRST_RECORD as u64));
        if allocated < end as u64 {
            let (file, wanted) = (self.0.fd(), end.next_multiple_of(STEP) as u64);
            match file.allocate_own(allocated as i64 * 8, (wanted - allocated) as i64 * 8) {
                // No record lies that far out, and unlike `ftruncate` this cannot shorten the file.
                Err(EOPNOTSUPP) => file.write_all_at(&[0], MOST_WORDS as u64 * 8)?,
                result => result?,
            }
            header[ALLOCATED].fetch_max(wanted, Release);
        }
        words[start + LEN].store(len as u64, Relaxed);
        Ok((start as u64, Record(&words[start..end])))
    }

    /// Its room may be given to another key, so a value that is still held may come to be another's.
    pub(crate) fn remove(&self, key: Key) -> Result<()> {
        let first = self.words(0)?[key.head()].load(Acquire);
        for record in self.chain(first).filter(|record| record.key() == key) {
            let _ = record.0[KIND].compare_exchange(key.kind, FREE, AcqRel, Relaxed);
        }
        Ok(())
    }

    /// Whether all that it claims to have can be read. Gives how many words that is.
    pub(crate) fn check(&self) -> Result<u64> {
        let len = self.0.fd().stat()?.size as u64;
        let claimed = (len >= Self::EMPTY_LEN).then(|| self.words(0)).transpose()?;
        match claimed.map(|header| header[ALLOCATED].load(Acquire)) {
            Some(allocated) if allocated <= len / 8 => {
                self.words(allocated as usize).map(|_| allocated)
            }
            _ => Err(EUCLEAN.because("the table of inodes is damaged")),
        }
    }

    /// Every record of one kind, with its id, in no order. Nothing may change the table meanwhile.
    pub(crate) fn all(&self, kind: Kind, overlay: u32) -> Result<Vec<((u64, u64), Value)>> {
        let (header, allocated) = (self.words(0)?, self.check()?);
        let heads = header[HEADS..FIRST_RECORD].iter().map(|head| head.load(Acquire));
        let records = heads.flat_map(|first| self.chain(first)).take(allocated as usize / VALUE);
        let wanted =
            records.filter(|record| record.key().kind == Key::new(kind, overlay, (0, 0)).kind);
        Ok(wanted.map(|record| (record.key().id, record.value())).collect())
    }
}

/// `bytes` as words, with their length first.
pub(crate) fn pack_bytes(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    core::iter::once(bytes.len() as u64).chain(bytes.chunks(8).map(word))
}

/// The reverse of [`pack_bytes`].
pub(crate) fn unpack_bytes(words: &[AtomicU64]) -> Vec<u8> {
    let mut words = words.iter().map(|word| word.load(Relaxed));
    let len = words.next().unwrap_or(0);
    words.flat_map(u64::to_le_bytes).take(len as usize).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> InodeTable {
        let file = pal::fd::memfd(b"inodes", 0).unwrap();
        file.set_len(InodeTable::EMPTY_LEN as i64).unwrap();
        InodeTable::new(file).unwrap()
    }

    fn key(id: u64) -> Key {
        Key::new(Kind::Owners, 0, (1, id))
    }

    #[test]
    fn records_outlast_growth_and_removed_ones_give_back_their_room() {
        let table = table();
        let read = |id| table.get(key(id)).unwrap().map(|value| value[0].load(Relaxed));
        for id in 0..50_000 {
            table.insert(key(id), &[id * 3]).unwrap();
        }
        assert_eq!(table.insert(key(7), &[0]).unwrap()[0].load(Relaxed), 21);
        assert!((0..50_000).all(|id| read(id) == Some(id * 3)));
        assert_eq!(table.all(Kind::Owners, 0).unwrap().len(), 50_000);
        assert!(table.all(Kind::Owners, 1).unwrap().is_empty());

        let used = table.words(0).unwrap()[USED].load(Relaxed);
        table.remove(key(7)).unwrap();
        assert_eq!(read(7), None);
        table.insert(key(7), &[5]).unwrap();
        assert_eq!((read(7), table.words(0).unwrap()[USED].load(Relaxed)), (Some(5), used));
    }

    #[test]
    fn bytes_come_back_from_words() {
        for bytes in [&b""[..], b"12345678", b"a/b\0\xffcdefgh"] {
            let words = Vec::from_iter(pack_bytes(bytes).map(AtomicU64::new));
            assert_eq!(unpack_bytes(&words), bytes);
        }
    }
}
