//! The `sys` table.

use super::ioctl;
use super::reader::{Node, Table};
use crate::{MockSyscall, Sys};

const PAGE: u64 = 4096;

/// The size of a process's address space, which no stack or heap can exceed.
const ADDRESS_SPACE: u64 = 1 << 47;

pub(super) fn read(sys: &Table<'_>) -> Sys {
    let stack =
        sys.table("stack").get("size").and_then(|n| in_address_space(&n, n.nonzero_size()?));
    sys.ignore_old(&["ask_for_checkpoint"]);
    let brk = sys.table("brk");
    let eventfd = sys.get_renamed("insecure__allow_eventfd", "allow_insecure_eventfd");
    Sys {
        stack_size: stack.map(|size| size.next_multiple_of(PAGE)),
        brk_max_size: brk.get_renamed("max_size", "size").and_then(|node| brk_size(&node)),
        fds_limit: sys.table("fds").get("limit").and_then(|n| n.integer(0..=i32::MAX as u32)),
        sigterm_injection: sys.flag("enable_sigterm_injection"),
        disallow_subprocesses: sys.flag("disallow_subprocesses").unwrap_or(false),
        allow_eventfd: eventfd.and_then(|node| node.boolean()),
        enable_flock: sys.flag("experimental__enable_flock"),
        host_domain_names: sys.flag("enable_extra_runtime_domain_names_conf").unwrap_or(false),
        mock_syscalls: sys.array("debug__mock_syscalls").iter().filter_map(mock).collect(),
        allowed_ioctls: ioctl::read(sys),
    }
}

fn in_address_space(node: &Node<'_>, size: u64) -> Option<u64> {
    if size >= ADDRESS_SPACE {
        return node.reject("it is larger than the address space", "write a smaller size");
    }
    Some(size)
}

fn brk_size(node: &Node<'_>) -> Option<u64> {
    let size = in_address_space(node, node.size()?)?;
    if !size.is_multiple_of(PAGE) {
        let fix = format!("write \"{}K\"", size.next_multiple_of(PAGE) / 1024);
        return node.reject(format!("{size} bytes is not a multiple of {PAGE}"), fix);
    }
    Some(size)
}

fn mock(node: &Node<'_>) -> Option<MockSyscall> {
    let table = node.table();
    let result = table.get("return").and_then(|node| node.integer(i64::MIN..=i64::MAX));
    let name = table.require("name", "name the syscall, as in name = \"sched_yield\"")?;
    let name = name.located(name.nonempty_string()?.into());
    Some(MockSyscall { name, result: result.unwrap_or(0) })
}
