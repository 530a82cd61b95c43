//! `/proc/PID` and `/proc/PID/task/TID`.

use alloc::string::ToString;

use sedge_pal::broker::TaskSetting;
use sedge_pal::cpu::Registers;
use sedge_pal::fd::Stat;
use sedge_pal::system::procfs::{self, Names};

use super::subject::Subject;
use super::{ended, fds, map_query, maps, mounts, namespaces, net, settings, status};
use crate::base::accessor::{Accessor, READ, WRITE};
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::fs::kernfs::{ALWAYS_READABLE, Item, Window};
use crate::process::limits;
use crate::vfs::{Dentry, Link};

const ENTRIES: &str = "auxv cgroup children cmdline comm coredump_filter cwd environ exe fd fdinfo gid_map io \
    limits loginuid map_files maps mem mountinfo mounts net ns oom_adj oom_score oom_score_adj pagemap personality \
    projid_map root schedstat setgroups smaps smaps_rollup stat statm status syscall task timerslack_ns uid_map wchan";
/// The host's are right as they are.
const COPIED: Names = Names("oom_score schedstat wchan");

pub(crate) fn find<'a>(subject: Subject<'a>, names: &[&'a str]) -> Result<Item<'a>> {
    let task = subject.task;
    let private = |item: Item<'a>, permissions| Item {
        is_forbidden: !subject.may_inspect(),
        ..item.with_permissions(permissions)
    };
    let jump = |to: fn(Subject<'a>) -> Result<Dentry>| {
        Item::link(move || to(subject.inspected()?).map(Link::Jump))
    };
    let mappings =
        |file| Item::parts(move |cursor, out, len| maps::list(subject, file, cursor, out, len));
    let mount_table = |item| Item { polls_as: Some(ALWAYS_READABLE), ..item };
    let item = match *names {
        [] => Item::directory_of(ENTRIES),
        ["task"] if !subject.is_thread => Item {
            subdirectories: subject.thread_count(),
            ..Item::directory(move || Ok(subject.threads().map(|tid| tid.to_string()).collect()))
        },
        ["task", tid, ref rest @ ..] if !subject.is_thread => {
            let tid = text::numbered(tid)?;
            return match ended::process_of(task, tid).filter(|it| it.tid == subject.member.pid) {
                Some(process) => ended::find(process, tid, rest),
                None => find(subject.thread(tid)?, rest),
            };
        }
        ["net", ref rest @ ..] => return net::find(task, rest),

        ["exe"] => jump(Subject::executable),
        ["cwd"] => jump(Subject::directory),
        ["root"] => jump(Subject::root),
        ["ns"] => Item::directory_of(namespaces::LINKS.0).with_permissions(0o511),
        ["ns", name] if namespaces::LINKS.contains(name) => {
            // A zombie has left all but these two.
            Item::link(move || match matches!(name, "pid" | "user") || !subject.has_ended() {
                true => Ok(Link::Jump(namespaces::target(task, name))),
                false => Err(ENOENT),
            })
        }
        ["fd"] => Item {
            is_callers: subject.is_own(),
            ..private(Item::directory(move || fds::list(subject)), 0o500)
        },
        ["fdinfo"] => private(Item::directory(move || fds::list(subject)), 0o555),
        ["fd", fd] => fds::link(subject.inspected()?, Fd(text::numbered(fd)?))?,
        ["fdinfo", fd] => fds::info(subject.inspected()?, Fd(text::numbered(fd)?))?,

        ["cmdline"] if subject.member.is_reaper() => Item::text(|| Ok("sedge\0")),
        ["cmdline"] => Item::text(move || Ok(command_line(subject))),
        ["environ"] => private(
            Item::text(move || Ok(subject.items::<u8>(subject.proc_info().environment))),
            0o400,
        ),
        ["auxv"] => private(
            Item::text(move || Ok(subject.items::<u8>(subject.proc_info().auxiliary))),
            0o400,
        ),
        ["stat"] => Item::text(move || status::stat(subject)),
        ["statm"] => Item::text(move || status::statm(subject)),
        ["status"] => Item::text(move || status::status(subject)),
        ["limits"] => Item::text(move || limits(subject)),
        ["maps"] => Item {
            ioctl: Some(Box::new(move |code, at| map_query::ioctl(subject, code, GuestAddr(at)))),
            ..private(mappings("maps"), 0o444)
        },
        ["map_files"] if !subject.is_thread => private(map_query::files(subject), 0o500),
        ["map_files", name] if !subject.is_thread => map_query::file(subject.inspected()?, name)?,
        ["syscall"] => private(Item::text(move || current_call(subject)), 0o400),
        ["personality"] => private(
            Item::text(move || Ok(format!("{:08x}\n", subject.proc_info().personality))),
            0o400,
        ),
        ["smaps"] => private(mappings("smaps"), 0o444),
        ["smaps_rollup"] => private(Item::text(move || maps::rollup(subject)), 0o444),
        ["mem"] => private(window(subject, "mem"), 0o600),
        ["pagemap"] => private(window(subject, "pagemap"), 0o400),
        ["children"] if subject.is_thread => Item::text(move || children(subject)),
        ["mounts"] => mount_table(Item::text(move || mounts::mounts(task))),
        ["mountinfo"] => mount_table(Item::text(move || mounts::mountinfo(task))),
        [name @ ("cgroup" | "uid_map" | "gid_map")] if let Some(it) = &task.config().container => {
            Item::text(move || {
                Ok(match name {
                    "cgroup" => &*it.cgroup,
                    "uid_map" => &*it.uid_map,
                    _ => &*it.gid_map,
                })
            })
        }
        // As in a cgroup namespace of its own.
        ["cgroup"] => Item::text(|| Ok("0::/\n")),

        ["comm"] => Item {
            is_callers: subject.is_own() && subject.is_thread,
            ..thread_name(subject)?.with_writer(move |name| rename(subject, name))
        },
        ["io"] => private(copy(subject, "io")?, 0o400),
        [name] if COPIED.contains(name) => copy(subject, name)?,
        ["coredump_filter"] => settings::on_host(subject, TaskSetting::CoreFilter),
        ["oom_adj"] => settings::on_host(subject, TaskSetting::OomAdjustment),
        ["oom_score_adj"] => settings::on_host(subject, TaskSetting::OomScoreAdjustment),
        ["timerslack_ns"] => settings::timer_slack(subject),
        ["loginuid"] => settings::login_user(subject),
        ["uid_map" | "gid_map" | "projid_map"] => settings::id_map(),
        ["setgroups"] => settings::group_changes(subject),
        _ => return Err(ENOENT),
    };
    let is_sequence = item.is_sequence && !matches!(names, ["auxv" | "cmdline" | "environ"]);
    Ok(with_owner(subject, Item { is_sequence, ..item }))
}

/// Gives it its owner, and only what the mode then leaves to the caller.
fn with_owner<'a>(subject: Subject<'a>, mut item: Item<'a>) -> Item<'a> {
    item.owner = subject.owner(item.mode);
    let (task, (uid, gid)) = (subject.task, item.owner);
    let stat = Stat { mode: item.mode, uid, gid, ..Stat::default() };
    let may = |wanted| item.is_callers || Accessor::of(task).is_allowed(task, &stat, wanted);
    item.is_forbidden |= stat.file_type() != libc::S_IFLNK && !may(READ);
    item.writer = item.writer.filter(|_| may(WRITE));
    item
}

fn window<'a>(subject: Subject<'a>, name: &'a str) -> Item<'a> {
    Item::window(move || match subject.member.is_reaper() {
        true => Err(EACCES),
        false => Ok(Window::new(subject.file(name).open(libc::O_RDONLY)?, &subject.member)),
    })
}

/// The host tells whether the thread sleeps in a call. If so that is the LibOS's, made for the guest's.
fn current_call(subject: Subject<'_>) -> Result<Vec<u8>> {
    let host = subject.file("syscall").read()?;
    if !host.first().is_some_and(u8::is_ascii_digit) {
        return Ok(host);
    }
    let (mut out, at) =
        (Text::default(), subject.peek::<Registers>(subject.thread_info()?.registers)?);
    // A thread that the LibOS holds stopped may have been anywhere.
    match i32::try_from(at.rax).ok().filter(|_| subject.stop().is_none()) {
        Some(number) => {
            write!(out, "{number}");
            at.arguments().iter().for_each(|argument| write!(out, " {argument:#x}"));
        }
        None => write!(out, "-1"),
    }
    writeln!(out, " {:#x} {:#x}", at.rsp, at.rip);
    Ok(out.0)
}

fn copy<'a>(subject: Subject<'a>, name: &'a str) -> Result<Item<'a>> {
    subject.file(name).stat().map(|_| Item::copy_of(subject.file(name)))
}

/// The host's copy is stale if the wall kept [`rename`] from changing it.
fn thread_name(subject: Subject<'_>) -> Result<Item<'_>> {
    let Some(thread) = subject.own_thread() else { return copy(subject, "comm") };
    Ok(Item::text(move || {
        let name = thread.name();
        Ok([text::split(&name, 0).map_or(&name[..], |(name, _)| name), b"\n"].concat())
    }))
}

/// The host refuses unless the thread is one of the caller's process.
fn rename(subject: Subject<'_>, name: &[u8]) -> Result<usize> {
    let len = match procfs::write_task_file(subject.host(), "comm", name) {
        // The wall lets only the first process write the host's file.
        Err(EACCES | EROFS) => subject.own_thread().map(|_| name.len()).ok_or(EINVAL),
        written => written,
    }?;
    if let Some(thread) = subject.own_thread() {
        thread.rename(text::split(name, 0).map_or(name, |(name, _)| name));
    }
    Ok(len)
}

/// A program that has overwritten the last NUL has set a title, which may reach into the environment.
fn command_line(subject: Subject<'_>) -> Vec<u8> {
    let layout = subject.proc_info();
    let mut text = subject.items::<u8>(layout.arguments);
    if text.last().is_some_and(|&last| last != 0) {
        if layout.environment.start == layout.arguments.end {
            text.extend(subject.items::<u8>(layout.environment));
        }
        let len = text.iter().position(|&byte| byte == 0).map_or(text.len(), |nul| nul + 1);
        text.truncate(len.min(pal::memory::PAGE as usize));
    }
    text
}

/// The host's text has a heading, and then a line of fixed columns for each resource.
fn limits(subject: Subject<'_>) -> Result<Text> {
    const VALUES: core::ops::Range<usize> = 26..68;
    let (host, mut out) = (subject.file("limits").read()?, Text::default());
    let bound = |value: u64| if value == u64::MAX { "unlimited".into() } else { value.to_string() };
    for (line, resource) in text::lines(&host).zip(-1..) {
        match (u32::try_from(resource), line.get(VALUES.end..)) {
            (Ok(resource), Some(unit)) => {
                let limit = limits::get(subject.task, &subject.member, resource)?;
                out.push(&line[..VALUES.start]);
                write!(out, "{:<20} {:<20} ", bound(limit.soft), bound(limit.hard));
                out.push_line(unit);
            }
            _ => out.push_line(line),
        }
    }
    Ok(out)
}

fn children(subject: Subject<'_>) -> Result<Text> {
    let (host, mut out) = (subject.file("children").read()?, Text::default());
    let members =
        text::words(&host).filter_map(|word| subject.task.registry().by_host(text::decimal(word)?));
    members.for_each(|member| write!(out, "{} ", member.pid));
    Ok(out)
}
