//! The host's tables of sockets, cut down to those that the guest's fds hold.

use alloc::collections::{BTreeMap, BTreeSet};
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::broker::{self, Duties};
use sedge_pal::system::procfs::{HostTask, Source};

use super::unix;
use crate::base::prelude::*;
use crate::base::registry::PID_MAX;
use crate::base::text;
use crate::process::Task;
use crate::vfs::FdTable;

/// The column of an Internet socket's user.
const UID: usize = 7;

/// A host fd that stands for one of the guest's.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub process: HostTask,
    pub fd: i32,
}

/// Those of all the instance's fd tables, the caller's first. A table is read when its turn comes.
pub(crate) fn holders(task: &Task) -> impl Iterator<Item = Holder> {
    let (registry, mut seen) = (task.registry(), BTreeSet::new());
    let table = move |tid| {
        let (member, thread) = registry.thread(tid).ok()?;
        let labels = task.thread_info(&member, tid).ok()?.fd_labels;
        seen.insert((member.pid, labels)).then_some(())?;
        let process = if member.pid == task.pid() { HostPid::CURRENT } else { member.host };
        let process = HostTask { process, thread: Some(thread) };
        let peek = |address, to: &mut [u8]| task.peek_into(&member, tid, address, to);
        Some(
            FdTable::read_labels(labels, peek)
                .ok()?
                .into_iter()
                .map(move |(_, label)| Holder { process, fd: label.host_fd() }),
        )
    };
    let all = 1..=registry.id_count().min(PID_MAX as u64 - 1) as Pid;
    [task.tid()].into_iter().chain(all.rev()).filter_map(table).flatten()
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
        let Holder { process: HostTask { process, .. }, fd, .. } = self.holder;
        let copy = match process {
            HostPid::CURRENT => pal::fd::duplicate_number(fd),
            _ => pal::process::open_pidfd(process, 0)
                .and_then(|pidfd| pal::process::remote::copy_fd(&pidfd, fd)),
        };
        copy.ok().filter(|copy| copy.stat().is_ok_and(|stat| stat.inode == self.inode))
    }

    /// The user of an Internet socket, and its column.
    pub fn user(&self, task: &Task) -> (u32, usize) {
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
    let column = if name == "unix" { 6 } else { 9 };
    let with_inode = |line| Some((line, text::decimal::<u64>(text::words(line).nth(column)?)?));
    let mut lines = text::lines(&table);
    let heading = lines.next().unwrap_or_default().into();
    // To seek another user's socket would take a look at every fd of the instance.
    let takes_any = name == "unix"
        || task.config().has_real_owners()
        || task.registry().has_foreign_sockets.load(SeqCst) != 0;
    let user = |line| text::words(line).nth(UID).and_then(text::decimal);
    let lines = lines.filter(|line| takes_any || user(line) == Some(task.config().host_uid));
    // A socket that no fd holds has no inode.
    let lines = Vec::from_iter(lines.filter_map(with_inode).filter(|&(_, inode)| inode != 0));
    let mut sought = BTreeSet::from_iter(lines.iter().map(|&(_, inode)| inode));
    let (mut held, mut holders) = (BTreeMap::new(), holders(task));
    while !sought.is_empty()
        && let Some(holder) = holders.next()
    {
        if let Ok(stat) = Source::Fd(holder.process, holder.fd).stat()
            && stat.file_type() == libc::S_IFSOCK
            && sought.remove(&stat.inode)
        {
            held.insert(stat.inode, holder);
        }
    }
    let row = |(line, inode): (&[u8], u64)| {
        Some(Row { line: line.into(), inode, holder: *held.get(&inode)? })
    };
    Ok((heading, lines.into_iter().filter_map(row).collect()))
}
