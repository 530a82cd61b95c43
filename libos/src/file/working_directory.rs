//! The working directory and the umask.

use sedge_pal::file::path::{self, OpenHow};

use super::Mode;
use super::target::{AtFlags, find};
use crate::abi::OutBytes;
use crate::fd::Kind;
use crate::prelude::*;
use crate::syscall::unsupported;
use crate::vfs::Node;

syscalls! { File:
    chdir(path: PathArg);
    fchdir(fd: Fd);
    chroot(path: PathArg), refused(EPERM, "the manifest alone decides the mounts");
    getcwd(buffer: OutBytes, len: usize);
    umask(mask: Mode);
}

fn chdir(task: &Task, path: PathArg) -> Result<()> {
    enter(task, find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?)
}

fn fchdir(task: &Task, fd: Fd) -> Result<()> {
    enter(task, task.file(fd)?.node())
}

fn chroot(task: &Task, path: PathArg) -> Result<()> {
    searchable(find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?)?;
    Err(unsupported(task, format_args!("system call chroot"), EPERM))
}

fn enter(task: &Task, node: Node) -> Result<()> {
    searchable(node).map(|node| task.set_directory(node))
}

fn searchable(node: Node) -> Result<Node> {
    Ok(match node {
        // Looking up `.` checks that it is a directory and may be searched.
        Node::Host(file) => {
            let host = path::open_at(&file.host, b".", OpenHow::new(libc::O_PATH))?;
            Node::Host(Arc::new(File { host, kind: Kind::Plain, origin: file.origin }))
        }
        Node::Pseudo(node) if node.is_directory() => Node::Pseudo(node),
        Node::Pseudo(_) => return Err(ENOTDIR),
    })
}

fn getcwd(task: &Task, buffer: OutBytes, len: usize) -> Result<usize> {
    let directory = task.process.directory.lock().clone();
    let mut path = directory.name(task)?;
    if path.ends_with(b" (deleted)") && directory.stat(task)?.links == 0 {
        return Err(ENOENT);
    }
    path.push(0);
    match path.len() {
        needed if needed > libc::PATH_MAX as usize => Err(ENAMETOOLONG),
        needed if needed > len => Err(ERANGE),
        needed => pal::guest::write(buffer.0, &path).map(|()| needed),
    }
}

fn umask(_: &Task, mask: Mode) -> Result<u32> {
    Ok(pal::process::set_umask(mask.0))
}
