//! `/dev`. The devices are the host's, and so are the pseudo-terminals.

use alloc::collections::BTreeSet;
use alloc::string::ToString;

use once_cell::race::OnceRef;
use sedge_pal::system::procfs::{DEVICES, Source};

use super::kernfs::open_files::{self, OpenHostFd};
use super::kernfs::{Find, Item, Kernfs};
use crate::base::prelude::*;
use crate::base::text;
use crate::process::Task;
use crate::vfs::MountInfo;

const MULTIPLEXER: u64 = libc::makedev(5, 2);
const TERMINAL_MAJOR: u32 = 136;

pub(crate) static DEVFS: Kernfs = Kernfs {
    submount: Some((devpts, libc::DEVPTS_SUPER_MAGIC)),
    ..Kernfs::new("dev", "devtmpfs", libc::TMPFS_MAGIC, 1, Some(find))
};

/// `/dev/pts` alone, for a container, whose `/dev` is a directory of the host's.
pub(crate) static DEVPTS: Kernfs = Kernfs::new(
    "devpts",
    "devpts",
    libc::DEVPTS_SUPER_MAGIC,
    5,
    Some(|task, names| find(task, &[&["pts"], names].concat())),
);

/// The directories that other modules add, by name.
static DIRECTORIES: OnceRef<'static, &[(&str, Find)]> = OnceRef::new();

pub(crate) fn register_directories(all: &'static &[(&str, Find)]) {
    DIRECTORIES.get_or_init(|| all);
}

fn directories() -> impl Iterator<Item = (&'static str, Find)> {
    DIRECTORIES.get().into_iter().flat_map(|all| all.iter().copied())
}

fn devpts() -> Option<MountInfo> {
    let device = Some(Source::Terminals.stat().ok()?.device);
    Some(MountInfo { path: b"pts", device, ..MountInfo::new("devpts") })
}

fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    Ok(match *names {
        [] => {
            let own = ["fd", "pts", "stderr", "stdin", "stdout"];
            let others = own.into_iter().chain(directories().map(|(name, _)| name));
            Item::directory(move || Ok(DEVICES.iter().chain(others).map(String::from).collect()))
                .with_permissions(0o755)
        }
        [name] if DEVICES.contains(name) => Item::device(Source::Device(name)),
        ["fd"] => Item::link_to("/proc/self/fd"),
        ["stdin"] => Item::link_to("/proc/self/fd/0"),
        ["stdout"] => Item::link_to("/proc/self/fd/1"),
        ["stderr"] => Item::link_to("/proc/self/fd/2"),
        ["pts"] => Item::directory(|| {
            let indexes: BTreeSet<_> = terminals(task).collect();
            Ok(indexes.iter().map(u32::to_string).chain(["ptmx".into()]).collect())
        })
        .with_permissions(0o755),
        ["pts", "ptmx"] => Item::device(Source::Device("ptmx")),
        ["pts", name] => {
            let wanted = text::numbered(name)? as u32;
            Source::Terminal(wanted).stat()?;
            let index = terminals(task).find(|&index| index == wanted).ok_or(ENOENT)?;
            Item::terminal(Source::Terminal(index))
        }
        [name, ref rest @ ..] => {
            directories().find(|known| known.0 == name).ok_or(ENOENT)?.1(task, rest)?
        }
    })
}

/// The instance's pseudo-terminals: those of which it holds an end, or that control one of its
/// processes. The host hands a number out again as soon as it is free, so none is remembered.
fn terminals(task: &Task) -> impl Iterator<Item = u32> {
    let index = |device| (libc::major(device) == TERMINAL_MAJOR).then(|| libc::minor(device));
    let filesystem = Source::Terminals.stat().map(|stat| stat.device);
    let held =
        open_files::of_instance(task).filter_map(move |OpenHostFd { owner, fd, stat }| match stat
            .special_device
        {
            _ if stat.file_type() != libc::S_IFCHR => None,
            MULTIPLEXER => {
                Some(text::value(&Source::FdInfo(owner, fd).read().ok()?, "tty-index")? as u32)
            }
            device => index(device).filter(|_| filesystem == Ok(stat.device)),
        });
    let controlling = open_files::processes(task).filter_map(move |process| {
        index(pal::system::task::TaskStat::read(process).ok()?.terminal)
    });
    held.chain(controlling)
}
