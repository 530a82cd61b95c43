//! inotify on made-up files. The host watches a stand-in in the instance's directory, and whoever
//! opens, reads, writes or closes the file does the same to that.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::file::directory::Name;
use sedge_pal::guest::{Sink, Source};

use super::held::Held;
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;
use crate::vfs::VirtualPath;

fn name(at: &VirtualPath) -> Vec<u8> {
    format!("watched.{:016x}", digest(&at.path)).into_bytes()
}

/// Makes the stand-in if need be.
pub(super) fn stand_in(task: &Task, at: &VirtualPath) -> Result<HostFd> {
    let (directory, name) = (task.rundir(), name(at));
    task.registry().has_watches.store(1, SeqCst);
    match directory.open(&name, libc::O_PATH) {
        Err(ENOENT) if at.is_directory() => {
            let _ = Name { directory: &directory.0, name: &name }.make_directory(0o700);
            // The guest's umask is the host's.
            directory.open(&name, libc::O_PATH)?.set_mode(0o700)?;
        }
        // A read that gets nothing raises no event.
        Err(ENOENT) => directory.write(&name, &[0])?,
        found => return found,
    }
    directory.open(&name, libc::O_PATH)
}

/// The stand-in of an open file, if that had been watched before.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Witness(Held);

impl Witness {
    pub fn open(task: &Task, at: &VirtualPath, flags: i32) -> Self {
        let may_be = task.registry().has_watches.load(SeqCst) != 0 && flags & libc::O_PATH == 0;
        let opened = may_be.then(|| task.rundir().open(&name(at), flags & libc::O_ACCMODE).ok());
        Self(opened.flatten().map(Held::new).unwrap_or_default())
    }

    pub fn note_read(&self, len: usize) {
        let _ = self.0.get().filter(|_| len > 0).map(|it| it.read_at(Sink::own(&mut [0]), 0));
    }

    pub fn note_write(&self, len: usize) {
        let _ = self.0.get().filter(|_| len > 0).map(|it| it.write_at(Source::own(&[0]), 0));
    }
}
