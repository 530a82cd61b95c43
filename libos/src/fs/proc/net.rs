//! `/proc/PID/net`. The interfaces are the host's, and the sockets only the instance's own.

use alloc::collections::BTreeSet;

use sedge_pal::broker::{self, Duties};
use sedge_pal::system::procfs::{NETWORK_FILES, Source};

use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::fs::kernfs::{Item, open_files};
use crate::process::Task;

pub(crate) fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    let name = match *names {
        [] => return Ok(Item::directory_of(NETWORK_FILES.0)),
        [name] => name,
        _ => return Err(ENOENT),
    };
    let source = Source::Network(name);
    source.stat()?;
    Ok(match name {
        "tcp" | "tcp6" | "udp" | "udp6" => {
            Item::text(move || sockets(task, &source.read()?, 9, push_internet))
        }
        "unix" => Item::text(move || sockets(task, &unix_table(task)?, 6, push_unix)),
        _ => Item::copy_of(source),
    })
}

/// The sockets that the broker has made lie in its network namespace.
fn unix_table(task: &Task) -> Result<Vec<u8>> {
    let mut table = Source::Network("unix").read()?;
    if broker::has(Duties::SOCKETS) {
        table.extend(Source::UnixSockets(task.registry().reaper()).read()?);
    }
    Ok(table)
}

/// The heading of a table of sockets, and the rows whose inode is one that the instance holds.
fn sockets(
    task: &Task,
    table: &[u8],
    inode_column: usize,
    push: fn(&Task, &mut Text, &[u8]),
) -> Result<Text> {
    let held = open_files::of_instance(task).filter(|open| open.stat.file_type() == libc::S_IFSOCK);
    let inodes: BTreeSet<_> = held.map(|open| open.stat.inode).collect();
    let mut out = Text::default();
    for (index, line) in text::lines(table).enumerate() {
        match text::words(line).nth(inode_column).and_then(text::decimal) {
            _ if index == 0 => out.push_line(line),
            Some(inode) if inodes.contains(&inode) => push(task, &mut out, line),
            _ => {}
        }
    }
    Ok(out)
}

fn push_internet(task: &Task, out: &mut Text, line: &[u8]) {
    const UID: usize = 7;
    let uid = text::words(line).nth(UID).and_then(text::decimal).unwrap_or(0);
    out.push_replacing(line, UID, task.config().guest_uid(uid));
}

/// The table shows each NUL of an abstract name as `@`.
fn push_unix(task: &Task, out: &mut Text, line: &[u8]) {
    let host = (0..7).fold(line, |rest, _| text::first_word(rest).1);
    out.push(line[..line.len() - host.len()].trim_ascii_end());
    let host = host.strip_prefix(b"@").map_or(host.to_vec(), |name| [b"\0", name].concat());
    let mut name = crate::objects::socket::unix::guest_name(task, &host);
    if name.first().is_some_and(|&first| first != 0) {
        name.pop_if(|last| *last == 0);
    }
    if !name.is_empty() {
        out.push(b" ");
        out.0.extend(name.into_iter().map(|byte| if byte == 0 { b'@' } else { byte }));
    }
    out.push(b"\n");
}
