//! `/proc/locks`, and the same lines in `fdinfo`.

use alloc::collections::BTreeMap;

use sedge_pal::system::procfs::Source;

use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::objects::socket::tables::holders;
use crate::process::Task;

/// The locks that are held through the guest's fds, as they are listed after their number, and how often.
fn held(task: &Task) -> BTreeMap<Vec<u8>, usize> {
    let mut held = BTreeMap::new();
    for holder in holders(task) {
        let info = Source::FdInfo(holder.process, holder.fd).read().unwrap_or_default();
        for lock in text::lines(&info).filter_map(|line| line.strip_prefix(b"lock:")) {
            *held.entry(text::first_word(lock).1.into()).or_default() += 1;
        }
    }
    held
}

pub(crate) fn list(task: &Task) -> Result<Text> {
    let (mut out, mut own, mut count, mut is_shown) = (Text::default(), None, 0, false);
    for line in text::lines(&Source::System("locks").read()?) {
        let (number, lock) = text::first_word(line);
        let (host, guest) = owner(task, line);
        // Those who wait follow the lock that they wait for. An open file's lock names no process.
        let is_waiter = lock.starts_with(b"->");
        if !is_waiter {
            is_shown = guest != 0 || {
                let left = own.get_or_insert_with(|| held(task)).get_mut(lock);
                left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
            };
            count += usize::from(is_shown);
        }
        if is_shown && (!is_waiter || guest != 0 || host < 0) {
            write!(out, "{count}:");
            push_lock(task, &mut out, &line[number.len()..]);
        }
    }
    Ok(out)
}

/// The pid comes before the file, the start and the end.
fn pid_column(line: &[u8]) -> usize {
    text::words(line).count().saturating_sub(4)
}

/// The host's pid in a line, and the guest's or 0.
fn owner(task: &Task, line: &[u8]) -> (i32, Pid) {
    let host = text::words(line).nth(pid_column(line)).and_then(text::decimal).unwrap_or(0);
    (host, if host > 0 { task.registry().guest_pid(HostPid::from_raw(host)) } else { 0 })
}

/// Writes a line of the host's list of locks with the guest's pid, and the numbers that its file shows.
pub(super) fn push_lock(task: &Task, out: &mut Text, line: &[u8]) {
    let ((host, guest), column, mut with_pid) =
        (owner(task, line), pid_column(line), Text::default());
    with_pid.push_replacing(line, column, if host < 0 { host } else { guest });
    let file = text::words(line).nth(column + 1).and_then(|word| {
        let (device, inode) = word.split_at(word.iter().rposition(|&byte| byte == b':')?);
        Some(crate::vfs::numbers::shown(task, (text::device(device)?, text::decimal(&inode[1..])?)))
    });
    match file.map(|(device, inode)| {
        format!("{:02x}:{:02x}:{inode}", libc::major(device), libc::minor(device))
    }) {
        Some(file) => out.push_replacing(with_pid.0.trim_ascii_end(), column + 1, file),
        None => out.push(&with_pid.0),
    }
}
