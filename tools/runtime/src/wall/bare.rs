//! Runs the entrypoint behind the wall without the LibOS, so that its syscalls are host calls. This
//! shows what the wall alone stops. The program is static, and its guest path is its host path too.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::MemfdFlags;
use rustix::io::FdFlags;
use sedge_libos::Resources;
use sedge_libos::config::Entrypoint;

use crate::error::failed_to;
use crate::error::{Result, cannot};

pub struct Program {
    /// A copy in memory, since the wall lets no file be executed.
    copy: File,
    arguments: Vec<CString>,
}

impl Program {
    pub fn load(entrypoint: &Entrypoint) -> Result<Self> {
        let path = Path::new(OsStr::from_bytes(&entrypoint.path));
        let load = || -> io::Result<Self> {
            let mut copy = File::from(rustix::fs::memfd_create("program", MemfdFlags::CLOEXEC)?);
            io::copy(&mut File::open(path)?, &mut copy)?;
            let arguments = entrypoint.arguments.iter().cloned().map(CString::new);
            Ok(Self { copy, arguments: arguments.collect::<Result<_, _>>()? })
        };
        load().map_err(|error| cannot("copy", path, error))
    }

    /// The program gets the fds that the LibOS would hold, and no environment. Returns only on failure.
    pub fn run(self, resources: &Resources) -> Result<()> {
        let Resources { registry, directory, binary, log, inherited, broker, .. } = resources;
        let others = inherited.iter().chain(broker.iter().map(|(socket, _)| socket));
        let mut argv: Vec<_> = self.arguments.iter().map(|word| word.as_ptr()).collect();
        argv.push(std::ptr::null());
        let no_environment = &raw const argv[argv.len() - 1];
        // SAFETY: the fds are open, and both lists end in null.
        unsafe {
            libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            for fd in [registry.fd(), directory, binary, log].into_iter().chain(others) {
                let _ =
                    rustix::io::fcntl_setfd(BorrowedFd::borrow_raw(fd.number()), FdFlags::empty());
            }
            let (fd, path, flags) = (self.copy.as_raw_fd(), c"".as_ptr(), libc::AT_EMPTY_PATH);
            libc::syscall(libc::SYS_execveat, fd, path, argv.as_ptr(), no_environment, flags);
        }
        Err(failed_to("run the entrypoint without the LibOS")(io::Error::last_os_error()))
    }
}
