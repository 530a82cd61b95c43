//! The host's `meminfo`, `cpuinfo` and `stat`, cut down to the instance's share.

use sedge_pal::system::procfs::Source;

use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::process::Task;
use crate::process::share::{self, Processors};

pub(super) fn memory(task: &Task) -> Result<Text> {
    let host = Source::System("meminfo").read()?;
    let bytes = |key| text::value(&host, key).unwrap_or(0) << 10;
    let Some((total, free)) = share::memory(task, bytes("MemTotal")) else { return Ok(Text(host)) };
    let (mut out, free) = (Text::default(), free.min(bytes("MemAvailable")));
    for line in text::lines(&host) {
        let key = text::first_word(line).0;
        let value = match key {
            b"MemTotal:" | b"CommitLimit:" => total,
            b"MemFree:" | b"MemAvailable:" => free,
            b"Active:" | b"Active(anon):" | b"AnonPages:" | b"Committed_AS:" => total - free,
            // The page cache and the kernel's memory are the host's.
            _ if line.ends_with(b"kB") && key != b"Hugepagesize:" && key != b"VmallocTotal:" => 0,
            _ => {
                out.push_line(line);
                continue;
            }
        };
        out.push(key);
        writeln!(out, "{:width$} kB", value >> 10, width = 24_usize.saturating_sub(key.len()));
    }
    Ok(out)
}

/// `number` tells which processor a line and those after it are about, and `Some(None)` for none.
fn of_processors(
    task: &Task,
    name: &str,
    number: fn(&[u8]) -> Option<Option<usize>>,
) -> Result<Text> {
    let host = Source::System(name).read()?;
    let Some(cpus) = Processors::of(task) else { return Ok(Text(host)) };
    let (mut out, mut subject) = (Text::default(), None);
    for line in host.split_inclusive(|&byte| byte == b'\n') {
        subject = number(line).unwrap_or(subject);
        if subject.is_none_or(|cpu| cpus.shown.contains(&cpu)) {
            out.push(line);
        }
    }
    Ok(out)
}

pub(super) fn processors(task: &Task) -> Result<Text> {
    of_processors(task, "cpuinfo", |line| {
        line.strip_prefix(b"processor\t:").map(|rest| text::decimal(rest.trim_ascii()))
    })
}

pub(super) fn statistics(task: &Task) -> Result<Text> {
    of_processors(task, "stat", |line| {
        Some(text::first_word(line).0.strip_prefix(b"cpu").and_then(text::decimal))
    })
}
