//! The host's `stat`, `statm` and `status` files that a process has read last, which it keeps open.
//!
//! The host makes the text anew at each read, and opening the file costs as much again. An open one
//! stays with its task, and cannot be read once that is gone, whoever has the id by then.

use sedge_pal::system::procfs::{self, HostTask, Source};

use crate::base::prelude::*;
use crate::process::subsystem::Subsystem;

type Name = (HostTask, &'static str);

/// The latest comes last.
#[derive(Default)]
pub(crate) struct RecentFiles(Mutex<Vec<(Name, HostFd)>>);

impl Subsystem for RecentFiles {
    fn name() -> &'static str {
        "recent files of proc"
    }
}

stateless!(RecentFiles, |this| this.0.lock().clear());

impl RecentFiles {
    const MOST: usize = 3;

    pub(super) fn read(&self, name: Name) -> Result<Vec<u8>> {
        let read = |file| procfs::read_record(&file).map(|text| (file, text));
        let (file, text) = match self.take(name).map(read) {
            Some(Ok(known)) => known,
            _ => read(Source::Task(name.0, name.1).open(libc::O_RDONLY)?)?,
        };
        let mut all = self.0.lock();
        if all.len() == Self::MOST {
            all.remove(0);
        }
        all.push((name, file));
        Ok(text)
    }

    fn take(&self, name: Name) -> Option<HostFd> {
        let mut all = self.0.lock();
        let index = all.iter().position(|known| known.0 == name)?;
        Some(all.remove(index).1)
    }
}
