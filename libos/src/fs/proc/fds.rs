//! `/proc/PID/fd` and `/proc/PID/fdinfo`.

use alloc::string::ToString;

use sedge_pal::system::procfs::Source;

use super::mounts;
use super::subject::Subject;
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::fs::kernfs::Item;
use crate::vfs::Link;

pub(crate) fn list(subject: Subject<'_>) -> Result<Vec<String>> {
    Ok(subject.fds()?.iter().map(|(fd, _)| fd.0.to_string()).collect())
}

pub(crate) fn link(subject: Subject<'_>, fd: Fd) -> Result<Item<'_>> {
    let permissions = match subject.status_flags(fd)? as i32 & (libc::O_ACCMODE | libc::O_PATH) {
        libc::O_RDONLY => 0o500,
        libc::O_WRONLY => 0o300,
        libc::O_RDWR => 0o700,
        _ => 0,
    };
    let item = Item::link(move || subject.fd_node(fd).map(Link::Jump));
    Ok(Item { size: 64, ..item.with_permissions(permissions) })
}

pub(crate) fn info(subject: Subject<'_>, fd: Fd) -> Result<Item<'_>> {
    let label = subject.fd(fd)?;
    Ok(Item::text(move || {
        let (task, mut out, mut fds) = (subject.task, Text::default(), None);
        for line in text::lines(&Source::FdInfo(subject.host(), label.host_fd()).read()?) {
            let number = || text::words(line).nth(1).and_then(text::decimal::<i32>).unwrap_or(0);
            match (text::first_word(line).0, label.origin().mount) {
                (b"flags:", _) => {
                    let own = if label.closes_on_exec() { libc::O_CLOEXEC as u32 } else { 0 };
                    writeln!(
                        out,
                        "flags:\t0{:o}",
                        subject.status_flags(fd)? & !(libc::O_CLOEXEC as u32) | own
                    );
                }
                (b"mnt_id:", Some(mount)) => out.push_replacing(line, 1, mounts::id(mount)),
                (b"lock:", _) => super::locks::push_lock(task, &mut out, line),
                (b"Pid:" | b"NSpid:", _) if number() > 0 => out.push_replacing(
                    line,
                    1,
                    task.registry().guest_pid(HostPid::from_raw(number())),
                ),
                (b"tfd:", _) => {
                    let fds = fds.get_or_insert_with(|| subject.fds().unwrap_or_default());
                    let watched = fds.iter().find(|(_, label)| label.host_fd() == number());
                    out.push_replacing(line, 1, watched.map_or(-1, |(fd, _)| fd.0));
                }
                _ => out.push_line(line),
            }
        }
        Ok(out)
    }))
}
