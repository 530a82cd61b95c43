//! The calls that look into another process of the instance.

use sedge_pal::process::remote::{self, Spans};

use crate::base::prelude::*;
use crate::process::Task;
use crate::process::remote::{inspected, label_of};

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
                label_of(&first.0, first.1, first_fd)?,
                label_of(&second.0, second.1, Fd(second_fd as i32))?,
            ];
            remote::compare(threads, kind.0, labels.map(|label| label.host_fd()))
        }
        Compared::KCMP_EPOLL_TFD => {
            let EpollSlot { efd, tfd, toff } = In::new(GuestAddr(second_fd)).read()?;
            let file = label_of(&first.0, first.1, first_fd)?.host_fd();
            let in_second = |fd| label_of(&second.0, second.1, fd).map(|label| label.host_fd());
            let (list, entry) = (in_second(efd)?, in_second(tfd).unwrap_or(-1));
            remote::compare_with_watched(threads, file, list, entry, toff)
        }
        _ => remote::compare(threads, kind.0, [0; 2]),
    }
}
