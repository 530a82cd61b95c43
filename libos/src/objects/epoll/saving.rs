//! An epoll instance in a snapshot. Its entries are added again under the same host numbers.

use sedge_pal::file::poll::{EpollChange, EpollEvent};

use super::Epoll;
use crate::base::prelude::*;
use crate::base::schema::{EpollEntry, FdTarget};
use crate::base::state::{About, Outcome, refuse};
use crate::vfs::saver::{Description, Dump, Restore, Saved, Saver};

impl Saver for Epoll {
    type State = Vec<EpollEntry>;

    fn save(all: &[&Description], dump: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>> {
        let save = |epoll: &&Description| {
            let lines = epoll.info.0.lines().filter(|line| line.starts_with("tfd:"));
            let entries = lines.map(|line| parse_entry(line, &epoll.fd, dump));
            let Some(entries) = entries.collect::<Option<Vec<_>>>() else {
                return refuse(format_args!(
                    "process {} has an epoll entry for a pidfd, or for a file that no fd leads to",
                    epoll.process.0
                ));
            };
            let summary = format!("epoll, {} entries", entries.len());
            Ok((entries, summary))
        };
        all.iter().map(save).collect()
    }

    fn restore(all: &[Saved<Self::State>], _: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        all.iter().map(|_| Ok(pal::file::poll::new_epoll()?)).collect()
    }

    fn link(entries: &Self::State, epoll: &HostFd, restore: &Restore<'_>) -> Outcome<()> {
        let add = |entry: &EpollEntry| {
            let target = restore.find(entry.target)?;
            let event = EpollEvent { events: entry.events, data: entry.data };
            let change = EpollChange { epoll, operation: libc::EPOLL_CTL_ADD, target, event };
            let added = match restore.placeholders.get(&entry.number) {
                Some(placeholder) => placeholder
                    .replace_with(target)
                    .and_then(|()| EpollChange { target: placeholder, ..change }.apply()),
                None => change.apply_as(entry.number),
            };
            match added {
                // The new standard input may be a file, which epoll does not take.
                Err(EPERM) if matches!(entry.target, FdTarget::Inherited(_)) => Ok(()),
                added => added.about("an epoll entry"),
            }
        };
        // A one-shot entry that has fired lacks even this event, which adding gives to all.
        let has_fired = |entry: &&EpollEntry| entry.events & libc::EPOLLHUP as u32 == 0;
        entries.iter().filter(has_fired).try_for_each(add)?;
        for _ in entries.iter().filter(has_fired) {
            epoll.discard_event()?;
        }
        entries.iter().filter(|entry| !has_fired(entry)).try_for_each(add)
    }
}

/// Reads a line of `fdinfo`, and finds the entry's target.
fn parse_entry(line: &str, epoll: &HostFd, dump: &Dump<'_>) -> Option<EpollEntry> {
    let value = |key, radix| {
        let word = line.split_once(key)?.1.split_ascii_whitespace().next()?;
        u64::from_str_radix(word, radix).ok()
    };
    let (number, inode) = (value("tfd:", 10)? as i32, value("ino:", 16)?);
    let open = dump.targets.get(&(number, inode)).map_or(&[][..], Vec::as_slice);
    // An entry outlives its fd, and both ends of a pipe and all eventfds have one inode.
    let is_listed = |&&index: &&u32| {
        let (target, event) = (&dump.descriptions[index as usize].fd, EpollEvent::default());
        let change = |operation| EpollChange { epoll, operation, target, event }.apply_as(number);
        change(libc::EPOLL_CTL_ADD).and_then(|()| change(libc::EPOLL_CTL_DEL)) == Err(EEXIST)
    };
    let found = match dump.by_inode.get(&inode).map_or(&[][..], Vec::as_slice) {
        [only] => Some(only),
        alike => {
            let is_likely = |&&index: &&u32| open.contains(&FdTarget::Description(index));
            alike.iter().filter(is_likely).chain(alike).find(is_listed)
        }
    };
    let inherited = open.iter().copied().find(|target| matches!(target, FdTarget::Inherited(_)));
    let target = inherited.or(found.copied().map(FdTarget::Description))?;
    Some(EpollEntry {
        target,
        number,
        events: value("events:", 16)? as u32,
        data: value("data:", 16)?,
    })
}
