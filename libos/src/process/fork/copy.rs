//! Fork without copy-on-write: the child executes Sedge again and is sent a copy of the memory.

use sedge_pal::process::ForkOptions;

use super::child::Child;
use super::wait_for_release;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::memory::image::{self, Mapping, PageWriter, Region, Traits};
use crate::memory::{MemoryGuard, barrier};
use crate::process::checkpoint::Start;
use crate::process::clone_args::{CloneArgs, CloneFlags};
use crate::process::cpu::Processor;
use crate::process::task::Task;

/// What a child would otherwise have inherited.
#[derive(Serialize, Deserialize)]
pub(crate) struct CopiedChild {
    child: Child,
    processor: Processor,
    regions: Vec<Region>,
    pages: HostFd,
    files: Vec<Arc<HostFd>>,
    /// The parent waits until this is closed.
    loading: HostFd,
}

impl Start for CopiedChild {
    const NAME: &str = "copied child";

    fn clone_flags(&self) -> Option<CloneFlags> {
        self.child.clone_flags()
    }

    fn fits(&self) -> bool {
        self.regions.iter().all(Region::fits)
    }

    fn run(self, task: &Task) {
        let open = |index: u32, mode| self.files.get(index as usize).ok_or(EIO)?.reopen_own(mode);
        let loaded = task.memory().lock().load_image(&self.regions, &self.pages, false, open);
        if let Err(error) = loaded.and_then(|()| self.processor.load()) {
            pal::process::fail_with(format_args!(
                "cannot copy memory into a forked child: {error}"
            ));
        }
        pal::thread::set_name(&task.thread().name());
        drop((self.loading, self.pages, self.files));
        self.child.run(task);
    }
}

/// Keeps the other threads out of the guest's code for as long as the caller holds the memory lock,
/// so that the copy shows memory as it was at one moment.
fn hold_other_threads(task: &Task) {
    if task.has_other_threads() {
        let threads = task.threads();
        threads.values().filter(|thread| thread.tid != task.tid()).for_each(|it| task.wake(it));
        drop(threads);
        // On a host without barriers, a thread runs on only until the wake-up reaches its CPU.
        let _ = barrier::private_barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED as u32);
    }
}

/// `release` is as in [`super::checkpoint_for`]. The result waits until the child has its memory.
pub(crate) fn fork<'a>(
    task: &'a Task,
    space: MemoryGuard<'_>,
    args: &CloneArgs,
    child: &Member,
    fork_options: ForkOptions,
    release: Option<HostFd>,
) -> Result<(HostPid, impl FnOnce() + use<'a>)> {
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
    let inheritance = CopiedChild {
        child: Child::of(task, args),
        processor: Processor::save(),
        regions,
        pages,
        files,
        loading,
    };
    let checkpoint = super::checkpoint_for(task, args, child, Some(&space), release);
    let (bytes, fds) = checkpoint.encode(task, &inheritance, "fork");
    let binary = &task.instance().binary;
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
