//! Which pages are in memory, and keeping them there.
//!
//! The host's `mlockall` would lock Sedge's own pages too and count them against the guest's limit,
//! so the LibOS locks the guest's mappings one by one.

use core::ops::Range;

use super::calls::on_mapped_pages;
use super::image::{Mapping, mappings};
use super::noexec::{CHECKED_COPY, Original};
use super::{AddressSpace, Content, GuestPages, MapFlags, PAGE, USER_END, page_floor, page_range};
use crate::config::Guard;
use crate::prelude::*;

syscalls! { Memory:
    mlock(address: GuestAddr, len: u64);
    mlock2(address: GuestAddr, len: u64, flags: LockFlags);
    munlock(address: GuestAddr, len: u64);
    mlockall(flags: LockAllFlags);
    munlockall();
    mincore(address: GuestAddr, len: u64, states: GuestAddr);
    remap_file_pages(address: GuestAddr, len: u64, protection: u64, page: u64, flags: MapFlags);
}

flags! { LockFlags: u32 { MLOCK_ONFAULT } }
flags! { LockAllFlags: u32 { MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT } }

/// Pages that cannot be read are locked all the same, and stay absent.
fn lock_as_all(range: Range<u64>, flags: LockAllFlags) -> Result<()> {
    let pages = GuestPages::new(range)?;
    pages.lock(true)?;
    if !flags.contains(LockAllFlags::MCL_ONFAULT) {
        let _ = pages.lock(false);
    }
    Ok(())
}

impl AddressSpace {
    /// Applies `MCL_FUTURE` to a new mapping, which is removed if it exceeds the limit.
    #[inline]
    pub(super) fn lock_if_asked(&mut self, range: Range<u64>, content: Content) -> Result<()> {
        if !self.locks.contains(LockAllFlags::MCL_FUTURE) || content == Content::Trampolines {
            return Ok(());
        }
        lock_as_all(range.clone(), self.locks).or_else(|_| self.unmap(&range).and(Err(EAGAIN)))
    }
}

/// Applies `work` to the pages that these bytes touch.
fn on_pages(
    task: &Task,
    address: GuestAddr,
    len: u64,
    work: impl Fn(&GuestPages) -> Result<()>,
) -> Result<()> {
    address.0.checked_add(len).ok_or(EINVAL)?;
    let range = page_range(GuestAddr(page_floor(address.0)), len + address.0 % PAGE)?;
    let runs = task.process.memory.lock().mapped_runs(&range);
    on_mapped_pages(&range, &runs, work)
}

fn mlock(task: &Task, address: GuestAddr, len: u64) -> Result<()> {
    mlock2(task, address, len, LockFlags::empty())
}

fn mlock2(task: &Task, address: GuestAddr, len: u64, flags: LockFlags) -> Result<()> {
    let on_fault = flags.known()?.contains(LockFlags::MLOCK_ONFAULT);
    on_pages(task, address, len, |pages| pages.lock(on_fault))
}

fn munlock(task: &Task, address: GuestAddr, len: u64) -> Result<()> {
    on_pages(task, address, len, GuestPages::unlock)
}

fn mlockall(task: &Task, flags: LockAllFlags) -> Result<()> {
    if !flags.known()?.intersects(LockAllFlags::MCL_CURRENT | LockAllFlags::MCL_FUTURE) {
        return Err(EINVAL);
    }
    let limit = pal::process::limit(libc::RLIMIT_MEMLOCK)?.soft;
    if limit == 0 {
        return Err(EPERM);
    }
    let mut space = task.process.memory.lock();
    if flags.contains(LockAllFlags::MCL_CURRENT) {
        let runs = space.mapped_runs(&(0..USER_END));
        if runs.iter().map(|run| run.end - run.start).sum::<u64>() > limit {
            return Err(ENOMEM);
        }
        runs.into_iter().try_for_each(|run| lock_as_all(run, flags))?;
    }
    space.locks = flags;
    Ok(())
}

fn munlockall(task: &Task) -> Result<()> {
    let mut space = task.process.memory.lock();
    space.locks = LockAllFlags::empty();
    space.mapped_runs(&(0..USER_END)).into_iter().try_for_each(|run| GuestPages::new(run)?.unlock())
}

fn mincore(task: &Task, address: GuestAddr, len: u64, states: GuestAddr) -> Result<()> {
    let range = page_range(address, len)?;
    let mut runs = task.process.memory.lock().mapped_runs(&range);
    runs.retain(|run| run.start == range.start);
    on_mapped_pages(&range, &runs, |pages| pages.residency(states))
}

fn remap_file_pages(
    task: &Task,
    address: GuestAddr,
    len: u64,
    protection: u64,
    page: u64,
    flags: MapFlags,
) -> Result<()> {
    let range = page_range(GuestAddr(page_floor(address.0)), page_floor(len))
        .ok()
        .filter(|_| protection == 0);
    // The lock keeps the mapping from being replaced meanwhile.
    let _space = task.process.memory.lock();
    // A checked copy holds only the pages that were mapped, and would show zeros for the others.
    let is_copy = |it: &Mapping| {
        it.range.contains(&address.0) && Original::behind(CHECKED_COPY, &it.name).is_some()
    };
    let has_policy = task.config().mounts.iter().any(|mount| matches!(mount.guard, Guard::Policy));
    if has_policy && mappings(false)?.iter().any(is_copy) {
        return Err(EINVAL);
    }
    GuestPages::new(range.ok_or(EINVAL)?).or(Err(EINVAL))?.show_from(page, flags.0.into())
}
