//! Which pages are in memory, and keeping them there.

use super::map::on_mapped_pages;
use crate::base::prelude::*;
use crate::memory::copies::{CHECKED_COPY, Original};
use crate::memory::image::{Mapping, mappings};
use crate::memory::mlock::{LockAllFlags, lock_as_all};
use crate::memory::{GuestPages, MapFlags, PAGE, USER_END, page_floor, page_range};
use crate::process::Task;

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

/// Applies `work` to the pages that these bytes touch.
fn on_pages(
    task: &Task,
    address: GuestAddr,
    len: u64,
    work: impl Fn(&GuestPages) -> Result<()>,
) -> Result<()> {
    address.0.checked_add(len).ok_or(EINVAL)?;
    let range = page_range(GuestAddr(page_floor(address.0)), len + address.0 % PAGE)?;
    let runs = task.memory().lock().mapped_runs(&range);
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
    let mut space = task.memory().lock();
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
    let mut space = task.memory().lock();
    space.locks = LockAllFlags::empty();
    space.mapped_runs(&(0..USER_END)).into_iter().try_for_each(|run| GuestPages::new(run)?.unlock())
}

fn mincore(task: &Task, address: GuestAddr, len: u64, states: GuestAddr) -> Result<()> {
    let range = page_range(address, len)?;
    let mut runs = task.memory().lock().mapped_runs(&range);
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
    task.subsystems().try_for_each(|subsystem| subsystem.remapping(task, address.0))?;
    // The lock keeps the mapping from being replaced meanwhile.
    let mut space = task.memory().lock();
    range.iter().for_each(|range| space.attachments.forget(range));
    // A checked copy holds only the pages that were mapped, and would show zeros for the others.
    let is_copy = |it: &Mapping| {
        it.range.contains(&address.0) && Original::behind(CHECKED_COPY, &it.name).is_some()
    };
    let may_be_copy = task.mounts().filesystems().any(|filesystem| filesystem.maps_copies());
    if may_be_copy && mappings(false)?.iter().any(is_copy) {
        return Err(EINVAL);
    }
    GuestPages::new(range.ok_or(EINVAL)?).or(Err(EINVAL))?.show_from(page, flags.0.into())
}
