//! `stat`, `statm` and `status`: the host's text, with the guest's ids, sizes and signals put in.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::memory::PAGE;
use sedge_pal::system::task::TaskStat;

use super::inside::Inside;
use super::sizes::Sizes;
use super::subject::Subject;
use crate::base::credentials::ids::Ids;
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::process::groups;

/// `PF_FORKNOEXEC`. The host sets it for a program that was loaded in place too.
const FORKED_WITHOUT_EXEC: u32 = 0x40;

pub(crate) fn stat(subject: Subject<'_>) -> Result<Text> {
    let host = TaskStat::parse(subject.record("stat")?).ok_or(EIO)?;
    let (record, inside) = (subject.member.record, Inside::of(subject));
    let sizes = Sizes::of(subject, &inside.process, &inside.memory, None);
    let (layout, heap) = match subject.may_inspect() {
        true => (inside.process, inside.memory.heap),
        false => Default::default(),
    };
    // These fields have room for the standard signals only.
    let standard = |set: u64| set & 0x7fff_ffff;
    let mut out = Text(Vec::with_capacity(512));
    out.push_decimal(subject.tid as u64, 0);
    out.push(b" (");
    out.push(host.name());
    out.push(b")");
    for (number, field) in host.fields() {
        out.0.push(b' ');
        let value = match number {
            3 if let Some(state) = subject.stop() => {
                out.push(&state.as_bytes()[..1]);
                continue;
            }
            4 => subject.parent(host.parent) as u64,
            5 => record.group.get().0 as u64,
            6 => record.session.get().0 as u64,
            8 if let Some(group) = host.foreground_group => {
                write!(out, "{}", groups::foreground(subject.task, group));
                continue;
            }
            9 if record.has_executed.load(Relaxed) != 0 => {
                (host.flags & !FORKED_WITHOUT_EXEC).into()
            }
            23 => sizes.total,
            24 => sizes.clamp_resident(host.resident_pages, PAGE),
            26 => layout.code.start,
            27 => layout.code.end,
            28 => layout.stack_start,
            31 => standard(inside.pending),
            32 => standard(inside.blocked),
            33 => standard(inside.ignored),
            34 => standard(inside.caught),
            45 => layout.data.start,
            46 => layout.data.end,
            47 => heap.start,
            48 => layout.arguments.start,
            49 => layout.arguments.end,
            50 => layout.environment.start,
            51 => layout.environment.end,
            _ => {
                out.push(field);
                continue;
            }
        };
        out.push_decimal(value, 0);
    }
    out.push(b"\n");
    Ok(out)
}

pub(super) fn statm(subject: Subject<'_>) -> Result<Text> {
    let shown = subject.proc_info();
    let memory = subject.peek(shown.memory).unwrap_or_default();
    // The sizes of another process need its `status`, which has all that is in `statm`.
    let (sizes, resident) = if subject.is_own() {
        let host = subject.record("statm")?;
        let pages = |index| text::words(&host).nth(index).and_then(text::decimal).unwrap_or(0);
        (Sizes::of(subject, &shown, &memory, None), [pages(1), pages(2)])
    } else {
        let host = subject.record("status")?;
        let pages = |key| (text::value(&host, key).unwrap_or(0) << 10) / PAGE;
        let resident = [pages("VmRSS"), pages("RssFile") + pages("RssShmem")];
        (Sizes::of(subject, &shown, &memory, Some(&host)), resident)
    };
    let [resident, shared] = resident.map(|pages| sizes.clamp_resident(pages, PAGE));
    let (mut out, data) = (Text(Vec::with_capacity(64)), sizes.data.saturating_add(sizes.stack));
    for pages in [sizes.total / PAGE, resident, shared, sizes.program / PAGE, 0, data / PAGE] {
        out.push_decimal(pages, 0);
        out.0.push(b' ');
    }
    out.push(b"0\n");
    Ok(out)
}

/// What follows a key in `status`.
enum Value<'a> {
    Number(u64),
    Bytes(u64),
    Set(u64),
    Ids(Ids),
    Groups(Vec<u32>),
    Words(&'a str),
}

impl Value<'_> {
    fn id(id: Pid) -> Self {
        Self::Number(id as u64)
    }

    fn push_to(self, out: &mut Text) {
        match self {
            Self::Number(number) => out.push_decimal(number, 0),
            Self::Bytes(bytes) => {
                out.push_decimal(bytes / 1024, 8);
                out.push(b" kB");
            }
            Self::Set(bits) => out.push_hexadecimal(bits, 16),
            Self::Ids(Ids { real, effective, saved, filesystem }) => {
                for id in [real, effective, saved] {
                    out.push_decimal(id.into(), 0);
                    out.0.push(b'\t');
                }
                out.push_decimal(filesystem.into(), 0);
            }
            Self::Groups(groups) if groups.is_empty() => out.0.push(b' '),
            Self::Groups(groups) => groups.into_iter().for_each(|id| write!(out, "{id} ")),
            Self::Words(words) => out.push(words.as_bytes()),
        }
    }
}

pub(crate) fn status(subject: Subject<'_>) -> Result<Text> {
    use Value::{Bytes, Groups, Number, Set, Words};
    let host = subject.record("status")?;
    let (task, record, inside) = (subject.task, subject.member.record, Inside::of(subject));
    let sizes = Sizes::of(subject, &inside.process, &inside.memory, Some(&host));
    let shown = subject.credentials();
    let tracer = task.registry().tracee(subject.tid).and_then(|tracee| tracee.tracer());
    let (mut out, mut rest) = (Text(Vec::with_capacity(host.len() + 64)), &host[..]);
    while let Some((line, after)) = text::split(rest, b'\n') {
        rest = after;
        let (key, hosts) = text::split(line, b':').unwrap_or((line, b""));
        let number = || text::decimal::<u64>(text::first_word(hosts).0).unwrap_or(0);
        let value = match key {
            b"Tgid" | b"NStgid" => Value::id(subject.member.pid),
            b"Pid" | b"NSpid" => Value::id(subject.tid),
            b"PPid" => Value::id(subject.parent(HostPid::from_raw(number() as i32))),
            b"NSpgid" => Value::id(record.group.get().0),
            b"NSsid" => Value::id(record.session.get().0),
            b"Ngid" => Number(0),
            b"State" if let Some(state) = subject.stop() => Words(state),
            b"TracerPid" => Value::id(tracer.map_or(0, |tracer| tracer.tid)),
            b"Seccomp" => Number(inside.thread.seccomp_mode.into()),
            b"Seccomp_filters" => Number(inside.thread.seccomp_filters.into()),
            b"Uid" => Value::Ids(shown.uid),
            b"Gid" => Value::Ids(shown.gid),
            b"Groups" if !subject.is_own() && shown.groups.range().is_empty() => Groups(Vec::new()),
            b"Groups" => Groups(task.groups_of(&subject.member, subject.tid)),
            b"VmPeak" => {
                let beyond = number().saturating_sub(text::value(rest, "VmSize").unwrap_or(0));
                Bytes(sizes.total.saturating_add(beyond * 1024))
            }
            b"VmSize" => Bytes(sizes.total),
            b"VmRSS" => Bytes(sizes.clamp_resident(number(), 1024) * 1024),
            b"VmData" => Bytes(sizes.data),
            b"VmStk" => Bytes(sizes.stack),
            b"VmExe" => Bytes(sizes.program),
            b"VmLib" => Bytes(sizes.libraries),
            b"FDSize" if number() != 0 => {
                Number((u64::from(inside.highest_fd as u32) + 1).next_power_of_two().max(64))
            }
            b"SigPnd" => Set(inside.pending),
            b"ShdPnd" => Set(inside.shared_pending),
            b"SigBlk" => Set(inside.blocked),
            b"SigIgn" => Set(inside.ignored),
            b"SigCgt" => Set(inside.caught),
            b"CapEff" => Set(shown.effective),
            b"CapPrm" => Set(shown.permitted),
            b"CapInh" => Set(shown.inheritable),
            b"CapBnd" => Set(shown.bounding),
            b"CapAmb" => Set(shown.ambient),
            b"NoNewPrivs" => Number(shown.no_new_privileges),
            _ => {
                out.push_line(line);
                continue;
            }
        };
        out.push(key);
        out.push(b":\t");
        value.push_to(&mut out);
        out.0.push(b'\n');
    }
    Ok(out)
}
