//! A traced thread that has ended. It is a zombie until its tracer waits for it, though the host has
//! forgotten it.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::system::task::TaskStat;

use super::status;
use super::subject::Subject;
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::fs::kernfs::Item;
use crate::process::Task;

/// The process of the thread `tid`, if that is such a thread.
pub(super) fn process_of(task: &Task, tid: Pid) -> Option<Subject<'_>> {
    let pid = task.registry().tracee(tid)?.pid.load(SeqCst);
    let is_there = Subject::process(task, tid).is_ok_and(|it| it.file("stat").stat().is_ok());
    Subject::process(task, pid).ok().filter(|_| pid != tid && !is_there)
}

/// What it shares with its first thread is taken from that.
pub(super) fn find<'a>(process: Subject<'a>, tid: Pid, names: &[&str]) -> Result<Item<'a>> {
    Ok(match *names {
        [] => Item::directory_of("comm stat status"),
        ["comm"] => Item::copy_of(process.file("comm")),
        ["stat"] => Item::text(move || stat(process, tid)),
        ["status"] => Item::text(move || status(process, tid)),
        _ => return Err(ENOENT),
    })
}

fn stat(process: Subject<'_>, tid: Pid) -> Result<Text> {
    let (first, mut out) = (status::stat(process)?.0, Text::default());
    let fields = first.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    write!(out, "{tid} (");
    out.push(TaskStat::read(process.host())?.name());
    out.push(b")");
    out.push_replacing(fields.trim_ascii_end(), 0, 'Z');
    Ok(out)
}

fn status(process: Subject<'_>, tid: Pid) -> Result<Text> {
    let tracer = process.task.registry().tracee(tid).and_then(|it| it.tracer()).ok_or(ESRCH)?;
    let mut out = Text::default();
    for line in text::lines(&status::status(process)?.0) {
        match text::first_word(line).0 {
            b"State:" => writeln!(out, "State:\tZ (zombie)"),
            b"Pid:" | b"NSpid:" => out.push_replacing(line, 1, tid),
            b"TracerPid:" => out.push_replacing(line, 1, tracer.tid),
            [b'V', b'm', ..] | [b'R', b's', b's', ..] | b"Umask:" => {}
            _ => out.push_line(line),
        }
    }
    Ok(out)
}
