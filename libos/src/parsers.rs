//! The parsers by themselves, for property tests and fuzz targets.

use core::ops::Range;

use crate::checkpoint::Checkpoint;
use crate::loader::elf::Elf;
use crate::memory::AddressSpace;
use crate::prelude::*;
use crate::world::World;

/// The addresses at which an ELF file wants to be loaded.
pub fn elf_segments(file: &[u8]) -> Option<Vec<Range<u64>>> {
    let read = |offset: u64, len| {
        file.get(offset as usize..).and_then(|rest| rest.get(..len)).map(Vec::from).ok_or(EIO)
    };
    let segments = Elf::parse(read).ok()?.segments;
    Some(segments.iter().map(|it| it.address..it.address + it.memory_len).collect())
}

/// Whether this is what follows a checkpoint's version. It closes the host fds that the bytes name.
pub fn is_checkpoint(bytes: &[u8]) -> bool {
    postcard::from_bytes::<Checkpoint<Box<World>, AddressSpace>>(bytes).is_ok()
}

/// Whether this is a checkpoint's memory map.
pub fn is_memory_map(bytes: &[u8]) -> bool {
    postcard::from_bytes::<AddressSpace>(bytes).is_ok()
}
