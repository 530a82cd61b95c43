//! Takes and checks the digests of what is read and written.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sedge_runtime::image::Digest;
use sha2::{Digest as _, Sha256};

use crate::error::fail;
use crate::limits::Disk;

/// How much is read or written at a time.
pub const CHUNK: usize = 256 << 10;

/// Passes on what it is given.
pub struct Hashing<W> {
    output: W,
    hash: Sha256,
    len: u64,
}

impl<W> Hashing<W> {
    pub fn new(output: W) -> Self {
        Self { output, hash: Sha256::new(), len: 0 }
    }

    pub fn finish(self) -> (Digest, u64, W) {
        (Digest::from_hash(self.hash.finalize().into()), self.len, self.output)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.output.write(bytes)?;
        self.hash.update(&bytes[..len]);
        self.len += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// A file that does not fill its disk.
pub struct Sparing<'a>(pub &'a File, pub &'a Disk);

impl Write for Sparing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.take(bytes.len() as u64)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives the digest and the length of what it has copied.
pub fn copy(input: impl Read, output: impl Write) -> io::Result<(Digest, u64)> {
    let mut output = Hashing::new(output);
    io::copy(&mut BufReader::with_capacity(CHUNK, input), &mut output)?;
    let (digest, len, _) = output.finish();
    Ok((digest, len))
}

/// It does not wait for the writer of a FIFO.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        fail!("it is no regular file");
    }
    Ok(file)
}

/// Whether there is a file with this content.
pub fn is_whole(path: &Path, digest: &Digest, size: u64) -> bool {
    let found = open_regular(path).and_then(|it| copy(it.take(size.saturating_add(1)), io::sink()));
    found.is_ok_and(|found| (&found.0, found.1) == (digest, size))
}

pub fn check_digest(found: &Digest, expected: &Digest) -> io::Result<()> {
    if found != expected {
        fail!("its digest is {found}, and should be {expected}");
    }
    Ok(())
}

/// No more than one byte past `expected` need have been read.
pub fn check_size(found: u64, expected: u64) -> io::Result<()> {
    match found.cmp(&expected) {
        std::cmp::Ordering::Less => fail!("it ends after {found} of its {expected} bytes"),
        std::cmp::Ordering::Greater => fail!("it is longer than its {expected} bytes"),
        std::cmp::Ordering::Equal => Ok(()),
    }
}
