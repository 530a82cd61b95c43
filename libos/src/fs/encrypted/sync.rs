//! The moments at which a file's changes go to the disk.
//!
//! Closing is one of them. Gramine does not know the journal, and only what is on the disk can do
//! without it.

use alloc::collections::BTreeMap;

use sedge_pal::file::transfer::Flush;

use super::exclusion::end_round;
use super::session::with_session;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::File;

fn is_writable(ciphertext: &File) -> bool {
    super::stored::is_open_for_writing(&ciphertext.host) == Ok(true)
}

/// `fsync` and `fdatasync`, which cover what mappings have changed.
#[cold]
pub(super) fn flush(task: &Task, ciphertext: &File, what: Flush) -> Result<()> {
    let is_writable = is_writable(ciphertext);
    let has_journal = with_session(task, ciphertext, |session| {
        session.write_back()?;
        let has_journal = session.contents.has_journal();
        if has_journal && is_writable {
            session.checkpoint(what)?;
        }
        Ok(has_journal)
    })?;
    match (has_journal, is_writable) {
        (true, true) => Ok(()),
        (true, false) => end_round(task).and_then(|()| ciphertext.host.flush(what)),
        (false, _) => ciphertext.host.flush(what),
    }
}

/// The process's encrypted files that are open for writing, by their identity.
fn written(task: &Task, only_close_on_exec: bool) -> BTreeMap<(u64, u64), Arc<File>> {
    let fds = task.files().list();
    let chosen = fds.iter().filter(|fd| fd.close_on_exec || !only_close_on_exec);
    (chosen.filter_map(|fd| super::ciphertext(&fd.file)))
        .filter(|ciphertext| is_writable(ciphertext))
        .filter_map(|ciphertext| {
            Some((ciphertext.host.stat().ok()?.identity(), ciphertext.clone()))
        })
        .collect()
}

/// A checkpoint, unless the process can still write to the file.
#[cold]
pub(super) fn let_go(task: &Task, ciphertext: &File) -> Result<()> {
    if !is_writable(ciphertext) {
        return Ok(());
    }
    with_session(task, ciphertext, |session| {
        let is_due = session.contents.needs_checkpoint()?
            && !written(task, false).contains_key(&session.stored.identity);
        if is_due { session.finish() } else { Ok(()) }
    })
}

#[cold]
pub(super) fn leave(task: &Task, is_ending: bool) {
    for ciphertext in written(task, !is_ending).values() {
        if let Err(error) = with_session(task, ciphertext, |session| session.finish()) {
            tracing::error!("cannot write an encrypted file to the disk: {error}");
        }
    }
}
