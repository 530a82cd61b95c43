//! The host's tables of sockets, cut down to those that the guest's fds hold.

use alloc::collections::{BTreeMap, BTreeSet};
use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::broker::{self, Duties};
use sedge_pal::system::procfs::{HostTask, Source};

use super::unix;
use crate::base::prelude::*;
use crate::base::text;
use crate::process::Task;
use crate::vfs::FdTable;

/// A host fd that stands for one of the guest's.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub process: HostTask,
    pub fd: i32,
}

/// Those of all the instance's fd tables.
pub(crate) fn holders(task: &Task) -> Vec<Holder> {
    let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
    for member in task.registry().members() {
        let is_alone = member.record.other_threads.load(Relaxed) == 0;
        let threads = (!is_alone).then(|| task.registry().threads(member.pid));
        for tid in [member.pid].into_iter().chain(threads.into_iter().flatten()) {
            if let Ok(info) = task.thread_info(&member, tid)
                && let Ok((_, thread)) = task.registry().thread(tid)
                && seen.insert((member.pid, info.fd_labels))
            {
                let process = if member.pid == task.pid() { HostPid::CURRENT } else { member.host };
                let process = HostTask { process, thread: Some(thread) };
                let peek = |address, to: &mut [u8]| task.peek_into(&member, tid, address, to);
                let labels = FdTable::read_labels(info.fd_labels, peek).unwrap_or_default();
                all.extend(labels.iter().map(|(_, label)| Holder { process, fd: label.host_fd() }));
            }
        }
    }
    all
}

pub(crate) struct Row {
    pub line: Vec<u8>,
    pub inode: u64,
    holder: Holder,
}

impl Row {
    pub fn word(&self, index: usize) -> &[u8] {
        text::words(&self.line).nth(index).unwrap_or_default()
    }

    /// The socket itself, if the host hands it over.
    pub fn socket(&self) -> Option<HostFd> {
        let Holder { process: HostTask { process, .. }, fd } = self.holder;
        let copy = match process {
            HostPid::CURRENT => pal::fd::duplicate_number(fd),
            _ => pal::process::open_pidfd(process, 0)
                .and_then(|pidfd| pal::process::remote::copy_fd(&pidfd, fd)),
        };
        copy.ok().filter(|copy| copy.stat().is_ok_and(|stat| stat.inode == self.inode))
    }

    /// The user of an Internet socket, and its column.
    pub fn user(&self, task: &Task) -> (u32, usize) {
        const UID: usize = 7;
        (task.config().guest_uid(text::decimal(self.word(UID)).unwrap_or(0)), UID)
    }

    /// A Unix socket's other columns, and the guest's `sun_path`. The table shows each NUL of an
    /// abstract name as `@`.
    pub fn split_name(&self, task: &Task) -> (&[u8], Vec<u8>) {
        let host = (0..7).fold(&self.line[..], |rest, _| text::first_word(rest).1);
        let columns = self.line[..self.line.len() - host.len()].trim_ascii_end();
        let host = host.strip_prefix(b"@").map_or(host.to_vec(), |name| [b"\0", name].concat());
        (columns, unix::guest_name(task, &host))
    }
}

/// The heading and the rows of `unix`, `tcp`, `udp6` and their kin.
pub(crate) fn read(task: &Task, name: &str) -> Result<(Vec<u8>, Vec<Row>)> {
    let mut table = Source::Network(name).read()?;
    // The sockets that the broker has made lie in its network namespace.
    if name == "unix" && broker::has(Duties::SOCKETS) {
        table.extend(Source::UnixSockets(task.registry().reaper()).read()?);
    }
    let socket = |holder: Holder| {
        let stat = Source::Fd(holder.process, holder.fd).stat().ok()?;
        (stat.file_type() == libc::S_IFSOCK).then_some((stat.inode, holder))
    };
    let held: BTreeMap<_, _> = holders(task).into_iter().filter_map(socket).collect();
    let row = |line: &[u8]| {
        let inode = text::decimal(text::words(line).nth(if name == "unix" { 6 } else { 9 })?)?;
        Some(Row { line: line.into(), inode, holder: *held.get(&inode)? })
    };
    let mut lines = text::lines(&table);
    Ok((lines.next().unwrap_or_default().into(), lines.filter_map(row).collect()))
}
