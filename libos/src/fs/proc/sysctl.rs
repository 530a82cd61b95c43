//! `/proc/sys`. Nothing in it can be changed.

use alloc::string::ToString;

use sedge_pal::system::procfs::{Names, SETTINGS, Source};

use crate::base::prelude::*;
use crate::base::registry::PID_MAX;
use crate::base::uts::UtsName;
use crate::fs::kernfs::Item;
use crate::fs::kernfs::mirror::Mirror;
use crate::objects::socket::links::Link;
use crate::process::Task;

const OWN: Names = Names(
    "fs/mqueue/msg_default fs/mqueue/msg_max fs/mqueue/msgsize_default fs/mqueue/msgsize_max \
     fs/mqueue/queues_max kernel/core_pattern kernel/core_uses_pid kernel/domainname \
     kernel/hostname kernel/msgmax kernel/msgmnb kernel/msgmni kernel/pid_max kernel/random/boot_id \
     kernel/seccomp/actions_avail kernel/sem kernel/shmall kernel/shmmax kernel/shmmni",
);
const SECCOMP_ACTIONS: &str = "kill_process kill_thread trap errno user_notif trace log allow\n";

pub(crate) fn find<'a>(task: &'a Task, names: &[&str]) -> Result<Item<'a>> {
    let path = names.join("/");
    if let Some(numbers) = crate::objects::ipc::limits(&path) {
        let words = numbers.iter().map(u64::to_string);
        return Ok(Item::text(|| Ok(words.collect::<Vec<_>>().join("\t") + "\n")));
    }
    let name = |which| Item::text(move || Ok([task.uts_name(which).text(), b"\n"].concat()));
    Ok(match names {
        // The host's may name a path or a program.
        ["kernel", "core_pattern"] => Item::text(|| Ok("core\n")),
        ["kernel", "core_uses_pid"] => Item::text(|| Ok("0\n")),
        ["kernel", "seccomp", "actions_avail"] => Item::text(|| Ok(SECCOMP_ACTIONS)),
        // The LibOS's `ptrace` has only the classic rules.
        ["kernel", "yama", "ptrace_scope"] => {
            Source::Setting(&path).stat().map(|_| Item::text(|| Ok("0\n")))?
        }
        // Without namespaces, the host's tree has interfaces even if the guest has no network.
        ["net", _, "conf" | "neigh", interface]
            if !matches!(*interface, "all" | "default")
                && Link::named(interface.as_bytes()).is_err() =>
        {
            return Err(ENOENT);
        }
        ["kernel", "domainname"] => name(UtsName::Domain),
        ["kernel", "hostname"] => name(UtsName::Host),
        ["kernel", "pid_max"] => Item::text(|| Ok(format!("{PID_MAX}\n"))),
        ["kernel", "random", "boot_id"] => Item::text(|| Ok(uuid(task.config().instance_id))),
        _ => Mirror { shown: SETTINGS, added: OWN, source: |path| Source::Setting(path) }
            .find(path)?,
    })
}

/// Random bytes as a UUID of version 4.
fn uuid(mut bytes: [u8; 16]) -> String {
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-") + "\n"
}
