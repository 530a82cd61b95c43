//! Bytes on their way to a reader, which never make their writer wait.

use std::io::Write;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, PoisonError};

/// What piles up lies in one block, which goes back to the host once it is written.
pub struct Queue {
    waiting: Arc<Mutex<Vec<u8>>>,
    has_more: SyncSender<()>,
}

impl Queue {
    /// Also gives the work for another thread. That ends once the queue is dropped and empty, or
    /// the reader has gone.
    pub fn to(mut reader: impl Write) -> (Self, impl FnOnce()) {
        let (waiting, (has_more, wakings)) = (Arc::<Mutex<_>>::default(), mpsc::sync_channel(1));
        let this = Self { waiting: waiting.clone(), has_more };
        let take =
            move || std::mem::take(&mut *waiting.lock().unwrap_or_else(PoisonError::into_inner));
        (this, move || _ = wakings.iter().try_for_each(|()| reader.write_all(&take())))
    }

    pub fn push(&self, parts: &[&[u8]]) {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if self.has_more.try_send(()) != Err(TrySendError::Disconnected(())) {
            parts.iter().for_each(|part| waiting.extend_from_slice(part));
        }
    }
}
