//! What must hold for any input. The fuzz targets share these. Each returns whether it was accepted.

use std::cell::RefCell;

use sedge_libos::encrypted_format::{Contents, Instance, NODE, Node, Storage};
use sedge_libos::parsers;
use sedge_pal::Result;

pub fn elf(bytes: &[u8]) -> bool {
    let Some(segments) = parsers::elf_segments(bytes) else { return false };
    assert!(!segments.is_empty());
    assert!(segments.iter().all(|segment| segment.start < segment.end && segment.end < 1 << 47));
    true
}

/// Reading never panics.
pub fn checkpoint(bytes: &[u8]) -> bool {
    // Few random inputs get as far as the memory map, so that is read by itself too.
    parsers::is_memory_map(bytes);
    parsers::is_snapshot_state(bytes);
    parsers::is_checkpoint(bytes)
}

/// Reading and using never panic, and an object that was read can be written back.
pub fn ipc(bytes: &[u8]) -> bool {
    parsers::is_ipc_message(bytes)
}

struct Damaged {
    bytes: RefCell<Vec<u8>>,
    recovery: Vec<u8>,
}

impl Storage for Damaged {
    fn read(&self, number: u64, node: &mut Node) -> Result<bool> {
        let bytes = self.bytes.borrow();
        Ok(bytes.as_chunks::<NODE>().0.get(number as usize).map(|found| *node = *found).is_some())
    }

    fn write(&self, number: u64, node: &Node) -> Result<()> {
        let mut bytes = self.bytes.borrow_mut();
        let nodes = bytes.as_chunks_mut::<NODE>().0;
        *nodes.get_mut(number as usize).ok_or(sedge_pal::errno::ENOSPC)? = *node;
        Ok(())
    }

    fn keep(&self, count: u64) -> Result<()> {
        self.bytes.borrow_mut().truncate((count as usize).saturating_mul(NODE));
        Ok(())
    }

    fn random(&self, _: &mut [u8]) -> Result<()> {
        Ok(())
    }

    fn count(&self) -> Result<u64> {
        Ok((self.bytes.borrow().len() / NODE) as u64)
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn sync_name(&self) -> Result<()> {
        Ok(())
    }

    fn read_recovery(&self) -> Result<Vec<u8>> {
        Ok(self.recovery.clone())
    }

    fn remove_recovery(&self) {}

    fn instance(&self) -> Instance {
        Instance::default()
    }
}

/// A damaged file gives its true content or an error. The input is up to four changes of three
/// bytes each, and then the recovery file. That is also tried as the index of a journal.
pub fn encrypted(input: &[u8]) -> bool {
    const SAMPLE: &[u8] = include_bytes!("../data/enc/3073.bin");
    let content = |bytes: Vec<u8>, recovery: &[u8]| {
        let storage = Damaged { bytes: bytes.into(), recovery: recovery.to_vec() };
        let mut contents = Contents::open(&storage, &std::array::from_fn(|i| i as u8), b"").ok()?;
        let mut buffer = vec![0; 2 * NODE];
        let len = contents.read(0, &mut buffer).ok()?;
        Some(buffer[..len].to_vec())
    };
    let (changes, rest) = input.split_at(input.len().min(12));
    let mut bytes = [SAMPLE, SAMPLE, b"SEDGE_JOURNAL_1\n", rest].concat();
    bytes.resize(2 * SAMPLE.len() + NODE, 0);
    for &[low, high, flip] in changes.as_chunks().0 {
        bytes[usize::from(u16::from_le_bytes([low, high])) % SAMPLE.len()] ^= flip;
    }
    let Some(found) = content(bytes, rest) else { return false };
    assert_eq!(Some(found), content(SAMPLE.to_vec(), &[]));
    true
}
