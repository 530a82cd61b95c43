//! Ends a copy whose snapshot is changed in place, since its memory maps that file.
//!
//! A lease costs nothing until somebody opens the file for writing. Only then is it watched.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::instance::KILL_REQUEST;
use crate::report::{Notice, Report, Reporter};

pub struct Lease {
    file: File,
    is_leased: Cell<bool>,
    report: Reporter,
}

impl Lease {
    pub fn new(file: File, report: Reporter) -> Self {
        Self { file, is_leased: Cell::new(false), report }
    }

    fn set_lease(&self, kind: i32) -> bool {
        // SAFETY: the fd is open, and the command takes no pointer.
        unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_SETLEASE, kind) == 0 }
    }

    /// Call it in the supervisor, which must pass on each `SIGIO` to [`Self::handle_signal`].
    pub fn take(&self) {
        self.is_leased.set(self.set_lease(libc::F_RDLCK));
        if !self.is_leased.get() {
            let _ = self.watch();
        }
    }

    pub fn handle_signal(&self) {
        if self.is_leased.take() {
            let _ = self.watch();
            self.set_lease(libc::F_UNLCK);
        }
    }

    fn watch(&self) -> io::Result<()> {
        let events = inotify::init(CreateFlags::CLOEXEC)?;
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        inotify::add_watch(&events, own, WatchFlags::MODIFY)?;
        let report = self.report;
        let wait = move || {
            if rustix::io::retry_on_intr(|| rustix::io::read(&events, &mut [0; 512])).is_ok() {
                report(Report::Notice(Notice::SnapshotChanged));
                let _ = rustix::process::kill_process(rustix::process::getpid(), KILL_REQUEST);
            }
        };
        std::thread::Builder::new().spawn(wait).map(drop)
    }
}
