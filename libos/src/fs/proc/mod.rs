//! `/proc`. It shows the instance's processes only, by the guest's ids and paths.

mod ended;
mod fds;
mod inside;
pub(crate) mod locks;
mod machine;
mod map_query;
mod mappings;
mod maps;
pub(crate) mod mounts;
pub(crate) mod namespaces;
mod net;
mod process;
mod recent;
mod settings;
mod sizes;
pub(crate) mod status;
mod subject;
mod sysctl;

use alloc::string::ToString;

use sedge_pal::system::procfs::{Names, SYSTEM_FILES, Source};

pub(crate) use self::recent::RecentFiles;
use self::subject::Subject;
use super::kernfs::{ALWAYS_READY, Cursor, Item, Kernfs};
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::objects::ipc;
use crate::process::Task;

const OWN_FILES: Names = Names("cgroups cmdline mounts net self sys sysvipc thread-self");

/// The caller's `/proc/self/maps`, whatever is mounted at `/proc`.
pub(crate) fn own_maps(task: &Task) -> Result<Vec<u8>> {
    let (subject, mut out) = (Subject::process(task, task.tid())?, Text::default());
    maps::list(subject, "maps", &mut Cursor::default(), &mut out, usize::MAX).map(|()| out.0)
}

pub(crate) static PROCFS: Kernfs = Kernfs {
    refusal: ENOENT,
    is_proc: true,
    ..Kernfs::new("proc", "proc", libc::PROC_SUPER_MAGIC, 0, Some(find))
};

fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    let item = match *names {
        [] => Item { fixed_inode: Some(1), ..Item::directory(|| Ok(list(task))) },
        ["self"] => Item::link_to(task.pid().to_string()),
        ["thread-self"] => Item::link_to(format!("{}/task/{}", task.pid(), task.tid())),
        ["mounts"] => Item::link_to("self/mounts"),
        ["net"] => Item::link_to("self/net"),
        // The host's would name its disks.
        ["cmdline"] => Item::text(|| Ok("\n")),
        ["swaps"] => Item::text(swaps),
        ["meminfo"] => Item::text(|| machine::memory(task)),
        ["cpuinfo"] => Item::text(|| machine::processors(task)),
        ["stat"] => Item::text(|| machine::statistics(task)),
        ["cgroups"] if let Some(it) = &task.config().container => {
            Item::text(|| Ok(&*it.controllers))
        }
        ["cgroups"] => Item::text(|| Ok(super::sys::cgroup::CONTROLLERS)),
        ["loadavg"] => Item::text(|| load_average(task)),
        ["locks"] => Item::text(|| locks::list(task)),
        ["sys", ref rest @ ..] => sysctl::find(task, rest)?.into_attribute(),
        ["sysvipc"] => Item::directory_of("msg sem shm"),
        ["sysvipc", "msg"] => Item::text(|| ipc::msg::listing(task)),
        ["sysvipc", "sem"] => Item::text(|| ipc::sem::listing(task)),
        ["sysvipc", "shm"] => Item::text(|| ipc::shm::listing(task)),
        [name, ref rest @ ..] if name.starts_with(|first: char| first.is_ascii_digit()) => {
            let tid = text::numbered(name)?;
            match ended::process_of(task, tid) {
                Some(process) => ended::find(process, tid, rest)?,
                None => process::find(Subject::process(task, tid)?, rest)?,
            }
        }
        [name] => Source::System(name).stat().map(|_| Item::copy_of(Source::System(name)))?,
        _ => return Err(ENOENT),
    };
    // These are the files that Linux makes with `proc_create`.
    let is_entry = matches!(names, [_] | ["sysvipc", _] | [.., "net", _] if names[0] != "sys");
    Ok(if is_entry && item.mode & libc::S_IFMT == libc::S_IFREG {
        Item { mmap_error: EIO, polls_as: Some(ALWAYS_READY), ..item }
    } else {
        item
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
