//! The calls that look into another process of the instance.

use core::cmp::Ordering;

use sedge_pal::process::remote::{self, Spans};

use crate::base::abi::Buffers;
use crate::base::prelude::*;
use crate::base::registry::Table;
use crate::process::Task;
use crate::process::proc_info::ThreadInfo;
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
    remote: Buffers,
    copy: impl Fn(HostPid) -> Result<u64>,
) -> Result<u64> {
    if flags != 0 {
        return Err(EINVAL);
    }
    match inspected(task, pid) {
        Ok((process, host)) => {
            let copied = copy(host);
            let is_short =
                copied.map_or_else(|it| it == EFAULT, |len| remote.exceeds(len as usize));
            if is_short && crate::ptrace::memory::load_pages(task, &process) {
                copy(host)
            } else {
                copied
            }
        }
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
    transfer(task, pid, flags, Buffers::Many(remote, remote_count as usize), |host| {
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
    transfer(task, pid, flags, Buffers::Many(remote, remote_count as usize), |host| {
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
    let tids = [first, second];
    let (first, second) = (inspected(task, first)?, inspected(task, second)?);
    let (members, threads) = ([first.0, second.0], [first.1, second.1]);
    let host_fd =
        |side: usize, fd| label_of(task, &members[side], tids[side], fd).map(|it| it.host_fd());
    let compare = |table, address: fn(ThreadInfo) -> u64| {
        let key = |side: usize| -> Result<_> {
            Ok((members[side].pid, address(task.thread_info(&members[side], tids[side])?)))
        };
        let [share, other] = members.map(|member| task.registry().share(&member, table));
        Ok(match key(0)?.cmp(&key(1)?) {
            _ if members[0].pid != members[1].pid && share != 0 && share == other => 0,
            Ordering::Equal => 0,
            Ordering::Less => 1,
            Ordering::Greater => 2,
        })
    };
    match kind {
        Compared::KCMP_FILE => {
            let fds = [host_fd(0, first_fd)?, host_fd(1, Fd(second_fd as i32))?];
            remote::compare(threads, kind.0, fds)
        }
        Compared::KCMP_EPOLL_TFD => {
            let EpollSlot { efd, tfd, toff } = In::new(GuestAddr(second_fd)).read()?;
            let (file, list) = (host_fd(0, first_fd)?, host_fd(1, efd)?);
            remote::compare_with_watched(threads, file, list, host_fd(1, tfd).unwrap_or(-1), toff)
        }
        Compared::KCMP_FILES => compare(Table::Files, |info| info.fd_labels),
        Compared::KCMP_FS => compare(Table::Fs, |info| info.directory_labels),
        Compared::KCMP_SIGHAND => compare(Table::Actions, |_| 0),
        _ => remote::compare(threads, kind.0, [0; 2]),
    }
}
