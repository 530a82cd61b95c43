//! Fork without copy-on-write: the child executes Sedge again and is sent a copy of the memory.

use sedge_pal::cpu::{self, ExtendedState};
use sedge_pal::process::ForkOptions;
use zerocopy::{FromBytes, IntoBytes};

use super::clone::CloneArgs;
use super::fork::{has_other_threads, wait_for_release};
use crate::checkpoint::Checkpoint;
use crate::config::ForkMemory;
use crate::memory::barrier;
use crate::memory::image::{self, Mapping, PageWriter, Region, Traits};
use crate::prelude::*;
use crate::registry::Member;
use crate::start::Beginning;

/// What a thread has in the processor besides its general registers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Processor {
    fs_base: GuestAddr,
    extended: Vec<u8>,
}

impl Processor {
    pub fn save() -> Self {
        Self { fs_base: cpu::fs_base(), extended: ExtendedState::save().as_bytes().to_vec() }
    }

    pub fn load(&self) -> Result<()> {
        let mut state = ExtendedState::read_from_bytes(&self.extended).or(Err(EINVAL))?;
        state.in_use &= ExtendedState::layout().0;
        state.load()?;
        cpu::set_fs_base(self.fs_base)
    }
}

/// What a child would otherwise have inherited.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inheritance {
    processor: Processor,
    regions: Vec<Region>,
    pages: HostFd,
    files: Vec<Arc<HostFd>>,
    /// The parent waits until this is closed.
    loading: HostFd,
}

impl Inheritance {
    pub fn fits(&self) -> bool {
        self.regions.iter().all(Region::fits)
    }

    pub fn load(self, task: &Task) {
        let open = |index: u32, mode| self.files.get(index as usize).ok_or(EIO)?.reopen_own(mode);
        let loaded = task.process.memory.lock().load_image(&self.regions, &self.pages, false, open);
        if let Err(error) = loaded.and_then(|()| self.processor.load()) {
            pal::process::fail_with(format_args!(
                "cannot copy memory into a forked child: {error}"
            ));
        }
        pal::thread::set_name(&{ task.thread.attributes.lock().name });
    }
}

/// Keeps the other threads out of the guest's code for as long as the caller holds the memory lock,
/// so that the copy shows memory as it was at one moment.
fn hold_other_threads(task: &Task) {
    if has_other_threads(task) {
        let threads = task.process.threads.lock();
        threads.values().filter(|thread| thread.tid != task.tid()).for_each(|it| it.wake(task));
        drop(threads);
        // On a host without barriers, a thread runs on only until the wake-up reaches its CPU.
        let _ = barrier::interrupt_threads();
    }
}

/// Where a thread that has been woken waits: in a call that sleeps, or on its way to the guest.
#[inline]
pub(crate) fn wait_until_copied(task: &Task) {
    if task.config().fork_memory == ForkMemory::Copy {
        drop(task.process.memory.lock());
    }
}

/// `release` is as in [`Checkpoint::for_child`]. The result waits until the child has its memory.
pub(super) fn fork<'a>(
    task: &'a Task,
    args: &CloneArgs,
    child: &Member,
    fork_options: ForkOptions,
    release: Option<HostFd>,
) -> Result<(HostPid, impl FnOnce() + use<'a>)> {
    let space = task.process.memory.lock();
    hold_other_threads(task);
    let mut mappings = image::mappings(true)?;
    mappings.retain(|mapping| !mapping.traits.contains(Traits::LEFT_OUT_OF_FORK));
    for mapping in &mut mappings {
        mapping.traits -= Traits::LOCKED;
        mapping.has_own_pages &= !mapping.traits.contains(Traits::WIPED_ON_FORK);
    }
    let pages = pal::fd::memfd(b"pages", libc::MFD_CLOEXEC)?;
    let mut files = Vec::new();
    let file_of = |mapping: &Mapping, _: &mut PageWriter<'_>| {
        let writes = mapping.traits.access_mode() == libc::O_RDWR;
        let rights = (libc::R_OK | if writes { libc::W_OK } else { 0 }) as u32;
        let held = space.sources.as_ref().and_then(|sources| sources.find(mapping));
        match held.filter(|file| file.check_access(rights).is_ok()) {
            Some(file) => {
                if files.last().is_none_or(|last| !Arc::ptr_eq(last, file)) {
                    files.push(file.clone());
                }
                Ok(Some(files.len() as u32 - 1))
            }
            None if mapping.traits.contains(Traits::SHARED) => Err(ENOMEM),
            None => Ok(None),
        }
    };
    let append = |bytes: &[u8]| pages.write_all(bytes).or(Err(ENOMEM));
    let regions = image::capture(&space, &mappings, &mut PageWriter::new(0, &append), file_of)?;

    let (loaded, loading) = pal::fd::own_pipe()?;
    let inheritance = Inheritance { processor: Processor::save(), regions, pages, files, loading };
    let mut checkpoint = Checkpoint::for_child(task, args, child, Some(&space), release);
    checkpoint.beginning = Beginning::Copy(Box::new(inheritance), args.birth());
    let (bytes, fds) = checkpoint.encode(task, "fork");
    let binary = &task.world().binary;
    let execute = || {
        let error = pal::process::reexec(binary, &bytes, &fds);
        pal::process::fail_with(format_args!("cannot execute Sedge again for fork: {error}"))
    };
    let host = pal::process::vfork(fork_options, None, &execute)?.pid;
    let wait = move || {
        wait_for_release(task, || loaded.read(pal::guest::Sink::own(&mut [0])).map(drop));
    };
    Ok((host, wait))
}
