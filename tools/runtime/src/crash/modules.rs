//! The ELF files behind a crashed guest's mappings: their unwind tables, symbols and lines.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use addr2line::gimli::{self, EndianSlice, LittleEndian};
use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Unwinder};
use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use sedge_manifest::Fs;

/// Larger sections are left unread.
const LARGEST_SECTION: u64 = 256 << 20;

type Elf = ElfFile64<'static, object::Endianness, &'static ReadCache<File>>;

/// A line of `/proc/self/maps`.
pub(super) struct Mapping {
    pub range: Range<u64>,
    pub access: String,
    pub offset: u64,
    inode: u64,
    pub name: String,
}

impl Mapping {
    pub fn parse_all(maps: &[u8]) -> Vec<Self> {
        String::from_utf8_lossy(maps).lines().filter_map(Self::parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
        let mut words = line.splitn(6, ' ');
        let (start, end) = words.next()?.split_once('-')?;
        Some(Self {
            range: hexadecimal(start)?..hexadecimal(end)?,
            access: words.next()?.into(),
            offset: hexadecimal(words.next()?)?,
            inode: words.nth(1)?.parse().ok()?,
            name: words.next().unwrap_or_default().trim_start().into(),
        })
    }

    /// The mapped file, if it lies in a mount of the host's files.
    fn open(&self, fs: &Fs) -> Option<File> {
        let in_mount = |mount: &sedge_manifest::Mount| {
            let (source, rest) =
                (mount.source()?, Path::new(&self.name).strip_prefix(&mount.path).ok()?);
            let source = source.canonicalize().ok()?;
            let file = match rest.as_os_str().is_empty() {
                true => super::open_plain(
                    File::open(source.parent()?).ok()?,
                    source.file_name()?.as_ref(),
                ),
                false => {
                    super::open_plain(source.is_dir().then(|| File::open(&source))?.ok()?, rest)
                }
            };
            file.filter(|file| file.metadata().is_ok_and(|about| about.ino() == self.inode))
        };
        fs.all_mounts().rev().find_map(in_mount)
    }
}

pub(super) struct Module {
    elf: Elf,
    /// What the loader added to the file's addresses.
    pub bias: u64,
    lines: Option<addr2line::Context<EndianSlice<'static, LittleEndian>>>,
}

/// A section's addresses and bytes, unless it is compressed.
fn section(elf: &Elf, name: &str) -> Option<(Range<u64>, &'static [u8])> {
    let section = elf.section_by_name(name).filter(|section| section.size() <= LARGEST_SECTION)?;
    let data = section
        .compressed_data()
        .ok()
        .filter(|data| data.format == object::CompressionFormat::None)?;
    Some((section.address()..section.address().checked_add(section.size())?, data.data))
}

impl Module {
    /// Also gives `unwinder` the file's tables. What is read stays until the process exits.
    pub fn load(
        mapping: &Mapping,
        fs: &Fs,
        unwinder: &mut UnwinderX86_64<Vec<u8>>,
    ) -> Option<Self> {
        let elf = Elf::parse(Box::leak(Box::new(ReadCache::new(mapping.open(fs)?)))).ok()?;
        let segment = elf.segments().filter(|segment| {
            let (start, len) = segment.file_range();
            (start & !0xfff..start.saturating_add(len)).contains(&mapping.offset)
        });
        // Of two segments that share a page, the code is the later.
        let segment = segment.last()?;
        let address =
            segment.address().wrapping_add(mapping.offset.wrapping_sub(segment.file_range().0));
        let bias = mapping.range.start.wrapping_sub(address);

        let (frames, index) = (section(&elf, ".eh_frame"), section(&elf, ".eh_frame_hdr"));
        let tables = ExplicitModuleSectionInfo {
            eh_frame_svma: frames.clone().map(|(range, _)| range),
            eh_frame: frames.map(|(_, bytes)| bytes.to_vec()),
            eh_frame_hdr_svma: index.clone().map(|(range, _)| range),
            eh_frame_hdr: index.map(|(_, bytes)| bytes.to_vec()),
            ..ExplicitModuleSectionInfo::default()
        };
        unwinder.add_module(framehop::Module::new(
            mapping.name.clone(),
            mapping.range.clone(),
            bias,
            tables,
        ));

        let dwarf = gimli::Dwarf::load(|id| {
            let bytes = section(&elf, id.name()).map_or(&[][..], |(_, bytes)| bytes);
            Ok::<_, gimli::Error>(EndianSlice::new(bytes, LittleEndian))
        });
        let lines = dwarf.and_then(addr2line::Context::from_dwarf).ok();
        Some(Self { elf, bias, lines })
    }

    /// The function at `address`, and its file and line if the module has those.
    pub fn describe(&self, address: u64) -> Option<String> {
        let address = address.wrapping_sub(self.bias);
        let symbol = self.elf.symbols().chain(self.elf.dynamic_symbols()).find(|symbol| {
            symbol.kind() == SymbolKind::Text
                && address.wrapping_sub(symbol.address()) < symbol.size()
        })?;
        let name = addr2line::demangle_auto(symbol.name().ok()?.into(), None);
        let place = self.lines.as_ref().and_then(|lines| lines.find_location(address).ok()?);
        Some(match place.and_then(|place| place.file.zip(place.line)) {
            Some((file, line)) => format!("{name} at {file}:{line}"),
            None => name.into_owned(),
        })
    }
}
