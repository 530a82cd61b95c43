//! The parsers by themselves, for property tests and fuzz targets.

use core::ops::Range;

use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::decode;
use crate::crash::Crash;
use crate::loader::elf::Elf;
use crate::memory::AddressSpace;
use crate::objects::ipc::parse;
use crate::process::checkpoint;
use crate::vfs::File;

/// The addresses at which an ELF file wants to be loaded.
pub fn elf_segments(file: &[u8]) -> Option<Vec<Range<u64>>> {
    let read = |offset: u64, len| {
        file.get(offset as usize..).and_then(|rest| rest.get(..len)).map(Vec::from).ok_or(EIO)
    };
    let segments = Elf::parse(read).ok()?.segments;
    Some(segments.iter().map(|it| it.address..it.address + it.memory_len).collect())
}

/// Lets `decode` find a host fd that was written as `number`.
fn with_fd<T>(number: i32, decode: impl FnOnce() -> T) -> T {
    pal::fd::decode_with(pal::fd::memfd(b"any", libc::MFD_CLOEXEC).map(|fd| (number, fd)), decode)
}

/// Whether this is what follows a checkpoint's start.
pub fn is_checkpoint(bytes: &[u8]) -> bool {
    crate::modules::register();
    with_fd(0, || checkpoint::is_checkpoint(bytes))
}

/// Whether this is the state in a snapshot.
pub fn is_snapshot_state(bytes: &[u8]) -> bool {
    decode::<schema::Instance>(bytes).is_ok() || schema::v1::migrate(bytes).is_some()
}

/// Whether this is a checkpoint's memory map.
pub fn is_memory_map(bytes: &[u8]) -> bool {
    postcard::from_bytes::<AddressSpace>(bytes).is_ok()
}

/// Whether this is something that one process of an instance leaves for another: a System V or
/// POSIX object, a crash, or a passed file. The first byte chooses which.
pub fn is_ipc_message(bytes: &[u8]) -> bool {
    let Some((kind, bytes)) = bytes.split_first() else { return false };
    match kind % (parse::KINDS + 2) {
        0 => Crash::decode(bytes).is_some(),
        1 => {
            crate::modules::register();
            with_fd(0, || postcard::from_bytes::<File>(bytes).is_ok())
        }
        kind => parse::is_object(kind - 2, bytes),
    }
}
