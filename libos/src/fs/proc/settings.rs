//! The files of `/proc/PID` that change something about the process.

use alloc::string::ToString;

use sedge_pal::broker::TaskSetting;
use sedge_pal::process::prctl::Request;
use sedge_pal::system::procfs;

use super::subject::Subject;
use crate::base::credentials::capabilities::Capability;
use crate::base::path::before_nul;
use crate::base::prelude::*;
use crate::fs::kernfs::Item;

/// Linux's `kstrtoll`. With a `radix` of 0, the prefix tells.
fn number(bytes: &[u8], radix: u32) -> Result<i64> {
    let text = str::from_utf8(before_nul(bytes).trim_ascii()).or(Err(EINVAL))?;
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (digits, radix) = match (digits.as_bytes(), radix) {
        ([b'0', b'x' | b'X', ..], 0) => (&digits[2..], 16),
        ([b'0', ..], 0) => (digits, 8),
        (_, 0) => (digits, 10),
        _ => (digits, radix),
    };
    let value = u64::from_str_radix(digits, radix).or(Err(EINVAL))?;
    i64::try_from(value).map(|value| sign * value).or(Err(ERANGE))
}

/// One that the host keeps.
pub(super) fn on_host(subject: Subject<'_>, setting: TaskSetting) -> Item<'_> {
    let write = move |bytes: &[u8]| {
        let subject = subject.inspected()?;
        procfs::change_setting(subject.host(), subject.member.host, setting, number(bytes, 0)?)?;
        Ok(bytes.len())
    };
    Item { is_sequence: false, ..Item::copy_of(subject.file(setting.name())).with_writer(write) }
}

/// The host lets a thread reach no other's.
pub(super) fn timer_slack(subject: Subject<'_>) -> Item<'_> {
    Item::copy_of(subject.file("timerslack_ns")).with_permissions(0o666).with_writer(move |bytes| {
        let nanoseconds = u64::try_from(number(bytes, 10)?).or(Err(EINVAL))?;
        if subject.tid != subject.task.tid() {
            return Err(EPERM);
        }
        Request::SetTimerSlack.make([nanoseconds, 0, 0, 0]).map(|_| bytes.len())
    })
}

/// It can be set once, and then only by who has `CAP_AUDIT_CONTROL`.
pub(super) fn login_user(subject: Subject<'_>) -> Item<'_> {
    let current = move || subject.try_proc_info().map_or(u32::MAX, |info| info.login_uid);
    let write = move |bytes: &[u8]| {
        let (task, new) = (subject.task, u32::try_from(number(bytes, 10)?).or(Err(EINVAL))?);
        let may = current() == u32::MAX || task.credentials().can(Capability::CAP_AUDIT_CONTROL);
        if subject.tid != task.tid() || !may {
            return Err(EPERM);
        }
        task.set_login_uid(Some(new).filter(|&new| new != u32::MAX));
        Ok(bytes.len())
    };
    Item { is_sequence: false, ..Item::text(move || Ok(current().to_string())).with_writer(write) }
}

/// As in the first user namespace, every id is itself, for good.
pub(super) fn id_map<'a>() -> Item<'a> {
    let item = Item::text(|| Ok(format!("{:10} {:10} {}\n", 0, 0, u32::MAX)));
    Item { is_constant: true, ..item.with_writer(|_| Err(EPERM)) }
}

pub(super) fn group_changes(subject: Subject<'_>) -> Item<'_> {
    let item = Item::text(|| Ok("allow\n")).with_permissions(0o644);
    if !subject.task.credentials().can(Capability::CAP_SYS_ADMIN) {
        return item;
    }
    item.with_writer(|bytes| match bytes.trim_ascii_end() {
        b"allow" => Ok(bytes.len()),
        b"deny" => Err(EPERM),
        _ => Err(EINVAL),
    })
}
