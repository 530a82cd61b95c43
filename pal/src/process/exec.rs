//! Executing Sedge again, to go on from a checkpoint.

use alloc::vec::Vec;
use core::ptr;

use super::limit;
use crate::errno::{Errno, Result};
use crate::fd::{self, HostFd, Inherited};

/// `argv[1]` of a Sedge that is to go on from the checkpoint in the fd that `argv[2]` names.
pub const RESUME_ARGUMENT: &str = "--resume-checkpoint";

/// A file that survives the host's `execve`, for [`read_checkpoint`]. It is a pipe if the host's
/// `RLIMIT_FSIZE` forbids a memfd.
fn hold(checkpoint: &[u8]) -> Result<HostFd> {
    if checkpoint.len() as u64 <= limit(libc::RLIMIT_FSIZE)?.soft {
        let file = fd::memfd(b"checkpoint", 0)?;
        return file.write_all(checkpoint).map(|()| file);
    }
    let (reader, writer) = fd::own_pipe()?;
    // SAFETY: neither call takes a pointer.
    unsafe {
        host!(SYS_fcntl, &writer, libc::F_SETPIPE_SZ, checkpoint.len())?;
        host!(SYS_fcntl, &reader, libc::F_SETFD, 0)?;
    }
    writer.write_all(checkpoint).map(|()| reader)
}

/// Reads the checkpoint that [`reexec`] has left in `file`.
pub fn read_checkpoint(file: &HostFd) -> Result<Vec<u8>> {
    match file.read_all() {
        Err(crate::errno::ESPIPE) => {}
        whole => return whole,
    }
    // SAFETY: takes no pointer.
    let mut bytes =
        alloc::vec![0u8; unsafe { host!(SYS_fcntl, file, libc::F_GETPIPE_SZ) }? as usize];
    // SAFETY: writes at most the buffer's length.
    let len = unsafe { host!(SYS_read, file, bytes.as_mut_ptr(), bytes.len()) }?;
    bytes.truncate(len as usize);
    Ok(bytes)
}

/// Executes Sedge again from `binary`, to go on from `checkpoint` with the host fds in `fds`. The
/// caller has stopped receiving signals. Returns only on failure.
pub fn reexec(binary: &HostFd, checkpoint: &[u8], fds: &Inherited) -> Errno {
    let attempt = || -> Result<u64> {
        fds.keep_across_exec()?;
        let file = hold(checkpoint)?;
        let arguments = alloc::format!("sedge\0{RESUME_ARGUMENT}\0{}\0", file.0);
        let mut argv: Vec<_> = arguments.split_terminator('\0').map(str::as_ptr).collect();
        argv.push(ptr::null());
        let (no_environment, path) = (argv.last(), c"".as_ptr());
        // SAFETY: the lists end in null, and their strings in NUL.
        unsafe {
            host!(SYS_execveat, binary, path, argv.as_ptr(), no_environment, libc::AT_EMPTY_PATH)
        }
    };
    attempt().err().unwrap_or(crate::errno::ENOEXEC)
}
