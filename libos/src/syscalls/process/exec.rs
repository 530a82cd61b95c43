//! `execve`, for as long as it can still fail.

use sedge_pal::file::path::OpenHow;

use crate::base::abi::{StringList, read_string};
use crate::base::path::{base_name, join};
use crate::base::prelude::*;
use crate::loader::{Image, Program, Request};
use crate::process::exec::{kill_other_threads, replace_program, wait_for_other_threads};
use crate::process::{Task, limits};
use crate::vfs::Dentry;
use crate::{loader, vfs};

flags! { ExecFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH } }

syscalls! { Process:
    execve(path: PathArg, arguments: StringList, environment: StringList), blocking,
        partial("a program of another user, or in a read-only mount, must be readable");
    execveat(directory: Fd, path: PathArg, arguments: StringList, environment: StringList, flags: ExecFlags),
        blocking, partial("as execve");
}

/// The longest argument or variable, with its NUL.
const LONGEST_STRING: usize = 128 << 10;

fn execve(
    task: &Task,
    path: PathArg,
    arguments: StringList,
    environment: StringList,
) -> Result<()> {
    execveat(task, Fd::AT_FDCWD, path, arguments, environment, ExecFlags::empty())
}

/// Reads strings for as long as they fit in `room`, with their pointers.
fn read_list(list: StringList, room: &mut usize) -> Result<Vec<Vec<u8>>> {
    let read = |address: Result<GuestAddr>| {
        let text = read_string(address?, LONGEST_STRING)
            .map_err(|error| if error == EFAULT { error } else { E2BIG })?;
        *room = room.checked_sub(text.len() + 1 + size_of::<GuestAddr>()).ok_or(E2BIG)?;
        Ok(text.to_vec())
    };
    list.addresses().map(read).collect()
}

fn execveat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    arguments: StringList,
    environment: StringList,
    flags: ExecFlags,
) -> Result<()> {
    let path = path.read()?;
    limits::check_exec(task)?;
    let no_follow =
        if flags.known()?.contains(ExecFlags::AT_SYMLINK_NOFOLLOW) { libc::O_NOFOLLOW } else { 0 };
    let is_by_fd = path.is_empty() && flags.contains(ExecFlags::AT_EMPTY_PATH);
    let program = Program::open(task, |how| {
        let how = OpenHow { flags: how.flags | no_follow as u64, ..how };
        match is_by_fd {
            true if directory == Fd::AT_FDCWD => Err(EACCES),
            true => vfs::open_dentry(task, &task.file(directory)?.into(), how),
            false => vfs::open(task, directory, &path, how),
        }
    })?;

    let is_relative_to_fd = directory != Fd::AT_FDCWD && !path.starts_with(b"/");
    let is_path_usable = !is_relative_to_fd || !task.files().close_on_exec(directory)?;
    let shown = match is_relative_to_fd {
        true => join(format!("/dev/fd/{}", directory.0).as_bytes(), &path),
        false => path.to_vec(),
    };
    let mut room = loader::argument_room()?.saturating_sub(shown.len() + 1);
    let (arguments, environment) =
        (read_list(arguments, &mut room)?, read_list(environment, &mut room)?);
    let (image, program) = Image::prepare(
        task,
        Request { program, path: shown, is_path_usable, arguments, environment },
    )?;
    let name =
        if is_by_fd { Dentry::from(program.file.clone()).name(task)? } else { path.to_vec() };
    let name = base_name(name.strip_suffix(b" (deleted)").filter(|_| is_by_fd).unwrap_or(&name));

    kill_other_threads(task)?;
    wait_for_other_threads(task);
    image.claim(task);
    replace_program(task, image, program, name)
}
