//! Mapping and executing encrypted files. The host maps a plain copy that is only in memory.

use core::ops::Range;

use sedge_pal::file::transfer::Flush;

use super::format::BATCH;
use super::io::flags_if_open_for;
use super::session::with_session;
use super::stored::Outcome;
use super::sync;
use super::view::View;
use crate::fd::Kind;
use crate::prelude::*;
use crate::vfs;

/// A process's part in a [`View`], with a range that holds all the pages it was mapped at.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedMapping {
    holding: Arc<Holding>,
    /// That of the ciphertext.
    identity: (u64, u64),
    pages: Range<u64>,
}

#[derive(Serialize, Deserialize)]
struct Holding {
    ciphertext: File,
    view: View,
    is_writable: bool,
}

/// Gives `to` the bytes of `range`, at the same offsets, and ends it there.
pub(super) fn decrypt_into(
    to: &HostFd,
    range: Range<u64>,
    mut read: impl FnMut(u64, &mut [u8]) -> Outcome<usize>,
) -> Outcome<()> {
    for offset in range.clone().step_by(BATCH) {
        let mut bytes = vec![0; (range.end - offset).min(BATCH as u64) as usize];
        read(offset, &mut bytes)?;
        to.write_all_at(&bytes, offset)?;
    }
    Ok(to.set_len(range.end as i64)?)
}

/// A sealed file in memory that holds `range` of the content.
fn private_copy(task: &Task, ciphertext: &Arc<File>, range: Range<u64>) -> Result<HostFd> {
    let name = [vfs::copy::DECRYPTED, &ciphertext.clone().node().name(task)?].concat();
    vfs::copy::make(&name, |copy| {
        with_session(task, ciphertext, |session| {
            let range = range.start..range.end.min(session.size());
            decrypt_into(copy, range, |offset, bytes| session.read(offset, bytes))
        })
    })
}

/// What the loader reads and maps in place of the encrypted program.
#[cold]
pub(crate) fn copy_for_execution(task: &Task, ciphertext: &Arc<File>) -> Result<File> {
    ciphertext.host.check_access(libc::X_OK as u32)?;
    Ok(File::new(private_copy(task, ciphertext, 0..u64::MAX)?, Kind::Plain))
}

/// `mmap` of `range` of `file`. `map` maps the fd that it is given, and returns the address.
#[cold]
pub(crate) fn map(
    task: &Task,
    file: &File,
    range: Range<u64>,
    is_shared: bool,
    map: impl FnOnce(&HostFd) -> Result<u64>,
) -> Result<u64> {
    let access = flags_if_open_for(file, libc::O_RDONLY).or(Err(EACCES))? & libc::O_ACCMODE;
    let ciphertext = super::ciphertext(file).ok_or(EBADF)?;
    if !is_shared {
        return map(&private_copy(task, ciphertext, range)?);
    }
    let (view, for_mapping, identity) = with_session(task, ciphertext, |session| {
        let view = match session.view.take() {
            Some(view) => view,
            None => View::make(task, session.stat, &mut session.contents)?,
        };
        Ok(view.hold(access).map(|for_mapping| (view, for_mapping, session.stat.identity()))?)
    })?;
    let is_writable = access == libc::O_RDWR;
    let holding = Arc::new(Holding { ciphertext: ciphertext.duplicate()?, view, is_writable });
    let start = map(&for_mapping)?;
    let pages = start..start + (range.end - range.start);
    let mappings = &mut task.process.attributes.lock().encrypted_mappings;
    let is_alike = |old: &&mut SharedMapping| {
        old.identity == identity && old.holding.is_writable == is_writable
    };
    match mappings.iter_mut().find(is_alike) {
        Some(old) => old.pages = old.pages.start.min(pages.start)..old.pages.end.max(pages.end),
        None => mappings.push(SharedMapping { holding, identity, pages }),
    }
    Ok(start)
}

impl Holding {
    fn write_back(&self, task: &Task) -> Result<()> {
        match self.is_writable {
            true => with_session(task, &self.ciphertext, |session| session.write_back()),
            false => Ok(()),
        }
    }
}

/// `msync`. It covers every mapping of the process, since `mremap` may have moved one.
pub(crate) fn sync_mappings(task: &Task, waits: bool) -> Result<()> {
    let mappings = task.process.attributes.lock().encrypted_mappings.clone();
    mappings.iter().try_for_each(|SharedMapping { holding, .. }| match waits {
        true => sync::flush(task, &holding.ciphertext, Flush::Data),
        false => holding.write_back(task),
    })
}

/// Stores what was changed through `pages`, which have just been unmapped.
#[inline]
pub(crate) fn unmapped(task: &Task, pages: &Range<u64>) {
    if !task.config().keys.is_empty() {
        release(task, |mapping| mapping.start < pages.end && pages.start < mapping.end, false);
    }
}

/// The process is about to end, or to execute a program.
pub(super) fn leave_mappings(task: &Task) {
    release(task, |_| true, true);
}

#[inline(never)]
fn release(task: &Task, is_chosen: impl Fn(&Range<u64>) -> bool, is_leaving: bool) {
    let list = || task.process.attributes.lock();
    let chosen: Vec<_> = list()
        .encrypted_mappings
        .iter()
        .filter(|mapping| is_chosen(&mapping.pages))
        .cloned()
        .collect();
    for SharedMapping { holding, .. } in chosen {
        // Under the list's lock, so that a mapping which is being made is either seen or listed anew.
        let mut attributes = list();
        let is_over = is_leaving || holding.view.is_mapped() == Ok(false);
        if is_over {
            attributes.encrypted_mappings.retain(|other| !Arc::ptr_eq(&other.holding, &holding));
        }
        drop(attributes);
        let stored = holding.write_back(task).and_then(|()| match is_over {
            true => sync::let_go(task, &holding.ciphertext),
            false => Ok(()),
        });
        if let Err(error) = stored {
            tracing::error!("cannot store a shared mapping of an encrypted file: {error}");
        }
        // The next session finds the view unheld, and removes it.
        if let Some(Holding { ciphertext, view, .. }) = Arc::into_inner(holding) {
            drop(view);
            let _ = with_session(task, &ciphertext, |_| Ok(()));
        }
    }
}
