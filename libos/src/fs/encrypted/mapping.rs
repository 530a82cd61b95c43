//! Mapping and executing encrypted files. The host maps a plain copy that is only in memory.

use core::ops::Range;

use sedge_pal::file::transfer::Flush;

use super::deferred::{self, PrivateCopy, Source, load_view};
use super::io::flags_if_open_for;
use super::session::with_session;
use super::view::{Hold, View, decrypt_into};
use super::{EncryptedState, sync};
use crate::base::prelude::*;
use crate::objects::host::HostFile;
use crate::process::Task;
use crate::vfs;
use crate::vfs::{Dentry, File, Mapper};

/// A process's part in a [`View`], with a range that holds all the pages it was mapped at.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedMapping {
    mapped: Arc<MappedFile>,
    /// That of the ciphertext.
    identity: (u64, u64),
    pages: Range<u64>,
}

#[derive(Serialize, Deserialize)]
struct MappedFile {
    ciphertext: File,
    view: Hold,
    is_writable: bool,
}

fn copy_name(task: &Task, ciphertext: &Arc<File>) -> Result<Vec<u8>> {
    Ok([vfs::copy::IN_PLACE_OF, &Dentry::from(ciphertext.clone()).name(task)?].concat())
}

/// A sealed file in memory that holds `range` of the content.
pub(super) fn private_copy(
    task: &Task,
    ciphertext: &Arc<File>,
    range: Range<u64>,
) -> Result<HostFd> {
    vfs::copy::make(&copy_name(task, ciphertext)?, |copy| {
        with_session(task, ciphertext, |session| {
            let range = range.start..range.end.min(session.size());
            vfs::copy::check_limit(range.end)?;
            copy.set_len(range.end as i64)?;
            decrypt_into(copy, range, |offset, bytes| session.read(offset, bytes))
        })
    })
}

/// What the loader reads and maps in place of the encrypted program.
#[cold]
pub(super) fn copy_for_execution(task: &Task, ciphertext: &Arc<File>) -> Result<File> {
    Ok(File::new(private_copy(task, ciphertext, 0..u64::MAX)?, HostFile))
}

#[cold]
pub(super) fn map(task: &Task, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
    let access = flags_if_open_for(file, libc::O_RDONLY).or(Err(EACCES))? & libc::O_ACCMODE;
    let (ciphertext, range) = (super::ciphertext(file).ok_or(EBADF)?, mapper.range()?);
    if range.end > i64::MAX as u64 {
        return Err(EOVERFLOW);
    }
    let defers = deferred::is_possible(task, mapper);
    match mapper.flags.is_shared() {
        true => map_shared(task, ciphertext, mapper, access, defers),
        false if defers => map_privately(task, ciphertext, mapper),
        false => (mapper.map)(&private_copy(task, ciphertext, range)?),
    }
}

fn map_privately(task: &Task, ciphertext: &Arc<File>, mapper: &Mapper<'_>) -> Result<u64> {
    let range = mapper.range()?;
    let len = with_session(task, ciphertext, |session| Ok(session.size()))?.min(range.end);
    vfs::copy::check_limit(len)?;
    let copy = vfs::copy::empty(&copy_name(task, ciphertext)?)?;
    copy.set_len(len as i64)?;
    let for_mapping = copy.reopen_own(libc::O_RDONLY)?;
    let private = PrivateCopy { ciphertext: ciphertext.duplicate()?, copy, len };
    deferred::map(task, Source::Private(Arc::new(private)), range, len, || {
        (mapper.map)(&for_mapping)
    })
}

fn map_shared(
    task: &Task,
    ciphertext: &File,
    mapper: &Mapper<'_>,
    access: i32,
    defers: bool,
) -> Result<u64> {
    let range = mapper.range()?;
    let ((view, for_mapping), identity, size) = with_session(task, ciphertext, |session| {
        let size = session.size();
        let view = match &mut session.view {
            Some(view) => view,
            none => none.insert(View::make(task, session.stored, size)?),
        };
        if !defers {
            view.load(range.clone(), &mut session.contents)?;
        }
        Ok((view.hold(access)?, session.stored.identity, size))
    })?;
    let is_writable = access == libc::O_RDWR;
    let mapped = Arc::new(MappedFile { ciphertext: ciphertext.duplicate()?, view, is_writable });
    let map = || (mapper.map)(&for_mapping);
    let source = || ciphertext.duplicate().map(|it| Source::Shared(Arc::new(it)));
    let start = if defers { deferred::map(task, source()?, range, size, map) } else { map() }?;
    let pages = start..start + mapper.len;
    let mappings = &mut task.subsystem::<EncryptedState>().mappings.lock();
    let is_alike = |old: &&mut SharedMapping| {
        old.identity == identity && old.mapped.is_writable == is_writable
    };
    match mappings.iter_mut().find(is_alike) {
        Some(old) => old.pages = old.pages.start.min(pages.start)..old.pages.end.max(pages.end),
        None => mappings.push(SharedMapping { mapped, identity, pages }),
    }
    Ok(start)
}

impl MappedFile {
    fn write_back(&self, task: &Task) -> Result<()> {
        match self.is_writable {
            true => with_session(task, &self.ciphertext, |session| session.write_back()),
            false => Ok(()),
        }
    }
}

/// The mapping at `address` is about to show any other part of its file, which no guard would stop.
pub(super) fn remapping(task: &Task, address: u64) -> Result<()> {
    let mut all = task.subsystem::<EncryptedState>().mappings.lock().clone();
    all.retain(|it| it.pages.contains(&address));
    let is_shared = || task.memory().lock().areas.get(&address).is_some_and(|it| it.is_shared);
    all.iter()
        .filter(|_| is_shared())
        .try_for_each(|it| load_view(task, &it.mapped.ciphertext, 0..u64::MAX))
}

/// `msync`. It covers every mapping of the process, since `mremap` may have moved one.
pub(super) fn sync_mappings(task: &Task, waits: bool) -> Result<()> {
    let mappings = task.subsystem::<EncryptedState>().mappings.lock().clone();
    mappings.iter().try_for_each(|SharedMapping { mapped, .. }| match waits {
        true => sync::flush(task, &mapped.ciphertext, Flush::Data),
        false => mapped.write_back(task),
    })
}

/// Stores what was changed through `pages`, which have just been unmapped.
pub(super) fn unmapped(task: &Task, pages: &Range<u64>) {
    release(task, |mapping| mapping.start < pages.end && pages.start < mapping.end, false);
}

/// The process is about to end, or to execute a program.
pub(super) fn leave_mappings(task: &Task) {
    release(task, |_| true, true);
}

#[inline(never)]
fn release(task: &Task, is_chosen: impl Fn(&Range<u64>) -> bool, is_leaving: bool) {
    let list = || task.subsystem::<EncryptedState>().mappings.lock();
    let chosen: Vec<_> =
        list().iter().filter(|mapping| is_chosen(&mapping.pages)).cloned().collect();
    for SharedMapping { mapped, .. } in chosen {
        // Under the list's lock, so that a mapping which is being made is either seen or listed anew.
        let mut mappings = list();
        let is_over = is_leaving || mapped.view.is_mapped() == Ok(false);
        if is_over {
            mappings.retain(|other| !Arc::ptr_eq(&other.mapped, &mapped));
        }
        drop(mappings);
        let stored = mapped.write_back(task).and_then(|()| match is_over {
            true => sync::let_go(task, &mapped.ciphertext),
            false => Ok(()),
        });
        if let Err(error) = stored {
            tracing::error!("cannot store a shared mapping of an encrypted file: {error}");
        }
        // The next session finds the view unheld, and removes it.
        if let Some(MappedFile { ciphertext, view, .. }) = Arc::into_inner(mapped) {
            drop(view);
            let _ = with_session(task, &ciphertext, |_| Ok(()));
        }
    }
}
