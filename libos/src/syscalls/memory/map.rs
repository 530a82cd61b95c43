//! The calls that change the address space.

use core::ops::Range;

use crate::base::abi::Hex;
use crate::base::prelude::*;
use crate::base::registry::GuestLimit;
use crate::memory::flags::{Advice, RemapFlags, SyncFlags};
use crate::memory::limits::is_data;
use crate::memory::{
    Content, GuestPages, MapFlags, PAGE, Placement, Protection, USER_END, page_ceiling, page_floor,
    page_range,
};
use crate::process::{Task, limits};
use crate::vfs::Mapper;

syscalls! { Memory:
    mmap(address: GuestAddr, len: u64, protection: Protection, flags: MapFlags, fd: Fd, offset: Hex),
        returns_address;
    munmap(address: GuestAddr, len: u64);
    mprotect(address: GuestAddr, len: u64, protection: Protection);
    mremap(address: GuestAddr, len: u64, new_len: u64, flags: RemapFlags, new_address: GuestAddr),
        returns_address;
    madvise(address: GuestAddr, len: u64, advice: Advice);
    msync(address: GuestAddr, len: u64, flags: SyncFlags);
    brk(address: GuestAddr), returns_address;
    mseal(address: GuestAddr, len: u64, flags: u64);
}

const HUGE_PAGE: u64 = 2 << 20;

/// Linux aligns what could use transparent huge pages.
fn alignment(len: u64) -> u64 {
    if len.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { PAGE }
}

fn mmap(
    task: &Task,
    address: GuestAddr,
    len: u64,
    protection: Protection,
    flags: MapFlags,
    fd: Fd,
    Hex(offset): Hex,
) -> Result<GuestAddr> {
    if !offset.is_multiple_of(PAGE) {
        return Err(EINVAL);
    }
    let file = (!flags.contains(MapFlags::MAP_ANONYMOUS)).then(|| task.file(fd)).transpose()?;
    if len == 0 {
        return Err(EINVAL);
    }
    let mut len = page_ceiling(len)?;
    let mut align = match &file {
        _ if !address.is_null() => PAGE,
        // The host maps a file's large folios faster where they are aligned, as in a large library.
        Some(_) if len >= HUGE_PAGE && offset.is_multiple_of(HUGE_PAGE) => HUGE_PAGE,
        _ => alignment(len),
    };
    if flags.contains(MapFlags::MAP_HUGETLB) {
        let size = flags.0 >> libc::MAP_HUGE_SHIFT;
        align = if size == 0 { HUGE_PAGE } else { 1 << size.clamp(12, 40) };
        len = len.next_multiple_of(align);
    }
    let placement = if flags.contains(MapFlags::MAP_FIXED_NOREPLACE) {
        Placement::Vacant(address.0)
    } else if flags.contains(MapFlags::MAP_FIXED) {
        Placement::Replacing(address.0)
    } else if flags.contains(MapFlags::MAP_32BIT) {
        Placement::Between(1 << 30, 1 << 31)
    } else {
        Placement::Anywhere { hint: page_floor(address.0), align }
    };
    let content = if file.is_some() { Content::File } else { Content::Anonymous };
    let map = |host: Option<&HostFd>| {
        let source = host.map(|host| (host, offset));
        let mut space = task.memory().lock();
        space.admit(limits::on_memory(task), placement, len, is_data(protection, flags))?;
        space.map(placement, len, protection, flags, content, source)
    };
    let mapper = Mapper { offset, len, protection, flags, map: &|host| map(Some(host)) };
    match file.as_deref() {
        Some(file) if !file.is_plain() => file.operations().mmap(task, file, &mapper),
        file => map(file.map(|file| &file.host)),
    }
    .map(GuestAddr)
    .inspect(|_| {
        if file.is_some() && protection.contains(Protection::PROT_EXEC) {
            pal::process::debugger::code_mapped();
        }
    })
}

fn munmap(task: &Task, address: GuestAddr, len: u64) -> Result<()> {
    let range = page_range(address, len).ok().filter(|range| len > 0 && range.end <= USER_END);
    let range = range.ok_or(EINVAL)?;
    task.memory().lock().unmap(&range)?;
    task.subsystems().for_each(|subsystem| subsystem.unmapped(task, &range));
    Ok(())
}

pub(crate) fn mprotect(
    task: &Task,
    address: GuestAddr,
    len: u64,
    protection: Protection,
) -> Result<()> {
    if protection.contains(Protection::PROT_GROWSDOWN | Protection::PROT_GROWSUP) {
        return Err(EINVAL);
    }
    let range = page_range(address, len)?;
    if range.is_empty() {
        return Ok(());
    }
    task.memory().lock().protect_within(limits::on_memory(task), &range, protection.known()?)
}

fn mseal(task: &Task, address: GuestAddr, len: u64, flags: u64) -> Result<()> {
    let end = len.checked_next_multiple_of(PAGE).and_then(|len| address.0.checked_add(len));
    match end.filter(|_| flags == 0 && address.0.is_multiple_of(PAGE)) {
        None => Err(EINVAL),
        Some(_) if len == 0 => Ok(()),
        Some(end) if end > USER_END => Err(ENOMEM),
        Some(end) => task.memory().lock().seal(&(address.0..end)),
    }
}

fn mremap(
    task: &Task,
    address: GuestAddr,
    len: u64,
    new_len: u64,
    flags: RemapFlags,
    new_address: GuestAddr,
) -> Result<GuestAddr> {
    let may_move = flags.known()?.contains(RemapFlags::MREMAP_MAYMOVE);
    let is_fixed = flags.contains(RemapFlags::MREMAP_FIXED);
    let keeps_old = flags.contains(RemapFlags::MREMAP_DONTUNMAP);
    let old = page_range(address, len).map_err(|_| EINVAL)?;
    let (len, new_len) = (old.end - old.start, page_ceiling(new_len).map_err(|_| EINVAL)?);
    if new_len == 0 {
        return Err(EINVAL);
    }
    if is_fixed || keeps_old {
        let new = page_range(new_address, new_len).map_err(|_| EINVAL)?;
        let overlaps = new.start < old.end && old.start < new.end;
        if !may_move || new.end > USER_END || overlaps || keeps_old && len != new_len {
            return Err(EINVAL);
        }
    }

    task.subsystems().try_for_each(|subsystem| subsystem.remapping(task, old.start))?;
    let mut space = task.memory().lock();
    if space.mapped_runs(&(old.start..old.start.saturating_add(PAGE))).is_empty() {
        return Err(EFAULT);
    }
    space.check_unsealed(&(old.start..old.end.max(old.start + PAGE)))?;
    if is_fixed {
        space.check_unsealed(&(new_address.0..new_address.0 + new_len))?;
    }
    if let more @ 1.. = if keeps_old { new_len } else { new_len.saturating_sub(len) } {
        let is_data = space.areas.get(&old.start).is_some_and(|area| area.is_data());
        space.admit(limits::on_memory(task), Placement::ANYWHERE, more, is_data)?;
    }
    let start = if is_fixed {
        space.place(Placement::Replacing(new_address.0), new_len)?
    } else if keeps_old {
        space.place(Placement::Anywhere { hint: new_address.0, align: PAGE }, new_len)?
    } else if new_len <= len {
        return space.unmap(&(old.start + new_len..old.end)).map(|()| address);
    } else if len > 0 && space.place(Placement::Vacant(old.end), new_len - len).is_ok() {
        old.start
    } else if may_move {
        space.place(Placement::Anywhere { hint: 0, align: alignment(new_len) }, new_len)?
    } else {
        let is_whole = space.mapped_runs(&old).first() == Some(&old);
        return Err(if len == 0 || is_whole { ENOMEM } else { EFAULT });
    };
    space.remap(old, start..start + new_len, keeps_old).map(|()| GuestAddr(start))
}

/// Applies `work` to what is mapped of a range, and then gives `ENOMEM` if that was not all of it.
pub(super) fn on_mapped_pages(
    range: &Range<u64>,
    runs: &[Range<u64>],
    work: impl Fn(&GuestPages) -> Result<()>,
) -> Result<()> {
    runs.iter().try_for_each(|run| work(&GuestPages::new(run.clone())?))?;
    if range.is_empty() || runs.first() == Some(range) { Ok(()) } else { Err(ENOMEM) }
}

fn madvise(task: &Task, address: GuestAddr, len: u64, advice: Advice) -> Result<()> {
    advice.name().ok_or(EINVAL)?;
    let range = page_range(address, len).map_err(|_| EINVAL)?;
    if range.is_empty() {
        // This is how programs ask whether the kernel knows the advice.
        return GuestPages::new(0..0)?.advise(advice.0);
    }
    if advice == Advice::MADV_WIPEONFORK {
        crate::process::random::note_wipe(task);
    }
    let mut space = task.memory().lock();
    let runs = space.mapped_runs(&range);
    space.check_advice(&range, advice)?;
    space.before_advice(&range, advice)?;
    let advise = |pages: &GuestPages| pages.advise(advice.0);
    if let Advice::MADV_DONTFORK | Advice::MADV_DOFORK = advice {
        for run in &runs {
            advise(&GuestPages::new(run.clone())?)?;
            space.update(run, |area| area.is_left_out_of_fork = advice == Advice::MADV_DONTFORK);
        }
        return on_mapped_pages(&range, &runs, |_| Ok(()));
    }
    if let Advice::MADV_DONTNEED | Advice::MADV_DONTNEED_LOCKED = advice {
        space.unpatch(&range);
    }
    drop(space);
    on_mapped_pages(&range, &runs, advise)
}

fn msync(task: &Task, address: GuestAddr, len: u64, flags: SyncFlags) -> Result<()> {
    if flags.known()?.contains(SyncFlags::MS_ASYNC | SyncFlags::MS_SYNC) {
        return Err(EINVAL);
    }
    let range = page_range(address, len)?;
    let runs = task.memory().lock().mapped_runs(&range);
    on_mapped_pages(&range, &runs, |pages| pages.sync(flags.0))?;
    let waits = flags.contains(SyncFlags::MS_SYNC);
    task.subsystems().try_for_each(|subsystem| subsystem.sync_mappings(task, waits))
}

/// A failure returns the break as it was.
fn brk(task: &Task, GuestAddr(wanted): GuestAddr) -> Result<GuestAddr> {
    let mut space = task.memory().lock();
    let heap = space.heap.clone();
    let mut resize = || {
        let size = wanted.checked_sub(heap.start).ok_or(ENOMEM)?;
        let (old_end, new_end) = (page_ceiling(heap.end)?, page_ceiling(wanted)?);
        let limit = task.member().record.soft_limit(GuestLimit::Data);
        if size > limit || task.config().max_brk.is_some_and(|max| size > max) {
            Err(ENOMEM)
        } else if new_end > old_end {
            // Linux keeps a page free above the heap.
            space.place(Placement::Vacant(old_end), new_end - old_end + PAGE)?;
            let here = Placement::Replacing(old_end);
            space.admit(limits::on_memory(task), here, new_end - old_end, true)?;
            space
                .map_zeros(here, new_end - old_end, Protection::READ_WRITE, Content::Heap)
                .map(drop)
        } else {
            space.unmap(&(new_end..old_end))
        }
    };
    if resize().is_ok() {
        space.heap.end = wanted;
    }
    Ok(GuestAddr(space.heap.end))
}
