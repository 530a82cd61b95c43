//! Decompresses a layer on one thread and hashes it on another, while the caller writes its files.

use std::io::{self, BufRead, Cursor, Read, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{Builder, scope};

use sedge_runtime::image::Digest;

use crate::hashing::{CHUNK, Hashing};

/// How many chunks a thread can be ahead of the next.
const AHEAD: usize = 16;

type Chunk = io::Result<Vec<u8>>;

pub struct Chunks {
    coming: Receiver<Chunk>,
    current: Cursor<Vec<u8>>,
}

impl BufRead for Chunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.fill_buf()?.is_empty()
            && let Ok(next) = self.coming.recv()
        {
            self.current = Cursor::new(next?);
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, len: usize) {
        self.current.consume(len);
    }
}

impl Read for Chunks {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(to)
    }
}

fn produce(
    mut input: impl Read,
    mut count: impl FnMut(u64) -> io::Result<()>,
    to: &SyncSender<Chunk>,
) -> io::Result<()> {
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        count(input.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? as u64)?;
        if chunk.is_empty() || to.send(Ok(chunk)).is_err() {
            return Ok(());
        }
    }
}

/// Lets `consume` read what `open` gives, and returns the digest of all of that. `count` is told
/// the length of each chunk first, and can refuse it.
pub fn read<R: Read>(
    open: impl FnOnce() -> R + Send,
    count: impl FnMut(u64) -> io::Result<()> + Send,
    consume: impl FnOnce(&mut Chunks) -> io::Result<()>,
) -> io::Result<Digest> {
    scope(|scope| {
        let ((to_hasher, unhashed), (to_caller, coming)) =
            (sync_channel(AHEAD), sync_channel(AHEAD));
        Builder::new().spawn_scoped(scope, move || {
            if let Err(error) = produce(open(), count, &to_hasher) {
                // Not as it is, or `read_exact` would pass it off as the end of the input.
                let _ = to_hasher.send(Err(io::Error::other(error.to_string())));
            }
        })?;
        let hasher = Builder::new().spawn_scoped(scope, move || {
            let mut hash = Hashing::new(io::sink());
            for chunk in unhashed {
                let hashed = chunk.and_then(|bytes| hash.write_all(&bytes).map(|()| bytes));
                if to_caller.send(hashed).is_err() {
                    break;
                }
            }
            hash.finish().0
        })?;
        let mut chunks = Chunks { coming, current: Cursor::default() };
        consume(&mut chunks)?;
        io::copy(&mut chunks, &mut io::sink())?;
        Ok(hasher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
