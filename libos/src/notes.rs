//! Files in the instance's own directory, by which its processes tell each other things.

use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};

use crate::prelude::*;

const OWN: u32 = 0o600;

fn entry<'a>(task: &Task, name: &'a [u8]) -> Name<'a> {
    Name { directory: &task.world().directory, name }
}

/// Opens `name`, which exists.
pub(crate) fn open(task: &Task, name: &[u8], flags: i32) -> Result<HostFd> {
    let how = OpenHow { resolve: libc::RESOLVE_BENEATH, ..OpenHow::new(flags) };
    path::open_own_at(&task.world().directory, name, how)
}

/// Opens `name` for reading and writing, and makes it if need be as a file of this `S_IF*` type.
pub(crate) fn open_or_make(task: &Task, name: &[u8], file_type: u32) -> Result<HostFd> {
    open_or_make_as(task, name, file_type, libc::O_RDWR)
}

pub(crate) fn open_or_make_as(
    task: &Task,
    name: &[u8],
    file_type: u32,
    flags: i32,
) -> Result<HostFd> {
    match open(task, name, flags) {
        Err(ENOENT | EACCES) => {}
        result => return result,
    }
    match entry(task, name).make_node(file_type | OWN, 0) {
        // The guest's umask is the host's, and must not lock Sedge out.
        Ok(()) | Err(EEXIST) => open(task, name, libc::O_PATH)?.set_mode(OWN)?,
        Err(error) => return Err(error),
    }
    open(task, name, flags)
}

/// Readers see no mixture as long as all who write `name` at once write the same bytes.
pub(crate) fn write(task: &Task, name: &[u8], bytes: &[u8]) -> Result<()> {
    let file = open_or_make(task, name, libc::S_IFREG)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as i64)
}

pub(crate) fn read(task: &Task, name: &[u8]) -> Result<Vec<u8>> {
    open(task, name, libc::O_RDONLY)?.read_all()
}

/// A note that is not there is as good as removed.
pub(crate) fn remove(task: &Task, name: &[u8]) {
    let _ = entry(task, name).remove(false);
}

/// A short stand-in for `bytes`: their FNV-1a hash.
pub(crate) fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
