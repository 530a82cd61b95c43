//! Where the guest's pages lie: locked in memory or not, and on which NUMA node.

use crate::errno::Result;
use crate::guest::GuestAddr;
use crate::memory::GuestPages;
use crate::pid::HostPid;

/// A guest's mask of nodes, and one more than the number of bits in it.
#[derive(Clone, Copy)]
pub struct Nodes(pub GuestAddr, pub u64);

impl GuestPages {
    /// `mlock2`.
    pub fn lock(&self, on_fault: bool) -> Result<()> {
        // SAFETY: changes no memory.
        unsafe { host!(SYS_mlock2, self.start(), self.len(), on_fault) }.map(drop)
    }

    pub fn unlock(&self) -> Result<()> {
        // SAFETY: changes no memory.
        unsafe { host!(SYS_munlock, self.start(), self.len()) }.map(drop)
    }

    /// [`Self::residency`] for the LibOS's own use.
    pub fn resident_pages(&self) -> Result<alloc::vec::Vec<u8>> {
        let mut states = alloc::vec![0; (self.len() / crate::memory::PAGE) as usize];
        // SAFETY: writes a byte for each page.
        unsafe { host!(SYS_mincore, self.start(), self.len(), states.as_mut_ptr()) }.map(|_| states)
    }

    /// `mincore`, which writes a byte for each page.
    pub fn residency(&self, to: GuestAddr) -> Result<()> {
        // SAFETY: writes only guest memory.
        unsafe { host!(SYS_mincore, self.start(), self.len(), to) }.map(drop)
    }

    /// `mbind`.
    pub fn bind(&self, mode: u32, nodes: Nodes, flags: u32) -> Result<()> {
        // SAFETY: only reads the mask.
        unsafe { host!(SYS_mbind, self.start(), self.len(), mode, nodes.0, nodes.1, flags) }
            .map(drop)
    }

    /// `remap_file_pages`: these pages of a shared mapping show its file from `page` on.
    pub fn show_from(&self, page: u64, flags: u64) -> Result<()> {
        // SAFETY: the pages are the guest's.
        unsafe { host!(SYS_remap_file_pages, self.start(), self.len(), 0, page, flags) }.map(drop)
    }

    pub fn set_home_node(&self, node: u64) -> Result<()> {
        // SAFETY: changes no memory.
        unsafe { host!(SYS_set_mempolicy_home_node, self.start(), self.len(), node, 0) }.map(drop)
    }
}

/// `set_mempolicy`.
pub fn set_policy(mode: u32, nodes: Nodes) -> Result<()> {
    // SAFETY: only reads the mask.
    unsafe { host!(SYS_set_mempolicy, mode, nodes.0, nodes.1) }.map(drop)
}

/// `get_mempolicy`.
pub fn policy(mode: GuestAddr, nodes: Nodes, address: GuestAddr, flags: u64) -> Result<()> {
    // SAFETY: writes only guest memory.
    unsafe { host!(SYS_get_mempolicy, mode, nodes.0, nodes.1, address, flags) }.map(drop)
}

/// `migrate_pages`. Both masks have the same size.
pub fn migrate(process: HostPid, from: Nodes, to: GuestAddr) -> Result<u64> {
    // SAFETY: only reads the masks.
    unsafe { host!(SYS_migrate_pages, process, from.1, from.0, to) }
}

/// `move_pages`, with the guest's arrays of addresses, nodes and results.
pub fn move_pages(
    process: HostPid,
    count: u64,
    [pages, nodes, status]: [GuestAddr; 3],
    flags: u32,
) -> Result<u64> {
    // SAFETY: writes only guest memory.
    unsafe { host!(SYS_move_pages, process, count, pages, nodes, status, flags) }
}
