//! The names of Unix sockets.
//!
//! The host remembers the very bytes that a socket was bound with, and reports them to any process
//! that asks. So each host name is made to lead back to the guest's:
//!
//! | the guest's name | the host's |
//! |---|---|
//! | abstract | the instance's tag, `=`, the name |
//! | abstract, too long for that | the instance's tag, `#`, the name's key |
//! | a path | a way into its directory that holds the name's key |
//! | any, or none, after [`alias`] | the instance's tag, `#`, the name's key, the socket's inode |
//!
//! A key names a note in the instance's directory, which holds the guest's name.

use sedge_pal::file::directory::Name;
use sedge_pal::socket::{FD_DIRECTORY, Socket};

use super::address;
use super::address::{Destination, Family};
use crate::base::accessor::WRITE;
use crate::base::path::{before_nul, join};
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;
use crate::vfs;
use crate::vfs::owners::{NewInode, overriding, tracks_owners};
use crate::vfs::{File, Located, Mutability, New};

/// The size of `sun_path`.
const LONGEST: usize = 108;
const KEY_LEN: usize = 16;

fn key(name: &[u8]) -> String {
    format!("{:0KEY_LEN$x}", digest(name))
}

fn note_name(key: &[u8]) -> Vec<u8> {
    [NOTE_PREFIX, key].concat()
}

const NOTE_PREFIX: &[u8] = b"socket.";

/// A snapshot keeps the guest's names.
pub(crate) fn keeps_note(name: &[u8]) -> bool {
    name.starts_with(NOTE_PREFIX)
}

/// Keeps the guest's `sun_path` for as long as the instance lives, and returns its key.
fn remember(task: &Task, body: &[u8]) -> Result<String> {
    let key = key(body);
    task.rundir().write(&note_name(key.as_bytes()), body)?;
    Ok(key)
}

fn recall(task: &Task, key: &[u8]) -> Option<Vec<u8>> {
    task.rundir().read(&note_name(key)).ok().filter(|body| body.len() <= LONGEST + 1)
}

/// Whether a host name is one of this instance's abstract ones.
pub(super) fn is_own(task: &Task, host: &[u8]) -> bool {
    host.starts_with(&task.config().abstract_prefix())
}

/// The host's `sun_path` for an abstract name, and whether it holds only the name's key.
fn abstract_name(task: &Task, body: &[u8]) -> (Vec<u8>, bool) {
    let tag = task.config().abstract_prefix();
    if tag.len() + body.len() <= LONGEST {
        ([&tag[..], b"=", &body[1..]].concat(), false)
    } else {
        ([&tag[..], b"#", key(body).as_bytes()].concat(), true)
    }
}

/// The guest's `sun_path` for the host's. A socket that was bound outside the instance has a name
/// only if it lies in a mount.
pub(crate) fn guest_name(task: &Task, host: &[u8]) -> Vec<u8> {
    let name = match host {
        [] => None,
        [0, ..] => match host.strip_prefix(&task.config().abstract_prefix()[..]) {
            Some([b'=', name @ ..]) => Some([b"\0", name].concat()),
            Some([b'#', key @ ..]) => recall(task, &key[..key.len().min(KEY_LEN)]),
            _ => Some(host.to_vec()),
        },
        _ => match host.strip_prefix(FD_DIRECTORY.as_bytes()) {
            Some(rest) => rest.split(|&byte| byte == b'.').nth(1).and_then(|key| recall(task, key)),
            None => vfs::guest_path(task.config(), before_nul(host), None)
                .filter(|path| path.len() <= LONGEST)
                .map(|path| [&path[..], b"\0"].concat()),
        },
    };
    name.unwrap_or_default()
}

fn is_bound(socket: Socket<'_>) -> Result<bool> {
    Ok(!address::split(&socket.name()?).1.is_empty())
}

fn bind_as(socket: Socket<'_>, host_name: &[u8]) -> Result<()> {
    socket.bind(&Family::AF_UNIX.address(host_name)?)
}

/// Gives a socket that has no name a host name of its own, which the guest reads as `body`.
pub(super) fn alias(task: &Task, socket: Socket<'_>, body: &[u8]) -> Result<()> {
    let rest = format!("#{}{:x}", remember(task, body)?, socket.0.stat()?.inode);
    bind_as(socket, &[&task.config().abstract_prefix()[..], rest.as_bytes()].concat())
}

pub(super) fn bind(task: &Task, socket: Socket<'_>, body: &[u8]) -> Result<()> {
    match body {
        _ if body.len() > LONGEST => Err(EINVAL),
        [] => bind_automatically(task, socket),
        [0, ..] => {
            let (name, is_key) = abstract_name(task, body);
            if is_key {
                remember(task, body)?;
            }
            bind_as(socket, &name)
        }
        _ => vfs::locate(task, Fd::AT_FDCWD, before_nul(body))
            .and_then(|entry| bind_path(task, socket, &entry, before_nul(body)))
            .map_err(|error| if error == EEXIST { EADDRINUSE } else { error }),
    }
}

/// Gives a socket that has no name an abstract one of five hexadecimal digits.
fn bind_automatically(task: &Task, socket: Socket<'_>) -> Result<()> {
    const NAMES: i64 = 1 << 20;
    if is_bound(socket)? {
        return Ok(());
    }
    let first = pal::time::clock::monotonic();
    let attempt = |number: i64| bind(task, socket, format!("\0{:05x}", number % NAMES).as_bytes());
    (first..first + NAMES)
        .map(attempt)
        .find(|result| *result != Err(EADDRINUSE))
        .unwrap_or(Err(ENOSPC))
}

/// Makes the socket's file. The guest reads its name as `shown`.
pub(super) fn bind_path(
    task: &Task,
    socket: Socket<'_>,
    entry: &Located<'_>,
    shown: &[u8],
) -> Result<()> {
    let is_writable = entry.directory.mutability(task) == Mutability::Writable;
    if entry.anchor.is_some() || entry.is_special() {
        return Err(EEXIST);
    } else if is_writable {
        entry.check_create(task, New::Node(libc::S_IFSOCK, 0))?;
    }
    let (filesystem, purpose) = (entry.directory.filesystem(task), vfs::Purpose::Bind(entry.name));
    let on_host = is_writable.then(|| filesystem.on_host(task, &entry.directory, purpose));
    let Some(directory) = on_host.transpose()?.flatten() else {
        return Err(if entry.check_exists(task).is_ok() { EEXIST } else { EROFS });
    };
    let name = Name { directory: &directory.host, name: entry.name };
    let bind = || bind_on_host(task, socket, name, shown);
    overriding(task, &[(&directory, b"")], || match tracks_owners(task, directory.origin) {
        true => NewInode::new(task, &directory, libc::S_IFSOCK, 0)?.make_entry(name, bind),
        false => bind(),
    })
}

fn bind_on_host(task: &Task, socket: Socket<'_>, entry: Name<'_>, shown: &[u8]) -> Result<()> {
    let directory = entry.directory;
    let (key, own) = (remember(task, &[shown, b"\0"].concat())?, &task.rundir().0);
    let passage = format!(".{key}.{}", task.tid());
    let through = format!("{}/{passage}", own.magic_path());

    let direct = join(through.as_bytes(), entry.name);
    if direct.len() <= LONGEST {
        task.rundir().remove(passage.as_bytes());
        Name { directory: own, name: passage.as_bytes() }
            .make_symlink(directory.magic_path().as_bytes())?;
        let result = bind_as(socket, &direct);
        task.rundir().remove(passage.as_bytes());
        if result != Err(EACCES) {
            return result;
        }
    }
    // The last name leaves no room for the key, or only the broker may write here. So the file is
    // made under another name and then moved.
    if pal::file::path::stat_entry(directory, entry.name).is_ok() {
        return Err(EEXIST);
    }
    let made = Name { directory, name: passage.as_bytes() };
    made.bind(socket.0)?;
    made.rename(entry, libc::RENAME_NOREPLACE).inspect_err(|_| {
        let _ = made.remove(false);
    })
}

/// Translates the `sun_path` that `file` is to connect or send to.
pub(super) fn destination(task: &Task, file: &File, body: &[u8]) -> Result<Destination> {
    let socket = Socket(&file.host);
    let (name, found) = match body {
        _ if body.len() > LONGEST => return Err(EINVAL),
        [] => (Vec::new(), None),
        [0, ..] => (abstract_name(task, body).0, None),
        _ => {
            let found = vfs::lookup(task, Fd::AT_FDCWD, before_nul(body), true)?;
            if tracks_owners(task, found.origin()) {
                found.permission(task, WRITE)?;
            }
            let found = found.host_file().ok_or(ECONNREFUSED)?;
            (found.host.magic_path().into_bytes(), Some(found.clone()))
        }
    };
    // The host would name such a socket now, and outside the instance's names.
    if socket.option::<i32>(libc::SO_PASSCRED)? != 0 {
        bind_automatically(task, socket)?;
    }
    Ok(Destination { address: Family::AF_UNIX.address(&name)?, file: found })
}
