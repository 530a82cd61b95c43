//! Opening and creating encrypted files.

use libc::{O_ACCMODE, O_APPEND, O_CREAT, O_NOATIME, O_RDONLY, O_RDWR, O_SYNC, O_TRUNC};
use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};

use super::exclusion::Turn;
use super::format::{Contents, NODE};
use super::session::Session;
use super::stored::{Failure, Outcome, is_open_for_writing, open_as_owner, with_stored};
use super::{Ciphertext, EncryptedFile, exclusion};
use crate::base::error::unsupported;
use crate::base::path::join;
use crate::base::prelude::*;
use crate::objects::host::HostFile;
use crate::process::Task;
use crate::vfs::{File, Origin};

/// The flags to open the ciphertext with. Even a write has to read it.
fn flags_for_ciphertext(flags: i32) -> Result<i32> {
    if flags & libc::O_DIRECT != 0 {
        return Err(unsupported(format_args!("O_DIRECT on an encrypted file"), EINVAL));
    }
    let writes = flags & (O_ACCMODE | O_TRUNC) != 0;
    Ok(flags & O_NOATIME | if writes { O_RDWR } else { O_RDONLY })
}

/// Binds the mount's key to a file that has just been opened, and claims it for this instance.
pub(super) fn adopt(task: &Task, host: &HostFd, origin: Origin) -> Outcome<Ciphertext> {
    let name = super::settings(task.config(), origin).ok_or(EIO)?.key_name;
    let key = super::keys::get(task, name).ok_or(Failure::NoKey(name))?;
    let is_ours = exclusion::claim(task, host, is_open_for_writing(host)?)?;
    is_ours.then_some(Ciphertext(key, Default::default())).ok_or(Failure::Claimed)
}

/// Opens the regular file `found`.
pub(super) fn open(task: &Task, found: &File, how: OpenHow) -> Result<File> {
    let flags = how.flags as i32;
    if flags & libc::O_DIRECTORY != 0 {
        return Err(ENOTDIR);
    }
    if super::is_reserved(&found.host.host_name()?) {
        return Err(EACCES);
    }
    let host = found.host.reopen_own(flags_for_ciphertext(flags)?)?;
    if host.stat()?.size == 0 {
        Turn::on_creation(task)?;
    }
    finish(task, host, found.origin, flags)
}

/// Makes `name`, which must not exist.
pub(super) fn create(task: &Task, directory: &File, name: &[u8], how: OpenHow) -> Result<File> {
    if super::is_reserved(name) {
        return Err(EACCES);
    }
    let flags = how.flags as i32;
    let own = flags_for_ciphertext(flags | O_TRUNC)? | O_CREAT | libc::O_EXCL;
    if let Ok(host) = create_whole(task, directory, name, how.mode) {
        return finish(task, host, directory.origin.below(), flags & !O_TRUNC);
    }
    // Not every file system can do that. This way also finds the error to report.
    let _turn = Turn::on_creation(task)?;
    let host = path::open_own_at(&directory.host, name, OpenHow { flags: own as u64, ..how })?;
    finish(task, host, directory.origin.below(), flags)
        .inspect_err(|_| _ = Name { directory: &directory.host, name }.remove(false))
}

/// Gives the file its name only when its header is on the disk, so that no crash leaves it without.
fn create_whole(task: &Task, directory: &File, name: &[u8], mode: u64) -> Outcome<HostFd> {
    let how = OpenHow { mode, ..OpenHow::new(libc::O_TMPFILE | O_RDWR) };
    let (origin, directory) = (directory.origin.below(), &directory.host);
    let draft = File::at(path::open_own_at(directory, b".", how)?, origin, HostFile);
    with_stored(task, &draft, |stored, key| {
        let named = stored.named(join(&directory.host_name()?, name));
        Contents::create(&named, key, &named.bound_path()?)?;
        Name { directory, name }.make_link(&draft.host)?;
        // To the host, the draft's fd stays one of a file without a name.
        let how = OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW);
        let found = path::open_own_at(directory, name, how)?;
        let is_same = found.stat()?.identity() == stored.identity;
        Ok(if is_same { open_as_owner(&found) } else { Err(EEXIST) }?)
    })
}

/// Whether it has no bytes, or only the room for a header that never reached the disk.
fn is_blank(host: &HostFd) -> Result<bool> {
    Ok(host.stat()?.size <= NODE as i64 && host.read_all()?.iter().all(|&byte| byte == 0))
}

fn finish(task: &Task, host: HostFd, origin: Origin, flags: i32) -> Result<File> {
    let kind = adopt(task, &host, origin).map_err(|failure| failure.report(&host, EACCES))?;
    let ciphertext = File::at(host, origin, kind);
    let is_writable = is_open_for_writing(&ciphertext.host)?;
    let stand_in = with_stored(task, &ciphertext, |stored, key| {
        // A file without a header is as good as missing, but never empty.
        if is_writable && flags & (O_CREAT | O_TRUNC) != 0 && is_blank(stored.host)? {
            Contents::create(stored, key, &stored.bound_path()?)?;
        } else {
            let mut session = Session::open(task, stored, key)?;
            if flags & O_TRUNC != 0 {
                session.resize(0)?;
            }
        }
        Ok(stored.note_name("open"))
    })
    .map_err(|failure| failure.report(&ciphertext.host, EACCES))?;

    let kept = flags & (O_ACCMODE | O_APPEND | O_SYNC | O_NOATIME | libc::O_NONBLOCK);
    let host = task.rundir().open_or_make_as(&stand_in, libc::S_IFREG, kept)?;
    Ok(File::at(host, origin, EncryptedFile(Arc::new(ciphertext))))
}

/// `truncate`, which goes by the file's permissions.
pub(super) fn truncate(task: &Task, found: &File, len: i64) -> Result<()> {
    match found.host.stat()?.file_type() {
        libc::S_IFREG => {
            let file = open(task, found, OpenHow::new(O_RDWR))?;
            file.operations().truncate(task, &file, len).and(file.operations().flush(task, &file))
        }
        libc::S_IFDIR => Err(EISDIR),
        _ => Err(EINVAL),
    }
}
