//! A memory map as snapshots store it.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use crate::base::prelude::*;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AddressSpace {
    /// Each with its start and its end.
    pub areas: Vec<((u64, u64), Area)>,
    pub layout: MemoryLayout,
    pub heap: Range<u64>,
    pub patches: Patches,
    pub has_restored: bool,
    pub keys: u16,
    pub barriers: u32,
    pub read_implies_execute: bool,
    pub seeds: Seeds,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Area {
    pub content: Content,
    pub protection: Protection,
    pub is_shared: bool,
    pub grows_down: bool,
    pub is_left_out_of_fork: bool,
    pub is_restored: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Protection(pub u32);

#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    Anonymous,
    File,
    Heap,
    Stack,
    Vdso,
    Trampolines,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MemoryLayout {
    pub stack_top: u64,
    pub mappings_top: u64,
    pub program: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Patches {
    pub sites: BTreeMap<u64, Site>,
    pub slots: BTreeMap<u64, Patch>,
    pub pools: Vec<u64>,
    pub early_traps: u8,
    pub generation: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Site {
    Trapped(u8),
    Patched { slot: u64, jumps_into: u8 },
    Unsuitable,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Patch {
    pub site: u64,
    pub moved: Moved,
    pub original: [u8; 5],
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Moved {
    Before(u8),
    After(u8),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Seeds {
    pub draws: BTreeMap<u64, Draws>,
    pub checks: BTreeSet<u64>,
    pub reseeds: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Draws {
    pub notice: Notice,
    pub buffers: Range<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Never,
    ByPid,
    ByWipe,
    Pool,
}

/// One mapping of the host's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Region {
    pub range: Range<u64>,
    pub protection: Protection,
    /// From bit 0 on, by their names in `/proc/PID/smaps`: sh, mw, gd, nr, dc, wf, dd, hg, nh, gu,
    /// io or pf, lo, lf.
    pub flags: u16,
    pub key: u8,
    /// The index of the inode that it maps, and the offset.
    pub file: Option<(u32, u64)>,
    pub runs: Vec<Run>,
    /// Pages that `MADV_GUARD_INSTALL` has marked.
    pub guards: Vec<Range<u64>>,
}

/// Bytes that lie among the snapshot's pages.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Run {
    /// Where they belong: an address, or an offset in a file.
    pub start: u64,
    pub len: u64,
    /// Their offset in the snapshot's file.
    pub at: u64,
}
