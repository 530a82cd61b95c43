//! Looking into another process of the instance.

use core::sync::atomic::Ordering::Acquire;

use sedge_pal::process::remote::{self, Spans};
use zerocopy::IntoBytes;

use super::credentials;
use super::exhibit::Exhibit;
use crate::fd::{FdTable, Kind, Label};
use crate::prelude::*;
use crate::registry::Member;

syscalls! { Process:
    process_vm_readv(pid: Pid, local: GuestAddr, local_count: u64, remote: GuestAddr, remote_count: u64, flags: u64);
    process_vm_writev(pid: Pid, local: GuestAddr, local_count: u64, remote: GuestAddr, remote_count: u64, flags: u64);
    kcmp(first: Pid, second: Pid, kind: Compared, first_fd: Fd, second_fd: u64),
        partial("KCMP_EPOLL_TFD finds an entry only while its fd is open");
}

constants! {
    Compared: u32 {
        KCMP_FILE = 0, KCMP_VM = 1, KCMP_FILES = 2, KCMP_FS = 3, KCMP_SIGHAND = 4, KCMP_IO = 5,
        KCMP_SYSVSEM = 6, KCMP_EPOLL_TFD = 7,
    }
}

abi_struct! { EpollSlot { efd: Fd, tfd: Fd, toff: u32 } }

/// A thread that the caller may look into, and its process.
pub(crate) fn inspected(task: &Task, tid: Pid) -> Result<(Member, HostPid)> {
    let (member, host) = task.registry().thread(tid)?;
    let is_allowed =
        member.pid == task.pid() || credentials::read(task, |own| own.may_inspect(member.record));
    if is_allowed { Ok((member, host)) } else { Err(EPERM) }
}

/// What a process shows of one of its fds.
fn label(member: &Member, thread: HostPid, fd: Fd) -> Result<Label> {
    let peek = |address, to: &mut [u8]| pal::process::remote::peek(thread, address, to);
    let mut exhibit = Exhibit::default();
    peek(member.record.exhibit.load(Acquire), exhibit.as_mut_bytes())?;
    FdTable::read_label(exhibit.fd_labels, fd, peek)
        .map_err(|error| if error == ENOENT { EBADF } else { error })
}

/// A duplicate of an fd of the process that `pidfd` and `tid` both stand for.
pub(super) fn copy_file(task: &Task, pidfd: &File, tid: Pid, fd: Fd) -> Result<File> {
    let (member, thread) = inspected(task, tid)?;
    if member.pid == task.pid() {
        return task.file(fd)?.duplicate();
    }
    let label = label(&member, thread, fd)?;
    let host = remote::copy_fd(&pidfd.host, label.host_fd())?;
    let mut path = vec![
        0;
        label.path.end.saturating_sub(label.path.start).min(libc::PATH_MAX as u64)
            as usize
    ];
    pal::process::remote::peek(thread, label.path.start, &mut path)?;
    crate::vfs::guard::adopt(
        task,
        File {
            host,
            kind: label.pseudo(path).map_or(Kind::Plain, Kind::Pseudo),
            origin: label.origin(),
        },
    )
}

fn transfer(
    task: &Task,
    pid: Pid,
    flags: u64,
    copy: impl Fn(HostPid) -> Result<u64>,
) -> Result<u64> {
    if flags != 0 {
        return Err(EINVAL);
    }
    match inspected(task, pid) {
        Ok((_, host)) => copy(host),
        // Linux looks at the lists first, as the host does before it finds no process 0.
        Err(error) => copy(HostPid::NONE).map_err(|host| if host == ESRCH { error } else { host }),
    }
}

fn process_vm_readv(
    task: &Task,
    pid: Pid,
    local: GuestAddr,
    local_count: u64,
    remote: GuestAddr,
    remote_count: u64,
    flags: u64,
) -> Result<u64> {
    transfer(task, pid, flags, |host| {
        remote::read_memory(host, Spans(local, local_count), Spans(remote, remote_count))
    })
}

fn process_vm_writev(
    task: &Task,
    pid: Pid,
    local: GuestAddr,
    local_count: u64,
    remote: GuestAddr,
    remote_count: u64,
    flags: u64,
) -> Result<u64> {
    transfer(task, pid, flags, |host| {
        remote::write_memory(host, Spans(local, local_count), Spans(remote, remote_count))
    })
}

fn kcmp(
    task: &Task,
    first: Pid,
    second: Pid,
    kind: Compared,
    first_fd: Fd,
    second_fd: u64,
) -> Result<u64> {
    let (first, second) = (inspected(task, first)?, inspected(task, second)?);
    let threads = [first.1, second.1];
    match kind {
        Compared::KCMP_FILE => {
            let labels = [
                label(&first.0, first.1, first_fd)?,
                label(&second.0, second.1, Fd(second_fd as i32))?,
            ];
            remote::compare(threads, kind.0, labels.map(|label| label.host_fd()))
        }
        Compared::KCMP_EPOLL_TFD => {
            let EpollSlot { efd, tfd, toff } = In::new(GuestAddr(second_fd)).read()?;
            let file = label(&first.0, first.1, first_fd)?.host_fd();
            let in_second = |fd| label(&second.0, second.1, fd).map(|label| label.host_fd());
            let (list, entry) = (in_second(efd)?, in_second(tfd).unwrap_or(-1));
            remote::compare_with_watched(threads, file, list, entry, toff)
        }
        _ => remote::compare(threads, kind.0, [0; 2]),
    }
}
