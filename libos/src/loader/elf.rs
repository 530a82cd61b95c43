//! Reads an ELF file's headers. The file is the guest's, so every number in it is checked.

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::{LittleEndian as LE, pod};

use crate::base::prelude::*;
use crate::memory::{PAGE, Protection, USER_END};

pub(super) const PROGRAM_HEADER_SIZE: u64 = size_of::<ProgramHeader64<LE>>() as u64;

/// A `PT_LOAD` entry, which ends inside the address space.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_len: u64,
    pub memory_len: u64,
    pub protection: Protection,
}

/// What loading needs. Addresses are as in the file.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Elf {
    pub is_relocatable: bool,
    pub entry: u64,
    pub program_headers: u64,
    pub program_header_count: u16,
    pub alignment: u64,
    /// Empty only in the default, which stands for a file whose segments cannot be mapped.
    pub segments: Vec<Segment>,
    pub interpreter: Option<Vec<u8>>,
    pub wants_executable_stack: bool,
}

impl Elf {
    /// `read` gives exactly the bytes asked for, by offset and length, or fails.
    pub fn parse(read: impl Fn(u64, usize) -> Result<Vec<u8>>) -> Result<Self> {
        let bytes = read(0, size_of::<FileHeader64<LE>>()).map_err(|_| ENOEXEC)?;
        let (header, _) = pod::from_bytes::<FileHeader64<LE>>(&bytes).map_err(|()| ENOEXEC)?;
        let (kind, count, offset) =
            (header.e_type.get(LE), header.e_phnum.get(LE), header.e_phoff.get(LE));
        let table_len = u64::from(count) * PROGRAM_HEADER_SIZE;
        if header.e_ident.magic != elf::ELFMAG
            || header.e_machine.get(LE) != elf::EM_X86_64
            || kind != elf::ET_EXEC && kind != elf::ET_DYN
            || u64::from(header.e_phentsize.get(LE)) != PROGRAM_HEADER_SIZE
            || table_len > 65536
        {
            return Err(ENOEXEC);
        }
        let mut elf = Self {
            is_relocatable: kind == elf::ET_DYN,
            entry: header.e_entry.get(LE),
            program_headers: 0,
            program_header_count: count,
            alignment: PAGE,
            segments: Vec::new(),
            interpreter: None,
            wants_executable_stack: false,
        };
        let table = read(offset, table_len as usize).map_err(|_| ENOEXEC)?;
        for entry in
            pod::slice_from_all_bytes::<ProgramHeader64<LE>>(&table).map_err(|()| ENOEXEC)?
        {
            match entry.p_type.get(LE) {
                elf::PT_LOAD => elf.add_segment(entry, offset)?,
                elf::PT_GNU_STACK => {
                    elf.wants_executable_stack = protection(entry).contains(Protection::PROT_EXEC)
                }
                elf::PT_INTERP if elf.interpreter.is_none() => {
                    let len = entry.p_filesz.get(LE);
                    if !(2..=libc::PATH_MAX as u64).contains(&len) {
                        return Err(ENOEXEC);
                    }
                    let path = read(entry.p_offset.get(LE), len as usize)?;
                    let path = path.strip_suffix(b"\0").ok_or(ENOEXEC)?;
                    elf.interpreter = path.split(|&byte| byte == 0).next().map(<[u8]>::to_vec);
                }
                _ => {}
            }
        }
        if elf.segments.is_empty() { Err(ENOEXEC) } else { Ok(elf) }
    }

    fn add_segment(&mut self, entry: &ProgramHeader64<LE>, table_offset: u64) -> Result<()> {
        let segment = Segment {
            address: entry.p_vaddr.get(LE),
            offset: entry.p_offset.get(LE),
            file_len: entry.p_filesz.get(LE),
            memory_len: entry.p_memsz.get(LE),
            protection: protection(entry),
        };
        if segment.file_len > segment.memory_len
            || segment.address.checked_add(segment.memory_len).is_none_or(|end| end > USER_END)
            || segment.file_len > 0 && segment.address % PAGE != segment.offset % PAGE
        {
            return Err(EINVAL);
        }
        if let Some(inside) =
            table_offset.checked_sub(segment.offset).filter(|&inside| inside < segment.file_len)
        {
            self.program_headers = segment.address + inside;
        }
        let alignment = entry.p_align.get(LE);
        if alignment.is_power_of_two() && alignment < USER_END {
            self.alignment = self.alignment.max(alignment);
        }
        if segment.memory_len > 0 {
            self.segments.push(segment);
        }
        Ok(())
    }
}

fn protection(entry: &ProgramHeader64<LE>) -> Protection {
    let rights = [
        (elf::PF_R, Protection::PROT_READ),
        (elf::PF_W, Protection::PROT_WRITE),
        (elf::PF_X, Protection::PROT_EXEC),
    ];
    let granted = rights.into_iter().filter(|(flag, _)| entry.p_flags.get(LE).0 & flag.0 != 0);
    granted.map(|(_, right)| right).collect()
}
