//! `ioctl` on a host object. A request is translated here, is in the PAL's table, is in the
//! manifest, or is refused.

use sedge_pal::file::ioctl::Request;

use super::{fd_fields, terminal};
use crate::base::abi::OpenFlags;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::signal::mask::before_terminal_call;
use crate::vfs::{Change, Dentry, File, Operation};

constants! {
    /// The requests that cannot go to the host as they are.
    Translated: u32 {
        TIOCGPGRP, TIOCSPGRP, TIOCGSID, TIOCGPTPEER, TIOCSETD, TIOCSTI, FICLONE, FICLONERANGE,
    }
}

abi_struct! { CloneRange { src_fd: i64, src_offset: u64, src_length: u64, dest_offset: u64 } }

pub(crate) fn request(task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
    before_terminal_call(task);
    if let Some(request) = Request::known(code) {
        return ask_host(task, file, request, argument);
    } else if file.is_path()? {
        return Err(EBADF);
    }
    let address = GuestAddr(argument);
    let clone = |source: Fd, range| {
        file.host.clone_blocks(task.file(source)?.delegate(Operation::Copy).or(Err(EXDEV))?, range)
    };
    match Translated(code) {
        Translated::TIOCGPGRP => Out::new(address).write(&terminal::foreground_group(task, file)?),
        Translated::TIOCSPGRP => terminal::set_foreground_group(task, file, In::new(address)),
        Translated::TIOCGSID => Out::new(address).write(&terminal::session(task, file)?),
        Translated::TIOCGPTPEER => {
            return terminal::open_peer(task, file, OpenFlags(argument as u32))
                .map(|fd| fd.0 as u64);
        }
        Translated::TIOCSETD => terminal::set_discipline(task, file, In::new(address)),
        Translated::TIOCSTI => Err(terminal::refuse_faked_input(file)),
        Translated::FICLONE => clone(Fd(argument as i32), None),
        Translated::FICLONERANGE => {
            let range: CloneRange = In::new(address).read()?;
            let extent = [range.src_offset, range.src_length, range.dest_offset];
            clone(Fd(range.src_fd as i32), Some(extent))
        }
        _ => return unlisted(task, file, code, argument),
    }
    .map(|()| 0)
}

fn ask_host(task: &Task, file: &Arc<File>, request: Request, argument: u64) -> Result<u64> {
    if request.changes_file() {
        Dentry::from(file.clone()).change(task, Change::Flags)?;
    }
    task.block(|| file.host.request(request, argument))
}

fn unlisted(task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
    let (config, stat) = (task.config(), file.host.stat()?);
    // A class's node may also have been inherited, or opened through a mount.
    if stat.file_type() == libc::S_IFCHR
        && let Some(id) = config.devices.identify(stat.special_device)
        && let Some(result) = fd_fields::request(task, id, &file.host, code, argument)
    {
        return result;
    } else if config.allowed_ioctls.contains(&code) {
        return ask_host(task, file, Request::unlisted(code), argument);
    }
    // Programs try requests on any fd to learn what it is. Only a device is likely to have known it.
    match stat.file_type() {
        libc::S_IFCHR | libc::S_IFBLK => Err(unsupported(format_args!("ioctl {code:#x}"), ENOTTY)),
        _ => Err(ENOTTY),
    }
}
