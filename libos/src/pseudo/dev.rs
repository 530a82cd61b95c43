//! `/dev`. The devices are the host's, and so are the pseudo-terminals.

use alloc::collections::BTreeSet;
use alloc::string::ToString;

use sedge_pal::system::procfs::{DEVICES, Source};

use super::holdings::{self, Holding};
use super::item::Item;
use super::text;
use crate::encrypted::keys;
use crate::prelude::*;

const MULTIPLEXER: u64 = libc::makedev(5, 2);
const TERMINAL_MAJOR: u32 = 136;

pub(super) fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    Ok(match *names {
        [] => {
            let others = ["attestation", "fd", "pts", "sedge", "stderr", "stdin", "stdout"];
            Item::directory(move || Ok(DEVICES.iter().chain(others).map(String::from).collect()))
                .with_permissions(0o755)
        }
        [name] if DEVICES.contains(name) => Item::device(Source::Device(name)),
        ["attestation", ..] if task.config().keys.is_empty() => return Err(ENOENT),
        ["attestation"] => Item::directory_of("keys"),
        ["attestation", "keys"] => {
            Item::directory(|| Ok(task.config().keys.keys().cloned().collect()))
        }
        ["attestation", "keys", name] if task.config().keys.contains_key(name) => {
            Item::text(move || Ok(keys::get(task, name).map_or(Vec::new(), Vec::from)))
                .with_writer(move |bytes| keys::set(task, name, bytes))
        }
        ["fd"] => Item::link_to("/proc/self/fd"),
        ["sedge", ..] => crate::snapshot::find(task, &names[1..])?,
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
        _ => return Err(ENOENT),
    })
}

/// The instance's pseudo-terminals: those of which it holds an end, or that control one of its
/// processes. The host hands a number out again as soon as it is free, so none is remembered.
fn terminals(task: &Task) -> impl Iterator<Item = u32> {
    let index = |device| (libc::major(device) == TERMINAL_MAJOR).then(|| libc::minor(device));
    let filesystem = Source::Terminals.stat().map(|stat| stat.device);
    let held =
        holdings::of_instance(task).filter_map(move |Holding { owner, fd, stat }| {
            match stat.special_device {
                _ if stat.file_type() != libc::S_IFCHR => None,
                MULTIPLEXER => {
                    Some(text::value(&Source::FdInfo(owner, fd).read().ok()?, "tty-index")? as u32)
                }
                device => index(device).filter(|_| filesystem == Ok(stat.device)),
            }
        });
    let controlling = holdings::processes(task).filter_map(move |process| {
        index(pal::system::task::TaskStat::read(process).ok()?.terminal)
    });
    held.chain(controlling)
}
