//! NUMA policy. The nodes and the policies are the host's.

use sedge_pal::memory::placement::{self, Nodes};

use crate::base::prelude::*;
use crate::memory::{GuestPages, page_range};
use crate::process::Task;
use crate::process::remote::inspected;

syscalls! { Memory:
    set_mempolicy(mode: Mode, nodes: GuestAddr, bits: u64);
    get_mempolicy(mode: Option<Out<Mode>>, nodes: GuestAddr, bits: u64, address: GuestAddr, flags: Query);
    mbind(start: GuestAddr, len: u64, mode: Mode, nodes: GuestAddr, bits: u64, flags: MoveFlags);
    set_mempolicy_home_node(start: GuestAddr, len: u64, node: u64, flags: u64);
    migrate_pages(pid: Pid, bits: u64, from: GuestAddr, to: GuestAddr);
    move_pages(pid: Pid, count: u64, pages: GuestAddr, nodes: GuestAddr, status: GuestAddr, flags: MoveFlags);
}

constants! {
    Policy: u32 {
        MPOL_DEFAULT, MPOL_PREFERRED, MPOL_BIND, MPOL_INTERLEAVE, MPOL_LOCAL, MPOL_PREFERRED_MANY = 5,
        MPOL_WEIGHTED_INTERLEAVE = 6,
    }
}

flags! { Mode: u32, with Policy = 0xff { MPOL_F_STATIC_NODES, MPOL_F_RELATIVE_NODES, MPOL_F_NUMA_BALANCING } }
flags! { Query: u64 { MPOL_F_NODE = 1, MPOL_F_ADDR = 2, MPOL_F_MEMS_ALLOWED = 4 } }
flags! { MoveFlags: u32 { MPOL_MF_STRICT = 1, MPOL_MF_MOVE = 2, MPOL_MF_MOVE_ALL = 4 } }

fn aligned_pages(start: GuestAddr, len: u64) -> Result<GuestPages> {
    GuestPages::new(page_range(start, len)?)
}

fn set_mempolicy(_: &Task, mode: Mode, nodes: GuestAddr, bits: u64) -> Result<()> {
    placement::set_policy(mode.0, Nodes(nodes, bits))
}

fn get_mempolicy(
    _: &Task,
    mode: Option<Out<Mode>>,
    nodes: GuestAddr,
    bits: u64,
    address: GuestAddr,
    flags: Query,
) -> Result<()> {
    placement::policy(
        mode.map_or(GuestAddr::NULL, |mode| mode.0),
        Nodes(nodes, bits),
        address,
        flags.0,
    )
}

fn mbind(
    _: &Task,
    start: GuestAddr,
    len: u64,
    mode: Mode,
    nodes: GuestAddr,
    bits: u64,
    flags: MoveFlags,
) -> Result<()> {
    let pages =
        aligned_pages(start, len).map_err(|error| if error == ENOMEM { EFAULT } else { error })?;
    pages.bind(mode.0, Nodes(nodes, bits), flags.0)
}

fn set_mempolicy_home_node(
    _: &Task,
    start: GuestAddr,
    len: u64,
    node: u64,
    flags: u64,
) -> Result<()> {
    if flags != 0 { Err(EINVAL) } else { aligned_pages(start, len)?.set_home_node(node) }
}

fn host_process(task: &Task, pid: Pid) -> Result<HostPid> {
    Ok(if pid == 0 { HostPid::CURRENT } else { inspected(task, pid)?.1 })
}

fn migrate_pages(task: &Task, pid: Pid, bits: u64, from: GuestAddr, to: GuestAddr) -> Result<u64> {
    placement::migrate(host_process(task, pid)?, Nodes(from, bits), to)
}

fn move_pages(
    task: &Task,
    pid: Pid,
    count: u64,
    pages: GuestAddr,
    nodes: GuestAddr,
    status: GuestAddr,
    flags: MoveFlags,
) -> Result<u64> {
    placement::move_pages(host_process(task, pid)?, count, [pages, nodes, status], flags.known()?.0)
}
