//! Writes `core` in the guest's working directory. The host's own would show Sedge.

use core::ops::Range;

use sedge_pal::file::path::OpenHow;
use sedge_pal::signal::SigInfo;
use sedge_pal::system::procfs::{HostTask, Source};
use zerocopy::{Immutable, IntoBytes};

use super::halt::ThreadState;
use super::notes;
use crate::base::abi::signal::SigSet;
use crate::base::abi::{Buffers, TransferFlags};
use crate::base::prelude::*;
use crate::memory::image::{self, Mapping, Traits};
use crate::memory::{Content, PAGE, Protection, USER_END};
use crate::process::{Task, limits};
use crate::vfs::{self, File, Transfer};

const NAME: &[u8] = b"core";
const SIGNALS: SigSet = SigSet(
    SigSet::SYNCHRONOUS.0
        | SigSet::of(&[libc::SIGQUIT, libc::SIGABRT, libc::SIGXCPU, libc::SIGXFSZ]).0,
);

bitflags::bitflags! {
    /// `/proc/PID/coredump_filter`.
    #[derive(Clone, Copy)]
    struct Filter: u32 {
        const ANONYMOUS_PRIVATE = 1;
        const ANONYMOUS_SHARED = 1 << 1;
        const FILE_PRIVATE = 1 << 2;
        const FILE_SHARED = 1 << 3;
        const ELF_HEADERS = 1 << 4;
    }
}

impl Filter {
    fn of_process() -> Self {
        let text = Source::Task(HostTask::process(HostPid::CURRENT), "coredump_filter").read();
        let bits =
            text.ok().and_then(|it| u32::from_str_radix(str::from_utf8(&it).ok()?.trim(), 16).ok());
        bits.map_or(
            Self::ANONYMOUS_PRIVATE | Self::ANONYMOUS_SHARED | Self::ELF_HEADERS,
            Self::from_bits_retain,
        )
    }
}

/// `Elf64_Ehdr`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct FileHeader {
    identity: [u8; 16],
    kind_and_machine: [u16; 2],
    version: u32,
    /// The entry, and the offsets of the program headers and of the section headers.
    addresses: [u64; 3],
    flags: u32,
    /// Its own size, and the size and count of program headers. There are no sections.
    sizes: [u16; 6],
}

/// `Elf64_Phdr`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_len: u64,
    memory_len: u64,
    alignment: u64,
}

/// The most that may be written, if a core file is due.
pub(super) fn limit(task: &Task, info: &SigInfo) -> Option<u64> {
    let is_due = SIGNALS.has(info.signal) && task.is_dumpable();
    let limit = is_due.then(|| limits::get(task, &task.member(), libc::RLIMIT_CORE).ok())??;
    Some(limit.soft).filter(|&limit| limit >= PAGE)
}

/// Linux's `vma_dump_size`.
fn dumped_len(mapping: &Mapping, content: Content, filter: Filter) -> u64 {
    let (is_file, is_shared) = (mapping.identity.1 != 0, mapping.traits.contains(Traits::SHARED));
    let is_elf = || In::new(GuestAddr(mapping.range.start)).read() == Ok(*b"\x7fELF");
    let is_whole = match content {
        Content::Vdso => true,
        _ if mapping.traits.intersects(Traits::LEFT_OUT_OF_DUMP | Traits::DEVICE) => return 0,
        _ if is_shared && mapping.name.ends_with(b" (deleted)") => {
            filter.contains(Filter::ANONYMOUS_SHARED)
        }
        _ if is_shared => filter.contains(Filter::FILE_SHARED),
        _ => {
            (mapping.has_own_pages || content != Content::File && is_file)
                && filter.contains(Filter::ANONYMOUS_PRIVATE)
                || content == Content::File && filter.contains(Filter::FILE_PRIVATE)
        }
    };
    if is_whole {
        mapping.range.end - mapping.range.start
    } else {
        PAGE * u64::from(
            is_file
                && !is_shared
                && mapping.offset == 0
                && filter.contains(Filter::ELF_HEADERS)
                && is_elf(),
        )
    }
}

struct Writer<'a> {
    task: &'a Task,
    file: File,
    /// As on Linux, holes do not count.
    room: u64,
}

impl Writer<'_> {
    fn write(&mut self, mut bytes: &[u8], mut offset: u64) -> Result<()> {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or(EFBIG)?;
        while !bytes.is_empty() {
            let from = Buffers::One(GuestAddr(bytes.as_ptr() as u64), bytes.len());
            let how = Transfer { offset: Some(offset as i64), flags: TransferFlags::empty() };
            let len = Some(self.file.operations().write(self.task, &self.file, from, how)?)
                .filter(|&len| len > 0)
                .ok_or(EIO)?;
            (bytes, offset) = (&bytes[len..], offset + len as u64);
        }
        Ok(())
    }

    /// Pages that are zero or cannot be read become holes.
    fn write_memory(&mut self, range: Range<u64>, offset: u64) -> Result<()> {
        const LONGEST_RUN: usize = 1 << 20;
        let (mut run, mut page) = (Vec::new(), [0; PAGE as usize]);
        for address in range.clone().step_by(page.len()) {
            let is_hole =
                pal::guest::read(GuestAddr(address), &mut page).is_err() || page == [0; _];
            if !is_hole {
                run.extend(page);
            }
            if is_hole || run.len() >= LONGEST_RUN || address + PAGE == range.end {
                let end = address + if is_hole { 0 } else { PAGE };
                self.write(&run, offset + (end - range.start) - run.len() as u64)?;
                run.clear();
            }
        }
        Ok(())
    }
}

pub(super) fn create(task: &Task) -> Result<File> {
    // No signal but SIGKILL may cut the file short.
    task.thread_signals().mask.store(!0, core::sync::atomic::Ordering::SeqCst);
    let _ = vfs::locate(task, Fd::AT_FDCWD, NAME).and_then(|old| old.remove(task, false));
    let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL | libc::O_NOFOLLOW;
    task.block(|| {
        vfs::open(task, Fd::AT_FDCWD, NAME, OpenHow { mode: 0o600, ..OpenHow::new(flags) })
    })
}

pub(super) fn write(
    task: &Task,
    (file, limit): (File, u64),
    info: &SigInfo,
    threads: &[ThreadState],
) -> Result<()> {
    let mut writer = Writer { task, file, room: limit };
    let (notes, filter) = (notes::of(task, info, threads)?, Filter::of_process());
    task.memory().lock().unpatch(&(0..USER_END));
    let with_content = |mapping: Mapping| {
        let content = task.memory().lock().areas.get(&(mapping.range.end - 1))?.content;
        (content != Content::Trampolines).then_some((mapping, content))
    };
    let mut mappings: Vec<_> =
        image::mappings(true)?.into_iter().filter_map(with_content).collect();
    mappings.truncate(usize::from(u16::MAX) - 2);

    let headers_len = size_of::<FileHeader>() + size_of::<Segment>() * (mappings.len() + 1);
    let note = Segment {
        kind: libc::PT_NOTE,
        offset: headers_len as u64,
        file_len: notes.len() as u64,
        alignment: 4,
        ..Segment::default()
    };
    let (mut end, mut segments) =
        ((note.offset + note.file_len).next_multiple_of(PAGE), vec![note]);
    for (mapping, content) in &mappings {
        let rights = [
            (Protection::PROT_READ, libc::PF_R),
            (Protection::PROT_WRITE, libc::PF_W),
            (Protection::PROT_EXEC, libc::PF_X),
        ];
        let (Range { start, end: mapping_end }, file_len) =
            (&mapping.range, dumped_len(mapping, *content, filter));
        segments.push(Segment {
            kind: libc::PT_LOAD,
            flags: rights
                .iter()
                .filter(|(right, _)| mapping.protection.contains(*right))
                .map(|it| it.1)
                .sum(),
            offset: end,
            address: *start,
            file_len,
            memory_len: mapping_end - start,
            alignment: PAGE,
            ..Segment::default()
        });
        end += file_len;
    }
    let header = FileHeader {
        identity: *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
        kind_and_machine: [libc::ET_CORE, libc::EM_X86_64],
        version: 1,
        addresses: [0, size_of::<FileHeader>() as u64, 0],
        flags: 0,
        sizes: [
            size_of::<FileHeader>() as u16,
            size_of::<Segment>() as u16,
            segments.len() as u16,
            0,
            0,
            0,
        ],
    };
    writer.write(&[header.as_bytes(), segments.as_bytes(), &notes].concat(), 0)?;
    for ((mapping, _), segment) in
        mappings.iter().zip(&segments[1..]).filter(|(_, it)| it.file_len > 0)
    {
        // A reservation may be far larger than what has been touched of it.
        let whole = segment.address..segment.address + segment.file_len;
        let parts =
            if mapping.identity.1 == 0 { image::own_pages(mapping)? } else { Vec::from([whole]) };
        for part in parts {
            writer.write_memory(part.clone(), segment.offset + part.start - segment.address)?;
        }
    }
    writer.file.operations().truncate(task, &writer.file, end as i64)?;
    writer.file.operations().flush(task, &writer.file)
}
