//! What an ELF file asks of the loader.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

#[derive(Debug, Default)]
pub(super) struct Elf {
    pub interpreter: Option<PathBuf>,
    pub needed: Vec<PathBuf>,
    pub soname: Option<PathBuf>,
    pub rpath: Option<PathBuf>,
    pub runpath: Option<PathBuf>,
}

impl Elf {
    /// Reads the program headers, as a loader does. `None` for anything but a whole x86-64
    /// program or library.
    pub fn read(path: &Path) -> Option<Self> {
        // Opening a FIFO would block.
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        let data = &ReadCache::new(file);
        let header = FileHeader64::<LE>::parse(data).ok()?;
        let loadable = [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE));
        if header.e_machine(LE) != elf::EM_X86_64 || !loadable {
            return None;
        }
        let to_path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        let segments = header.program_headers(LE, data).ok()?;
        let (mut result, mut dynamic) = (Self::default(), &[][..]);
        for segment in segments {
            result.interpreter =
                result.interpreter.or(segment.interpreter(LE, data).ok()?.map(to_path));
            dynamic = segment.dynamic(LE, data).ok()?.unwrap_or(dynamic);
        }
        let entries = || dynamic.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        let values = |tag| entries().filter(move |e| e.d_tag(LE) == tag).map(|e| e.d_val(LE));
        let Some(address) = values(elf::DT_STRTAB).next() else { return Some(result) };
        let mut loads = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let strings = loads.find_map(|load| {
            let offset =
                address.checked_sub(load.p_vaddr(LE)).filter(|&o| o < load.p_filesz(LE))?;
            load.p_offset(LE).checked_add(offset)
        })?;
        let end = data.len().ok()?;
        let string = |offset| data.read_bytes_at_until(strings.checked_add(offset)?..end, 0).ok();
        let paths = |tag| values(tag).filter_map(string).map(to_path);
        result.needed = paths(elf::DT_NEEDED).collect();
        result.soname = paths(elf::DT_SONAME).next();
        result.rpath = paths(elf::DT_RPATH).next();
        result.runpath = paths(elf::DT_RUNPATH).next();
        Some(result)
    }
}
