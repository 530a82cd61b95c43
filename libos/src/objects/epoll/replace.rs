//! Keeps a file's fds and epoll entries when another host file takes its place.

use sedge_pal::file::poll::{EpollChange, EpollEvent};
use sedge_pal::system::procfs::{HostTask, Source};

use super::Epoll;
use crate::base::prelude::*;
use crate::base::text;
use crate::process::Task;

/// The host numbers under which `epoll` has `target`, each with its event.
fn entries(epoll: &HostFd, target: &HostFd) -> Result<Vec<(i32, EpollEvent)>> {
    let inode = target.stat()?.inode;
    let entry = |line: &[u8]| {
        let words: Vec<_> = text::words(line).collect();
        let [b"tfd:", number, _, events, _, data, _, found, ..] = words[..] else { return None };
        let event = EpollEvent {
            events: text::hexadecimal(events)? as u32,
            data: text::hexadecimal(data)?,
        };
        (text::hexadecimal(found.strip_prefix(b"ino:")?)? == inode)
            .then_some((text::decimal(number)?, event))
    };
    let info = Source::FdInfo(HostTask::current_thread(), epoll.number()).read()?;
    Ok(text::lines(&info).filter_map(entry).collect())
}

/// Has `old` be open on the file of `new`, and so the caller's duplicates of it and epoll entries for it.
pub(crate) fn replace_target(task: &Task, old: &HostFd, new: &HostFd) -> Result<()> {
    let (all, identity) = (task.files().list(), old.stat()?.identity());
    let files = || all.iter().map(|open| &*open.file);
    let is_twin = |fd: &&HostFd| fd.stat().is_ok_and(|it| it.identity() == identity);
    let twins = Vec::from_iter(files().map(|file| &file.host).filter(is_twin));
    let lists = Vec::from_iter(files().filter(|file| file.downcast::<Epoll>().is_some()));
    let found: Vec<_> = lists.iter().map(|it| entries(&it.host, old)).collect::<Result<_>>()?;
    twins.iter().try_for_each(|twin| twin.replace_with(new))?;
    for (list, entries) in lists.iter().zip(found) {
        for (number, event) in entries {
            let twin = twins.iter().find(|twin| twin.number() == number);
            let change = EpollChange {
                epoll: &list.host,
                operation: libc::EPOLL_CTL_ADD,
                target: twin.copied().unwrap_or(new),
                event,
            };
            match if twin.is_some() { change.apply() } else { change.apply_as(number) } {
                // Two fds lead to one list.
                Ok(()) | Err(EEXIST) => {}
                failure => return failure,
            }
        }
    }
    Ok(())
}
