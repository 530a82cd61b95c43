//! Compares and copies files at the cost of their data, however long their holes are.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

const CHUNK: u64 = 64 << 10;

/// Where the next data starts.
fn next_data(file: &File, from: u64) -> io::Result<Option<u64>> {
    match seek(file, SeekFrom::Data(from)) {
        Err(Errno::NXIO) => Ok(None),
        start => Ok(Some(start?)),
    }
}

pub fn is_same(first: &File, second: &File) -> io::Result<bool> {
    let len = first.metadata()?.len();
    if len != second.metadata()?.len() {
        return Ok(false);
    }
    let mut done = 0;
    while let Some(start) =
        next_data(first, done)?.into_iter().chain(next_data(second, done)?).min()
        && start < len
    {
        done = len.min(start + CHUNK);
        let read = |file: &File| {
            let mut bytes = vec![0; (done - start) as usize];
            file.read_exact_at(&mut bytes, start).map(|()| bytes)
        };
        if read(first)? != read(second)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `to` is empty.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut done = 0;
    while let Some(start) = next_data(from, done)? {
        done = seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(done - start), &mut to)?;
    }
    to.set_len(from.metadata()?.len())
}
