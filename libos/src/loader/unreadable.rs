//! Programs that may be executed and not read. Linux's loader needs no right to read, but Sedge does.

use libc::{O_PATH, R_OK, S_IRUSR, X_OK};
use sedge_pal::file::path::OpenHow;

use super::FOR_EXECUTION;
use crate::base::abi::Quoted;
use crate::base::accessor::SET_ID;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{Dentry, File};

/// Other processes may be doing the same to the file.
const ATTEMPTS: usize = 16;

/// Follows an `open` that has failed with `EACCES`. The file's owner is given the right to read for
/// the moment that it takes. Where that cannot be done, the log says why.
#[cold]
pub(super) fn open(task: &Task, open: impl Fn(OpenHow) -> Result<File>) -> Result<File> {
    let dentry = Dentry::from(open(OpenHow::new(O_PATH))?);
    if dentry.stat(task)?.file_type() != libc::S_IFREG {
        return Err(EACCES);
    }
    dentry.permission(task, X_OK as u32)?;
    let refuse = |reason| {
        let name = dentry.name(task).unwrap_or_default();
        tracing::error!(
            "cannot execute {}: Sedge must read a program to load it, and {reason}",
            Quoted(&name)
        );
        Err(EACCES)
    };
    let Some(File { host, .. }) = dentry.host_file().map(|file| &**file) else {
        return refuse("this one is unreadable in the overlay's lower tree");
    };
    let stat = host.stat()?;
    if host.check_access(R_OK as u32).is_ok() {
        return if task.config().has_file_policy() { Err(EACCES) } else { open(FOR_EXECUTION) };
    } else if stat.uid != task.config().host_uid {
        return refuse("this one is another user's, and only executable");
    } else if dentry.is_read_only(task) {
        return refuse("this one is only executable, in a read-only mount");
    } else if stat.mode & SET_ID != 0 {
        return refuse("this one is only executable, and set-ID on the host");
    }
    for _ in 0..ATTEMPTS {
        host.set_mode(stat.mode & 0o7777 | S_IRUSR)?;
        let file = open(FOR_EXECUTION);
        host.set_mode(stat.mode & 0o7777 & !S_IRUSR)?;
        if !matches!(file, Err(EACCES)) {
            return file;
        }
    }
    Err(EACCES)
}
