//! Maps a checked program into an empty address space.

use core::ops::Range;

use libc::{
    AT_BASE, AT_CLKTCK, AT_EGID, AT_ENTRY, AT_EUID, AT_FLAGS, AT_GID, AT_HWCAP, AT_HWCAP2,
    AT_MINSIGSTKSZ, AT_PAGESZ, AT_PHDR, AT_PHENT, AT_PHNUM, AT_SECURE, AT_SYSINFO_EHDR, AT_UID,
};
use sedge_pal::cpu::{self, ExtendedState, Registers};
use x86_64::registers::rflags::RFlags;

use super::elf::{Elf, PROGRAM_HEADER_SIZE, Segment};
use super::{Image, Program, stack};
use crate::base::prelude::*;
use crate::memory::{
    AddressSpace, Content, Layout, MapFlags, PAGE, Placement, Protection, page_ceiling, page_floor,
    patch, random_pages,
};
use crate::process::{Task, limits};
use crate::vfs::File;
use crate::vfs::copy::MemoryCopy;

/// Loads `image`, whose ELF file is `program`, and sets the thread's registers to start it.
pub(crate) fn load(task: &Task, image: &Image, program: &File) -> Result<()> {
    let (uid, gid) = task.with_credentials(|own| (own.uid, own.gid));
    let random = task.config().randomize_addresses
        && task.personality() & libc::ADDR_NO_RANDOMIZE as u32 == 0;
    let mut space = task.memory().lock();
    space.layout = Layout::new(random, pal::process::limit(libc::RLIMIT_STACK)?.soft)?;

    // A static PIE may be a dynamic loader, so it goes among the libraries.
    let elf = &image.program;
    let is_among_libraries = elf.is_relocatable && image.interpreter.is_none();
    let hint = if is_among_libraries { 0 } else { space.layout.program };
    let (bias, extent) = map_elf(&mut space, elf, source(task, program, &image.copy), hint)?;
    let [gap] = random_pages(random, [13])?;
    let heap = if is_among_libraries { space.layout.program } else { extent.end + gap };
    space.heap = heap..heap;

    let entry = bias.wrapping_add(elf.entry);
    let (interpreter_base, start, loader) = match &image.interpreter {
        Some((Program { file, copy, .. }, elf)) => {
            let (bias, extent) = map_elf(&mut space, elf, source(task, file, copy), 0)?;
            (bias, bias.wrapping_add(elf.entry), Some(extent))
        }
        None => (0, entry, None),
    };

    let host = |key| [key, pal::system::auxiliary(key)];
    let auxiliary = vec![
        [AT_SYSINFO_EHDR, space.map_vdso()?],
        host(AT_MINSIGSTKSZ),
        host(AT_HWCAP),
        [AT_PAGESZ, PAGE],
        host(AT_CLKTCK),
        [AT_PHDR, bias.wrapping_add(elf.program_headers)],
        [AT_PHENT, PROGRAM_HEADER_SIZE],
        [AT_PHNUM, elf.program_header_count.into()],
        [AT_BASE, interpreter_base],
        [AT_FLAGS, 0],
        [AT_ENTRY, entry],
        [AT_UID, uid.real.into()],
        [AT_EUID, uid.effective.into()],
        [AT_GID, gid.real.into()],
        [AT_EGID, gid.effective.into()],
        [AT_SECURE, image.is_secure.into()],
        host(AT_HWCAP2),
    ];
    let mut layout = stack::build(&mut space, image, auxiliary)?;
    space.admit(limits::on_memory(task), Placement::ANYWHERE, 0, true)?;
    if let Some(extent) = loader.filter(|_| task.config().patch_syscalls) {
        patch::loader::patch(&mut space, task.registry(), extent, start)?;
    }
    drop(space);

    let relocate = |range: Range<u64>| bias.wrapping_add(range.start)..bias.wrapping_add(range.end);
    let file_part = |segment: &Segment| segment.address..segment.address + segment.file_len;
    let code =
        elf.segments.iter().filter(|segment| segment.protection.contains(Protection::PROT_EXEC));
    layout.code = relocate(hull(code.map(file_part)));
    layout.data = relocate(hull(elf.segments.last().map(file_part).into_iter()));

    const ALWAYS_SET: u64 = 1 << 1;
    let rflags = RFlags::INTERRUPT_FLAG.bits() | ALWAYS_SET;
    cpu::set_registers(&Registers {
        rip: start,
        rsp: layout.stack_start,
        rflags,
        ..Registers::default()
    });
    task.set_layout(layout);
    ExtendedState::reset();
    cpu::set_fs_base(GuestAddr::NULL)
}

fn hull(ranges: impl Iterator<Item = Range<u64>>) -> Range<u64> {
    ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or_default()
}

fn source<'a>(task: &Task, file: &'a File, copy: &'a Option<MemoryCopy>) -> &'a HostFd {
    copy.as_ref().map_or(&file.host, |copy| copy.share(task.rundir()))
}

/// Returns what was added to the file's addresses, and the pages that it spans.
fn map_elf(
    space: &mut AddressSpace,
    elf: &Elf,
    file: &HostFd,
    hint: u64,
) -> Result<(u64, Range<u64>)> {
    if elf.segments.is_empty() {
        return Err(EINVAL);
    }
    let extent = hull(
        elf.segments.iter().map(|segment| segment.address..segment.address + segment.memory_len),
    );
    let extent = page_floor(extent.start)..page_ceiling(extent.end)?;
    let len = extent.end - extent.start;
    let placement = match elf.is_relocatable {
        true => Placement::Anywhere { hint, align: elf.alignment },
        false => Placement::Vacant(extent.start),
    };
    let start = space.place(placement, len)?;
    let bias = start.wrapping_sub(extent.start);
    for segment in &elf.segments {
        map_segment(space, segment, bias.wrapping_add(segment.address), file)?;
    }
    Ok((bias, start..start + len))
}

fn map_segment(
    space: &mut AddressSpace,
    segment: &Segment,
    address: u64,
    file: &HostFd,
) -> Result<()> {
    let mut mapped = page_floor(address);
    if segment.file_len > 0 {
        let file_end = address + segment.file_len;
        let (here, len) = (Placement::Replacing(mapped), page_ceiling(file_end)? - mapped);
        let source = Some((file, page_floor(segment.offset)));
        space.map(here, len, segment.protection, MapFlags::PRIVATE, Content::File, source)?;
        mapped += len;
        if segment.memory_len > segment.file_len
            && segment.protection.contains(Protection::PROT_WRITE)
        {
            static ZEROS: [u8; PAGE as usize] = [0; _];
            pal::guest::write(GuestAddr(file_end), &ZEROS[..(mapped - file_end) as usize])?;
        }
    }
    let end = page_ceiling(address + segment.memory_len)?;
    if end > mapped {
        let protection = Protection::READ_WRITE | segment.protection;
        space.map_zeros(
            Placement::Replacing(mapped),
            end - mapped,
            protection,
            Content::Anonymous,
        )?;
    }
    Ok(())
}
