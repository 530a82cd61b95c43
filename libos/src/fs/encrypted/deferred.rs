//! Decrypting the pages of a mapping when they are first used.

use core::ops::Range;

use super::EncryptedState;
use super::session::with_session;
use super::view::{CHUNK, decrypt_into};
use crate::base::config::ForkMemory;
use crate::base::prelude::*;
use crate::memory::{MapFlags, Protection};
use crate::process::Task;
use crate::vfs::{File, Mapper};

/// A shorter mapping is not worth the faults.
const SHORTEST: u64 = 1 << 20;
/// How far beyond the end of its file a mapping is guarded. That takes a page table for each 2 MiB.
const FURTHEST: u64 = 256 << 20;
/// Each source takes host fds.
const MOST_SOURCES: usize = 128;

/// What deferred pages are mapped from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Source {
    /// The view of this ciphertext.
    Shared(Arc<File>),
    Private(Arc<PrivateCopy>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PrivateCopy {
    pub(super) ciphertext: File,
    pub(super) copy: HostFd,
    pub(super) len: u64,
}

pub(super) fn load_view(task: &Task, ciphertext: &File, range: Range<u64>) -> Result<()> {
    with_session(task, ciphertext, |session| {
        session.view.as_mut().ok_or(EIO)?.load(range, &mut session.contents)
    })
}

impl Source {
    /// Makes `range` ready to be mapped.
    pub(super) fn load(&self, task: &Task, range: Range<u64>) -> Result<()> {
        match self {
            Self::Shared(ciphertext) => load_view(task, ciphertext, range),
            Self::Private(private) => with_session(task, &private.ciphertext, |session| {
                let range = range.start..range.end.min(private.len);
                // The file has been cut short since.
                if !range.is_empty() && range.start >= session.size() {
                    return Err(EFAULT.into());
                }
                let range = range.start..range.end.min(session.size());
                decrypt_into(&private.copy, range, |offset, bytes| session.read(offset, bytes))
            }),
        }
    }
}

/// Whether every use of the new pages would pass [`crate::paging`].
pub(super) fn is_possible(task: &Task, mapper: &Mapper<'_>) -> bool {
    let (config, at_once) = (task.config(), MapFlags::MAP_POPULATE | MapFlags::MAP_LOCKED);
    let protection = task.memory().lock().granted(mapper.protection);
    // Another thread may be using the pages that it replaces.
    let is_in_use = mapper.flags.contains(MapFlags::MAP_FIXED) && task.has_other_threads();
    // A device follows pointers that only its driver knows.
    let has_devices = !config.devices.classes.is_empty() || !config.allowed_ioctls.is_empty();
    mapper.len >= SHORTEST
        && !(protection.contains(Protection::PROT_EXEC) || mapper.flags.intersects(at_once))
        && !(is_in_use || has_devices || task.lends_memory() || task.borrows_memory())
        && config.fork_memory != ForkMemory::Copy
        && task.subsystem::<EncryptedState>().sources.lock().len() < MOST_SOURCES
}

/// Has `map` map `range` of `source`, whose file has `size` bytes, and returns the address.
pub(super) fn map(
    task: &Task,
    source: Source,
    range: Range<u64>,
    size: u64,
    map: impl FnOnce() -> Result<u64>,
) -> Result<u64> {
    let guarded_end = range.end.min(range.start.max(size.next_multiple_of(CHUNK)) + FURTHEST);
    if guarded_end < range.end {
        source.load(task, guarded_end..range.end)?;
    }
    let start = map()?;
    task.expect_deferred_pages();
    let mut space = task.memory().lock();
    let number = space.new_source();
    if space.defer(start..start + (guarded_end - range.start), number, range.start).is_ok() {
        task.subsystem::<EncryptedState>().sources.lock().push((number, source));
        return Ok(start);
    }
    drop(space);
    let undo = |_: &_| _ = task.memory().lock().unmap(&(start..start + (range.end - range.start)));
    source.load(task, range.start..guarded_end).inspect_err(undo).map(|()| start)
}

/// See [`crate::process::Subsystem::load_pages`].
pub(super) fn load(task: &Task, pages: &Range<u64>) -> Result<bool> {
    let runs = task.memory().lock().deferred_in(pages);
    let mut outcome = Ok(!runs.is_empty());
    for (run, deferred) in runs {
        let sources = task.subsystem::<EncryptedState>().sources.lock();
        let found = sources.iter().find(|(number, _)| *number == deferred.source).cloned();
        drop(sources);
        let Some((_, source)) = found else {
            // Another thread may have loaded the last of it.
            if task.memory().lock().has_deferred_from(deferred.source) {
                outcome = Err(EFAULT);
            }
            continue;
        };
        let [start, end] = [run.start, run.end].map(|it| deferred.offset_of(it));
        let first = deferred.offset_of(run.start.max(pages.start)) / CHUNK * CHUNK;
        let last = deferred.offset_of(run.end.min(pages.end)).next_multiple_of(CHUNK);
        let range = first.max(start)..last.min(end);
        let whole = deferred.address_of(range.start)..deferred.address_of(range.end);
        let loaded = source.load(task, range);
        outcome = loaded.and_then(|()| task.memory().lock().reveal(&whole, deferred)).and(outcome);
        prune(task);
    }
    outcome
}

/// Lets go of the sources that no deferred page shows.
pub(super) fn prune(task: &Task) {
    let sources = &task.subsystem::<EncryptedState>().sources;
    if !sources.lock().is_empty() {
        let space = task.memory().lock();
        sources.lock().retain(|(number, _)| space.has_deferred_from(*number));
    }
}
