//! `maps` and its kin. The host's list is the exact one: Sedge's own mappings are taken out of it,
//! and the rest get the guest's names.

use core::ops::Range;

use sedge_pal::memory::USER_END;

use super::subject::{SpecialMappings, Subject};
use crate::base::path::strip_directory;
use crate::base::prelude::*;
use crate::base::text::{self, Text};
use crate::memory::copies::{CHECKED_COPY, Original};
use crate::process::Task;
use crate::vfs;
use crate::vfs::{Dentry, Origin};

/// Linux pads a line to this length before the name.
const NAME_COLUMN: usize = 73;
/// The lines of `smaps` that do not add up.
const PROPERTIES: [&[u8]; 5] =
    [b"KernelPageSize", b"MMUPageSize", b"THPeligible", b"ProtectionKey", b"VmFlags"];

#[derive(Clone)]
pub(super) struct Mapping<'a> {
    pub range: Range<u64>,
    access: &'a [u8],
    pub offset: u64,
    device: &'a [u8],
    pub inode: u64,
    name: &'a [u8],
    details: Vec<Detail<'a>>,
    /// The host maps its last part from a snapshot.
    is_restored: bool,
}

/// What the guest knows a mapping's file by.
pub(super) struct Shown {
    pub device: Vec<u8>,
    pub inode: u64,
    pub name: Vec<u8>,
}

/// A process's executable, and its inode.
pub(super) type Program = (Dentry, u64);

/// One of a mapping's further lines in `smaps`.
#[derive(Clone)]
enum Detail<'a> {
    Kilobytes(&'a [u8], u64),
    Property(&'a [u8]),
}

impl<'a> Detail<'a> {
    fn parse(line: &'a [u8]) -> Self {
        let amount = text::split(line, b':').filter(|(key, _)| !PROPERTIES.contains(key));
        let amount = amount.and_then(|(key, value)| {
            Some(Self::Kilobytes(key, text::decimal(text::first_word(value).0)?))
        });
        amount.unwrap_or(Self::Property(line))
    }

    fn push_to(&self, out: &mut Text) {
        match *self {
            Self::Property(line) => out.push_line(line),
            Self::Kilobytes(key, amount) => {
                out.push(key);
                writeln!(out, ": {amount:>0$} kB", 22usize.saturating_sub(key.len()));
            }
        }
    }
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut name = line;
        let [range, access, offset, device, inode] = core::array::from_fn(|_| {
            let word;
            (word, name) = text::first_word(name);
            word
        });
        let (start, end) = text::split(range, b'-')?;
        let range = text::hexadecimal(start)?..text::hexadecimal(end)?;
        let (offset, inode) = (text::hexadecimal(offset)?, text::decimal(inode)?);
        Some(Self {
            range,
            access,
            offset,
            device,
            inode,
            name,
            details: Vec::new(),
            is_restored: false,
        })
    }

    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn is_of_same_file(&self, other: &Self) -> bool {
        self.inode != 0 && (self.device, self.inode) == (other.device, other.inode)
    }

    pub fn allows(&self, letter: u8) -> bool {
        self.access.contains(&letter)
    }

    fn overlaps(&self, other: &Range<u64>) -> bool {
        self.range.start < other.end && other.start < self.range.end
    }

    /// Whether the two would be one, had no syscall in them been patched and no page restored.
    fn continues_in(&self, next: &Self) -> bool {
        (self.allows(b'x') || self.is_restored || next.is_restored)
            && self.range.end == next.range.start
            && (self.access, self.device, self.inode, self.name)
                == (next.access, next.device, next.inode, next.name)
            && (self.inode == 0 || self.offset.wrapping_add(self.len()) == next.offset)
    }

    fn absorb(&mut self, next: Self) {
        (self.range.end, self.is_restored) = (next.range.end, next.is_restored);
        for pair in self.details.iter_mut().zip(next.details) {
            if let (Detail::Kilobytes(_, sum), Detail::Kilobytes(_, amount)) = pair {
                *sum += amount;
            }
        }
    }

    /// The first part that is taken gets all the counts.
    fn take_part(&mut self, range: Range<u64>) -> Self {
        let mut part = Self { range, ..self.clone() };
        let size = part.len() / 1024;
        for pair in self.details.iter_mut().zip(&mut part.details) {
            match pair {
                (_, Detail::Kilobytes(b"Size", amount)) => *amount = size,
                (Detail::Kilobytes(_, left), _) => *left = 0,
                _ => {}
            }
        }
        part
    }

    /// To the guest, what maps the snapshot with this device and inode is anonymous.
    fn hide_snapshot(&mut self, (device, inode): (u64, u64)) {
        let shown = || format!("{:02x}:{:02x}", libc::major(device), libc::minor(device));
        if inode != 0 && self.inode == inode && self.device == shown().as_bytes() {
            (self.name, self.device, self.inode, self.offset) = (b"", b"00:00", 0, 0);
            self.is_restored = true;
        }
    }

    /// To the guest, a copy that was made to be executed is the file itself. Other mappings of that
    /// file in the host's `list` know what it is called by now.
    fn hide_copy(&mut self, list: &'a [u8]) {
        let original = Original::of(self.name).or(Original::behind(CHECKED_COPY, self.name));
        if let Some(Original { device, identity: (_, inode), name }) = original {
            let mut others = text::lines(list).filter_map(Self::parse);
            let other = others.find(|other| (other.device, other.inode) == (device, inode));
            (self.name, self.device, self.inode) =
                (other.map_or(name, |other| other.name), device, inode);
        }
    }

    fn label(&mut self, special: &SpecialMappings) {
        if self.overlaps(&special.vdso) {
            (self.name, self.device, self.inode, self.offset) = (b"[vdso]", b"00:00", 0, 0);
        } else if self.inode == 0 && self.overlaps(&special.heap) {
            self.name = b"[heap]";
        } else if self.inode == 0 && self.range.contains(&special.stack) {
            self.name = b"[stack]";
        }
    }

    pub fn shown(&self, task: &Task, program: Option<&Program>) -> Shown {
        let mut filesystems = (0..).zip(task.mounts().filesystems()).filter(|_| self.inode != 0);
        let mapped = filesystems.find_map(|(mount, filesystem)| {
            filesystem.mapped_file(task, Origin::of_mount(mount), self.name, self.inode)
        });
        let own = || Some((text::device(self.device)?, self.inode)).filter(|_| self.inode != 0);
        let (device, inode) = match mapped.as_ref().map(|file| file.identity).or_else(own) {
            Some(identity) => {
                let (device, inode) = vfs::numbers::shown(task, identity);
                (format!("{:02x}:{:02x}", libc::major(device), libc::minor(device)).into(), inode)
            }
            None => (self.device.into(), self.inode),
        };
        let program = program.filter(|(_, inode)| *inode == self.inode).map(|(node, _)| node);
        let by_name =
            || self.name.starts_with(b"/").then(|| guest_name(task, self.name, program))?;
        let path = mapped.and_then(|file| file.path).or_else(by_name);
        let path = path.map(|path| vfs::below_root(task, &path).unwrap_or(path));
        Shown { device, inode, name: path.unwrap_or_else(|| self.name.into()) }
    }

    fn push_to(&self, task: &Task, program: Option<&Program>, out: &mut Text) {
        let (line_start, Range { start, end }) = (out.0.len(), &self.range);
        let Shown { device, inode, name } = self.shown(task, program);
        write!(out, "{start:08x}-{end:08x} {} {:08x} ", self.access.escape_ascii(), self.offset);
        write!(out, "{} {inode} ", device.escape_ascii());
        if !name.is_empty() {
            out.0.resize((line_start + NAME_COLUMN).max(out.0.len() + 1), b' ');
        }
        out.push_line(&name);
        self.details.iter().for_each(|detail| detail.push_to(out));
    }
}

/// A file can lie in several mounts, as `/bin/sh` does on a host where `/bin` is a link. The program
/// is called what `exe` calls it, and another file what the host does, if the guest can use that name.
fn guest_name(task: &Task, name: &[u8], program: Option<&Dentry>) -> Option<Vec<u8>> {
    const DELETED: &[u8] = b" (deleted)";
    if let Some(path) = vfs::copy::original(name) {
        return Some(path.to_vec());
    }
    let (path, suffix) =
        name.strip_suffix(DELETED).map_or((name, &b""[..]), |path| (path, DELETED));
    let mut mounts = task.config().mounts.iter().rev().filter(|mount| !mount.is_covered);
    let same_path = mounts.find(|mount| strip_directory(path, &mount.path).is_some());
    let same_path = same_path.filter(|mount| mount.host_path() == Some(&mount.path));
    let likely = program.and_then(|program| program.mount(task)).or(same_path);
    let in_a_mount =
        || vfs::guest_path(task.config(), path, likely).map(|path| [&path, suffix].concat());
    crate::objects::ipc::shm::mapping_name(task, path).or_else(in_a_mount)
}

/// The guest's mappings in the host's `maps` or `smaps`.
fn parse<'a>(host: &'a [u8], special: &SpecialMappings, snapshot: (u64, u64)) -> Vec<Mapping<'a>> {
    let (mut lines, mut mappings) = (text::lines(host).peekable(), Vec::<Mapping>::new());
    while let Some(mut mapping) = lines.next().and_then(Mapping::parse) {
        while let Some(line) = lines.next_if(|line| line[0].is_ascii_uppercase()) {
            mapping.details.push(Detail::parse(line));
        }
        mapping.hide_snapshot(snapshot);
        mapping.hide_copy(host);
        // The host may have joined one of the guest's anonymous mappings with one of Sedge's.
        let Range { mut start, end } = mapping.range;
        for own in special.hidden.iter().chain([&(USER_END..u64::MAX)]) {
            if start < own.start.min(end) {
                let mut part = mapping.take_part(start..own.start.min(end));
                part.label(special);
                match mappings.last_mut() {
                    Some(last) if last.continues_in(&part) => last.absorb(part),
                    _ => mappings.push(part),
                }
            }
            start = start.max(own.end);
        }
    }
    mappings
}

/// Runs `work` on the mappings in the host's `file`. A zombie has none.
pub(super) fn with_mappings<T>(
    subject: Subject<'_>,
    file: &str,
    work: impl FnOnce(Vec<Mapping<'_>>, &SpecialMappings) -> T,
) -> Result<T> {
    let (host, special) = subject.memory_map(file)?;
    let snapshot = subject.task.snapshot_file();
    Ok(work(parse(&host, &special, snapshot), &special))
}

pub(super) fn program(subject: Subject<'_>) -> Option<Program> {
    let node = subject.executable().ok()?;
    node.stat(subject.task).ok().map(|stat| (node, stat.inode))
}

pub(crate) fn list(subject: Subject<'_>, file: &str) -> Result<Text> {
    let (host, special) = subject.memory_map(file)?;
    let (mut out, program) = (Text::default(), program(subject));
    for mapping in parse(&host, &special, subject.task.snapshot_file()) {
        mapping.push_to(subject.task, program.as_ref(), &mut out);
    }
    // It comes last, and counts as no mapping anywhere else.
    let vsyscall = text::lines(&host).skip_while(|line| !line.starts_with(b"ffffffffff600000-"));
    vsyscall.for_each(|line| out.push_line(line));
    Ok(out)
}

pub(super) fn rollup(subject: Subject<'_>) -> Result<Text> {
    with_mappings(subject, "smaps", |mappings, _| {
        let mut mappings = mappings.into_iter();
        let first = mappings.next().ok_or(ESRCH)?;
        let mut all = Mapping {
            access: b"---p",
            offset: 0,
            device: b"00:00",
            inode: 0,
            name: b"[rollup]",
            ..first
        };
        mappings.for_each(|mapping| all.absorb(mapping));
        all.details.retain(|detail| matches!(detail, Detail::Kilobytes(key, _) if *key != b"Size"));
        let mut out = Text::default();
        all.push_to(subject.task, None, &mut out);
        Ok(out)
    })?
}
