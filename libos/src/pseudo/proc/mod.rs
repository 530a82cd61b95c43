//! `/proc`. It shows the instance's processes only, by the guest's ids and paths.

mod fds;
mod maps;
mod mounts;
pub(super) mod namespaces;
mod net;
mod process;
mod settings;
pub(super) mod status;
mod subject;

use alloc::string::ToString;

use sedge_pal::system::procfs::{Names, SYSTEM_FILES, Source};

use self::subject::Subject;
use super::item::Item;
use super::text::{self, Text};
use crate::ipc;
use crate::prelude::*;

const OWN_FILES: Names = Names("cmdline mounts net self sys sysvipc thread-self");

/// The caller's `/proc/self/maps`, whatever is mounted at `/proc`.
pub(crate) fn own_maps(task: &Task) -> Result<Vec<u8>> {
    maps::list(Subject::process(task, task.tid())?, "maps").map(|text| text.0)
}

pub(super) fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    Ok(match *names {
        [] => Item { fixed_inode: Some(1), ..Item::directory(|| Ok(list(task))) },
        ["self"] => Item::link_to(task.pid().to_string()),
        ["thread-self"] => Item::link_to(format!("{}/task/{}", task.pid(), task.tid())),
        ["mounts"] => Item::link_to("self/mounts"),
        ["net"] => Item::link_to("self/net"),
        // The host's would name its disks.
        ["cmdline"] => Item::text(|| Ok("\n")),
        ["swaps"] => Item::text(swaps),
        ["loadavg"] => Item::text(|| load_average(task)),
        ["locks"] => Item::text(|| locks(task)),
        ["sys", ref rest @ ..] => settings::find(task, rest)?,
        ["sysvipc"] => Item::directory_of("msg sem shm"),
        ["sysvipc", "msg"] => Item::text(|| ipc::messages::listing(task)),
        ["sysvipc", "sem"] => Item::text(|| ipc::semaphores::listing(task)),
        ["sysvipc", "shm"] => Item::text(|| ipc::memory::listing(task)),
        [name, ref rest @ ..] if name.starts_with(|first: char| first.is_ascii_digit()) => {
            process::find(Subject::process(task, text::numbered(name)?)?, rest)?
        }
        [name] => Source::System(name).stat().map(|_| Item::copy_of(Source::System(name)))?,
        _ => return Err(ENOENT),
    })
}

fn list(task: &Task) -> Vec<String> {
    let members = task.registry().members().chain(task.registry().shown_reaper());
    let mut pids: Vec<_> = members.map(|member| member.pid).collect();
    pids.sort_unstable();
    let files = SYSTEM_FILES.iter().chain(OWN_FILES.iter()).map(String::from);
    files.chain(pids.iter().map(Pid::to_string)).collect()
}

fn swaps() -> Result<Text> {
    let mut out = Text::default();
    for (index, line) in text::lines(&Source::System("swaps").read()?).enumerate() {
        if index == 0 { out.push_line(line) } else { out.push_replacing(line, 0, "none") }
    }
    Ok(out)
}

fn load_average(task: &Task) -> Result<Text> {
    let mut out = Text::default();
    let host = Source::System("loadavg").read()?;
    out.push_replacing(host.trim_ascii_end(), 4, task.registry().last_id());
    Ok(out)
}

fn locks(task: &Task) -> Result<Text> {
    let mut out = Text::default();
    for line in text::lines(&Source::System("locks").read()?) {
        push_lock(task, &mut out, line, false);
    }
    Ok(out)
}

/// Writes a line of the host's list of locks with the guest's pid. A lock that belongs to no
/// process of the instance is left out unless it `is_held` through one of the instance's files.
fn push_lock(task: &Task, out: &mut Text, line: &[u8], is_held: bool) {
    // The pid comes before the file, the start and the end.
    let index = text::words(line).count().saturating_sub(4);
    let host = text::words(line).nth(index).and_then(text::decimal).unwrap_or(0);
    match task.registry().guest_pid(HostPid::from_raw(host)) {
        0 if !is_held => {}
        0 => out.push_replacing(line, index, host.min(0)),
        pid => out.push_replacing(line, index, pid),
    }
}
