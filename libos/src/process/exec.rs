//! `execve`: check the new program, take a checkpoint without memory, and start anew from it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::file::path::OpenHow;
use sedge_pal::ipc::futex::{ANY_BIT, Futex};

use super::exit;
use crate::abi::{StringList, read_string};
use crate::checkpoint::{self, Checkpoint};
use crate::loader::{self, FOR_EXECUTION, Image, Request};
use crate::prelude::*;
use crate::signal::{self, route};
use crate::start::Beginning;
use crate::vfs;

flags! { ExecFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH } }

syscalls! { Process:
    execve(path: PathArg, arguments: StringList, environment: StringList), blocking,
        partial("the program must be readable; set-user-ID bits have no effect; a running program can be written");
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
    let no_follow =
        if flags.known()?.contains(ExecFlags::AT_SYMLINK_NOFOLLOW) { libc::O_NOFOLLOW } else { 0 };
    let how = OpenHow { flags: FOR_EXECUTION.flags | no_follow as u64, ..FOR_EXECUTION };
    let is_by_fd = path.is_empty() && flags.contains(ExecFlags::AT_EMPTY_PATH);
    let file = task.block(|| match is_by_fd {
        true if directory == Fd::AT_FDCWD => Err(EACCES),
        true => vfs::open_node(task, &task.file(directory)?.node(), how),
        false => vfs::open(task, directory, &path, how),
    });
    let file = loader::executable(
        task,
        file.map_err(|error| if error == ENXIO { EACCES } else { error })?,
    )?;

    let is_relative_to_fd = directory != Fd::AT_FDCWD && !path.starts_with(b"/");
    let is_path_usable = !is_relative_to_fd || !task.process.files.close_on_exec(directory)?;
    let shown = match is_relative_to_fd {
        true => vfs::join(format!("/dev/fd/{}", directory.0).as_bytes(), &path),
        false => path.to_vec(),
    };
    let mut room = loader::argument_room()?.saturating_sub(shown.len() + 1);
    let (arguments, environment) =
        (read_list(arguments, &mut room)?, read_list(environment, &mut room)?);
    let (image, file) = Image::prepare(
        task,
        Request { file, path: shown, is_path_usable, arguments, environment },
    )?;
    let file = Arc::new(file);
    let name = if is_by_fd { file.clone().node().name(task)? } else { path.to_vec() };
    let name = base_name(name.strip_suffix(b" (deleted)").filter(|_| is_by_fd).unwrap_or(&name));

    end_other_threads(task)?;
    replace_program(task, image, file, name)
}

pub(crate) fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Fails only if another thread is executing a program already, which ends this one.
fn end_other_threads(task: &Task) -> Result<()> {
    let process = &task.process;
    {
        let threads = process.threads.lock();
        let claimed =
            process.executing_thread.compare_exchange(0, task.tid() as u32, SeqCst, SeqCst);
        claimed.map_err(|_| Errno::ERESTARTNOINTR)?;
        threads.values().for_each(|thread| thread.wake(task));
    }
    while let count @ 2.. = process.thread_count.load(SeqCst) {
        if Futex::own(&process.thread_count, true).wait(count, ANY_BIT, None).is_err() {
            signal::die_if_doomed(task);
        }
    }
    Ok(())
}

/// Past the point of no return. The calling thread is the only one.
pub(crate) fn replace_program(task: &Task, image: Image, file: Arc<File>, name: &[u8]) -> ! {
    let process = &task.process;
    pal::signal::stop_receiving();
    route::collect(task);
    drop(core::mem::take(&mut *process.timers.lock()));
    exit::leave_memory(task);
    crate::encrypted::before_exec(task);
    if process.executable.is_some() {
        exit::log_syscall_counts(task);
    }
    process.member.record.has_executed.store(1, Relaxed);
    if task.tid() != task.pid() {
        task.registry().remove_thread(task.tid());
    }

    // Loading in place is a short cut. The host's `execve` is needed to leave memory that another
    // process uses, and for a thread to take over the process's host id.
    let is_in_place =
        !process.borrows_memory && process.borrowers.load(SeqCst) == 0 && task.tid() == task.pid();
    let checkpoint = Checkpoint::for_exec(task, file, name, Beginning::Program(image));
    let (bytes, fds) = checkpoint.encode(task, "execve");
    if is_in_place {
        process.aio.destroy_all();
        process.memory.lock().clear();
        pal::signal::configure_children(true, true);
        pal::process::restart(bytes, fds, checkpoint::restore);
    }
    let error = pal::process::reexec(&task.world().binary, &bytes, &fds);
    pal::process::fail_with(format_args!("cannot execute Sedge again for execve: {error}"))
}
