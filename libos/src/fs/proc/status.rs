//! `stat`, `statm` and `status`: the host's text, with the guest's ids, sizes and signals put in.

use alloc::string::ToString;
use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::memory::PAGE;
use sedge_pal::system::task::TaskStat;

use super::sizes::Sizes;
use super::subject::Subject;
use crate::base::credentials::ids::Ids;
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::process::groups;

/// `PF_FORKNOEXEC`. The host sets it for a program that was loaded in place too.
const FORKED_WITHOUT_EXEC: u32 = 0x40;

pub(crate) fn stat(subject: Subject<'_>) -> Result<Text> {
    let host = TaskStat::read(subject.host())?;
    let (record, signals, info) = (subject.member.record, subject.signals(), subject.proc_info());
    let sizes = Sizes::of(subject, &info, None);
    let layout = if subject.may_inspect() { info } else { Default::default() };
    // These fields have room for the standard signals only.
    let standard = |set: u64| (set & 0x7fff_ffff) as i64;
    let mut out = Text::default();
    write!(out, "{} (", subject.tid);
    out.push(host.name());
    out.push(b")");
    for (number, field) in host.fields() {
        let value = match number {
            4 => subject.parent(host.parent).into(),
            5 => record.group.get().0.into(),
            6 => record.session.get().0.into(),
            8 => host.foreground_group.map_or(-1, |it| groups::foreground(subject.task, it)).into(),
            9 if record.has_executed.load(Relaxed) != 0 => {
                (host.flags & !FORKED_WITHOUT_EXEC).into()
            }
            23 => sizes.total as i64,
            24 => sizes.clamp_resident(host.resident_pages, PAGE) as i64,
            26 => layout.code.start as i64,
            27 => layout.code.end as i64,
            28 => layout.stack_start as i64,
            31 => standard(signals.pending),
            32 => standard(signals.blocked),
            33 => standard(signals.ignored),
            34 => standard(signals.caught),
            45 => layout.data.start as i64,
            46 => layout.data.end as i64,
            47 if subject.may_inspect() => sizes.heap_start as i64,
            47 => 0,
            48 => layout.arguments.start as i64,
            49 => layout.arguments.end as i64,
            50 => layout.environment.start as i64,
            51 => layout.environment.end as i64,
            _ => {
                out.push(b" ");
                let stop = (number == 3).then(|| subject.stop()).flatten();
                out.push(stop.map_or(field, |state| &state.as_bytes()[..1]));
                continue;
            }
        };
        write!(out, " {value}");
    }
    out.push(b"\n");
    Ok(out)
}

pub(super) fn statm(subject: Subject<'_>) -> Result<String> {
    let (host, sizes) =
        (subject.file("statm").read()?, Sizes::of(subject, &subject.proc_info(), None));
    let resident = |index| {
        sizes.clamp_resident(
            text::words(&host).nth(index).and_then(text::decimal).unwrap_or(0),
            PAGE,
        )
    };
    let [total, code, data] = [sizes.total, sizes.program, sizes.data.saturating_add(sizes.stack)]
        .map(|bytes| bytes / PAGE);
    Ok(format!("{total} {} {} {code} 0 {data} 0\n", resident(1), resident(2)))
}

pub(crate) fn status(subject: Subject<'_>) -> Result<Text> {
    let host = subject.file("status").read()?;
    let (record, signals) = (subject.member.record, subject.signals());
    let sizes = Sizes::of(subject, &subject.proc_info(), Some(&host));
    let number = |key| text::value(&host, key).unwrap_or(0);
    let size = |bytes: u64| format!("{:8} kB", bytes / 1024);
    let set = |bits: u64| format!("{bits:016x}");
    let (shown, thread) = (subject.credentials(), subject.thread_info().unwrap_or_default());
    let tracer = subject.task.registry().tracee(subject.tid).and_then(|tracee| tracee.tracer());
    let ids = |Ids { real, effective, saved, filesystem }| {
        format!("{real}\t{effective}\t{saved}\t{filesystem}")
    };
    let mut out = Text::default();
    for line in text::lines(&host) {
        let key = text::split(line, b':').map_or(line, |(key, _)| key);
        let value = match key {
            b"Tgid" | b"NStgid" => subject.member.pid.to_string(),
            b"Pid" | b"NSpid" => subject.tid.to_string(),
            b"PPid" => subject.parent(HostPid::from_raw(number("PPid") as i32)).to_string(),
            b"NSpgid" => record.group.get().0.to_string(),
            b"NSsid" => record.session.get().0.to_string(),
            b"Ngid" => "0".into(),
            b"State" if let Some(state) = subject.stop() => state.into(),
            b"TracerPid" => tracer.map_or(0, |tracer| tracer.tid).to_string(),
            b"Seccomp" => thread.seccomp_mode.to_string(),
            b"Seccomp_filters" => thread.seccomp_filters.to_string(),
            b"Uid" => ids(shown.uid),
            b"Gid" => ids(shown.gid),
            b"Groups" => {
                subject.groups().iter().map(u32::to_string).collect::<Vec<_>>().join(" ") + " "
            }
            b"VmPeak" => size(
                sizes
                    .total
                    .saturating_add(number("VmPeak").saturating_sub(number("VmSize")) * 1024),
            ),
            b"VmSize" => size(sizes.total),
            b"VmRSS" => size(sizes.clamp_resident(number("VmRSS"), 1024) * 1024),
            b"VmData" => size(sizes.data),
            b"VmStk" => size(sizes.stack),
            b"VmExe" => size(sizes.program),
            b"VmLib" => size(sizes.libraries),
            b"FDSize" if number("FDSize") != 0 => {
                let highest =
                    subject.fds().unwrap_or_default().last().map_or(0, |(fd, _)| fd.0 as u32);
                (highest + 1).next_power_of_two().max(64).to_string()
            }
            b"SigPnd" => set(signals.pending),
            b"ShdPnd" => set(signals.shared_pending),
            b"SigBlk" => set(signals.blocked),
            b"SigIgn" => set(signals.ignored),
            b"SigCgt" => set(signals.caught),
            b"CapEff" => set(shown.effective),
            b"CapPrm" => set(shown.permitted),
            b"CapInh" => set(shown.inheritable),
            b"CapBnd" => set(shown.bounding),
            b"CapAmb" => set(shown.ambient),
            b"NoNewPrivs" => shown.no_new_privileges.to_string(),
            _ => {
                out.push_line(line);
                continue;
            }
        };
        out.push(key);
        writeln!(out, ":\t{value}");
    }
    Ok(out)
}
