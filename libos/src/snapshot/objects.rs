//! The files that fds and mappings lead to.

use alloc::collections::BTreeMap;
use core::ops::Range;

use rangemap::RangeSet;
use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;
use sedge_pal::file::path::{OpenHow, open_host, open_own_at};
use sedge_pal::guest::{Sink, Source};
use sedge_pal::system::procfs::{self, DEVICES};
use sedge_pal::time::clock::Timespec;

use super::{number, read_text};
use crate::base::path::{join, strip_directory};
use crate::base::prelude::*;
use crate::base::state::{About, Outcome, quoted, refuse};
use crate::memory::image::{Mapping, PageWriter, Run, Traits, add_page, backed_part, own_pages};
use crate::memory::{GuestPages, PAGE};
use crate::process::Task;

/// A directory that ends with the instance: a `tmpfs` mount by its index, or else the shared one.
pub(crate) type Root = Option<u32>;

/// Each of those directories, or a file that the launcher has made in the place of one, with its host path.
pub(crate) fn roots(task: &Task) -> Result<Vec<(Root, Vec<u8>)>> {
    let all = &task.config().mounts;
    let mounts = all.iter().enumerate().filter_map(|(index, mount)| {
        let source = mount.source.as_ref().filter(|_| mount.is_temporary && !mount.is_covered)?;
        Some((Some(index as u32), source.clone()))
    });
    Ok(mounts.chain([(None, task.rundir().0.host_name()?)]).collect())
}

/// The bytes of a file.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Content {
    len: u64,
    runs: Vec<Run>,
}

impl Content {
    /// `file` is open for reading, with an offset that nobody needs.
    pub fn save(file: &HostFd, pages: &mut PageWriter<'_>) -> Result<Self> {
        let mut this = Self { len: file.stat()?.size as u64, runs: Vec::new() };
        let read = |offset: u64, to: &mut [u8]| {
            let len = file.read_at(Sink::own(to), offset as i64)?;
            to[len..].fill(0);
            Ok(())
        };
        let mut end = 0;
        loop {
            let start = match file.seek(end as i64, libc::SEEK_DATA as u32) {
                Err(ENXIO) => return Ok(this),
                start => start?,
            };
            end = file.seek(start as i64, libc::SEEK_HOLE as u32)?.next_multiple_of(PAGE);
            pages.store(start / PAGE * PAGE..end, false, &mut this.runs, read)?;
        }
    }

    pub fn restore(&self, file: &HostFd, pages: &HostFd) -> Result<()> {
        const CHUNK: u64 = 128 << 10;
        let mut buffer = Vec::new();
        for run in &self.runs {
            for done in (0..run.len).step_by(CHUNK as usize) {
                buffer.resize(CHUNK.min(run.len - done) as usize, 0);
                let len = pages.read_at(Sink::own(&mut buffer), (run.at + done) as i64)?;
                if file.write_at(Source::own(&buffer[..len]), (run.start + done) as i64)?
                    < buffer.len()
                {
                    return Err(ENOSPC);
                }
            }
        }
        file.set_len(self.len as i64)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Object {
    /// In a mount of the host's. One that is mapped has its size and time of modification.
    OnHost {
        path: Vec<u8>,
        stamp: Option<(i64, Timespec)>,
    },
    InMemory {
        root: Root,
        path: Vec<u8>,
    },
    Device(String),
    /// A memfd, shared zeros, or a file that has been removed.
    Unnamed {
        name: Vec<u8>,
        mode: u32,
        seals: u64,
        /// The object of the directory that it lay in, and whether it can be given a name.
        home: Option<(u32, bool)>,
        content: Content,
    },
}

/// The objects found so far. It goes from process to process as each saves its memory.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub objects: Vec<Object>,
    /// By inode and host name.
    indexes: BTreeMap<(u64, Vec<u8>), u32>,
    /// What has been saved of each unnamed object that only mappings lead to.
    covered: BTreeMap<u32, RangeSet<u64>>,
    /// A path of each file in memory, by its device and inode. It may be open under one that is gone.
    pub paths: BTreeMap<(u64, u64), (Root, Vec<u8>)>,
    /// How long the file of pages is.
    pub len: u64,
}

fn stamp_of(stat: &Stat) -> (i64, Timespec) {
    (stat.size, stat.modified)
}

/// The object that `name` still leads to, if it is within the guest's reach and has this inode.
fn named(task: &Task, name: &[u8], inode: u64) -> Result<Option<(Object, Stat)>> {
    let found = open_host(name, libc::O_PATH | libc::O_NOFOLLOW).and_then(|file| file.stat());
    let Some(stat) = found.ok().filter(|stat| stat.inode == inode) else { return Ok(None) };
    let in_memory = roots(task)?.into_iter().find_map(|(root, directory)| {
        Some(Object::InMemory { root, path: strip_directory(name, &directory)?.to_vec() })
    });
    let on_host = || {
        crate::vfs::guest_path(task.config(), name, None)
            .map(|_| Object::OnHost { path: name.to_vec(), stamp: None })
    };
    Ok(in_memory.or_else(on_host).map(|object| (object, stat)))
}

fn memfd_name(host_name: &[u8]) -> Option<Vec<u8>> {
    let name = host_name.strip_suffix(b" (deleted)")?;
    Some(name.strip_prefix(b"/memfd:").unwrap_or(b"deleted").to_vec())
}

/// The pages of a shared mapping that may hold something. Reading the others would allocate them.
fn occupied(mapping: &Mapping, range: Range<u64>) -> Result<Vec<Range<u64>>> {
    let memory = read_text(procfs::Source::System("meminfo"))?;
    let is_in_memory =
        [&b"/memfd:"[..], b"/dev/zero "].iter().any(|&start| mapping.name.starts_with(start));
    if !is_in_memory || number(&memory, "SwapTotal", 10) != number(&memory, "SwapFree", 10) {
        return Ok(vec![range]);
    }
    let mut parts = Vec::new();
    for start in range.clone().step_by(1 << 28) {
        let resident =
            GuestPages::new(start..range.end.min(start + (1 << 28)))?.resident_pages()?;
        let pages = (start..).step_by(PAGE as usize).zip(resident);
        pages.filter(|(_, state)| state & 1 == 1).for_each(|(page, _)| add_page(&mut parts, page));
    }
    Ok(parts)
}

impl Ledger {
    fn add(&mut self, key: (u64, Vec<u8>), object: Object) -> u32 {
        self.objects.push(object);
        *self.indexes.entry(key).or_insert(self.objects.len() as u32 - 1)
    }

    /// A file that `O_TMPFILE` has made is called after its inode.
    fn home_of(
        &mut self,
        task: &Task,
        name: &[u8],
        stat: &Stat,
        pages: &mut PageWriter<'_>,
    ) -> Option<(u32, bool)> {
        let (path, last) = name.split_at(name.iter().rposition(|&byte| byte == b'/')? + 1);
        let directory = open_host(path, libc::O_PATH).ok()?;
        directory.stat().ok().filter(|found| found.device == stat.device)?;
        let can_be_linked = last == format!("#{} (deleted)", stat.inode).as_bytes();
        Some((self.of_fd(task, &directory, pages).ok()?, can_be_linked))
    }

    fn under_another_name(&self, identity: (u64, u64)) -> Option<Object> {
        self.paths.get(&identity).cloned().map(|(root, path)| Object::InMemory { root, path })
    }

    /// The index of the object that an fd leads to.
    pub fn of_fd(&mut self, task: &Task, fd: &HostFd, pages: &mut PageWriter<'_>) -> Outcome<u32> {
        let (stat, name) = (fd.stat()?, fd.host_name()?);
        let key = (stat.inode, name.clone());
        if let Some(&index) = self.indexes.get(&key) {
            return Ok(index);
        }
        let object = if matches!(stat.file_type(), libc::S_IFCHR | libc::S_IFBLK) {
            let is_it = |device: &&str| {
                !matches!(*device, "ptmx" | "tty")
                    && procfs::Source::Device(device)
                        .stat()
                        .is_ok_and(|known| known.special_device == stat.special_device)
            };
            match DEVICES.iter().find(is_it) {
                Some(device) => Object::Device(device.into()),
                None => {
                    return refuse(format_args!(
                        "the terminal or device {} cannot be saved",
                        quoted(&name)
                    ));
                }
            }
        } else if let Some((object, _)) = named(task, &name, stat.inode)? {
            object
        } else if let Some(object) = self.under_another_name(stat.identity()) {
            object
        } else if let Some(short) = memfd_name(&name).filter(|_| stat.file_type() == libc::S_IFREG)
        {
            if stat.links > 0 {
                return refuse(format_args!("{} lives on under another name", quoted(&name)));
            }
            let file = fd.reopen_own(libc::O_RDONLY).about(quoted(&name))?;
            let seals = file.control(Control::GetSeals, 0).unwrap_or(libc::F_SEAL_SEAL as u64);
            if seals & libc::F_SEAL_FUTURE_WRITE as u64 != 0 {
                return refuse("a memfd with F_SEAL_FUTURE_WRITE cannot be saved");
            }
            let content = Content::save(&file, pages)?;
            let home = self.home_of(task, &name, &stat, pages);
            Object::Unnamed { name: short, mode: stat.mode & 0o777, seals, home, content }
        } else {
            return refuse(format_args!("{} has been removed, or is in no mount", quoted(&name)));
        };
        Ok(self.add(key, object))
    }

    /// The index of the object that a mapping shows, as [`crate::memory::image::capture`] asks.
    pub fn of_mapping(
        &mut self,
        task: &Task,
        mapping: &Mapping,
        pages: &mut PageWriter<'_>,
    ) -> Outcome<Option<u32>> {
        let Mapping { ref name, ref range, identity: (_, inode), offset, traits, .. } = *mapping;
        let key = (inode, name.clone());
        let known = self.indexes.get(&key).copied();
        if let Some((object, stat)) = named(task, name, inode)? {
            if stat.file_type() != libc::S_IFREG || traits.contains(Traits::DEVICE) {
                return refuse(format_args!(
                    "a mapping of the device {} cannot be saved",
                    quoted(name)
                ));
            }
            let index = known.unwrap_or_else(|| self.add(key, object));
            if let Object::OnHost { stamp, .. } = &mut self.objects[index as usize] {
                *stamp = Some(stamp_of(&stat));
            }
            return Ok(Some(index));
        }
        if let Some(object) = self.under_another_name(mapping.identity) {
            return Ok(Some(known.unwrap_or_else(|| self.add(key, object))));
        } else if known.is_some_and(|index| !self.covered.contains_key(&index)) {
            return Ok(known);
        }
        let is_shared = traits.contains(Traits::SHARED);
        let short = match memfd_name(name).filter(|_| !name.starts_with(b"/[aio]")) {
            Some(short) => short,
            None if !is_shared && !traits.contains(Traits::DEVICE) => b"copy".to_vec(),
            None => return refuse(format_args!("the mapping of {} cannot be saved", quoted(name))),
        };
        let empty = Object::Unnamed {
            name: short,
            mode: 0o600,
            seals: 0,
            home: None,
            content: Content::default(),
        };
        let index = known.unwrap_or_else(|| self.add(key, empty));
        let Object::Unnamed { content, .. } = &mut self.objects[index as usize] else {
            return Err(EIO.into());
        };
        let in_file =
            |part: Range<u64>| part.start - range.start + offset..part.end - range.start + offset;
        let backed = in_file(backed_part(mapping)?);
        if backed.is_empty() {
            return Ok(Some(index));
        }
        content.len = content.len.max(backed.end);
        let (covered, mut shown) =
            (self.covered.entry(index).or_default(), RangeSet::from([backed]));
        if !is_shared {
            own_pages(mapping)?.into_iter().for_each(|own| shown.remove(in_file(own)));
        }
        for gap in shown.iter().flat_map(|part| covered.gaps(part)) {
            let gap = gap.start - offset + range.start..gap.end - offset + range.start;
            let runs = pages.store_memory(mapping, &occupied(mapping, gap)?, false)?;
            let placed = |run: &Run| Run { start: run.start - range.start + offset, ..*run };
            content.runs.extend(runs.iter().map(placed));
        }
        covered.extend(shown);
        Ok(Some(index))
    }
}

impl Object {
    pub fn name(&self, task: &Task) -> String {
        match self {
            Self::OnHost { path, .. } => quoted(path),
            Self::InMemory { root, path } => {
                let mount = root.and_then(|index| task.config().mounts.get(index as usize));
                quoted(&join(mount.map_or(b"(IPC)", |mount| &mount.path), path))
            }
            Self::Device(name) => format!("/dev/{name}"),
            Self::Unnamed { name, content, .. } => {
                format!("{} bytes without a path, {}", content.len, quoted(name))
            }
        }
    }

    /// Finds it or makes it again. The result is only good for [`open`], or for opening it anew.
    pub fn restore(&self, task: &Task, pages: &HostFd, earlier: &[HostFd]) -> Outcome<HostFd> {
        let find = |path: &[u8]| open_host(path, libc::O_PATH | libc::O_NOFOLLOW);
        Ok(match self {
            Self::OnHost { path, stamp } => {
                // A file that is mapped is wanted for reading, which then takes no second `open`.
                let flags = libc::O_RDONLY | libc::O_NOFOLLOW | libc::O_NONBLOCK;
                let file = stamp.map_or_else(|| find(path), |_| open_host(path, flags))?;
                match (*stamp, stamp_of(&file.stat()?)) {
                    (Some((was, _)), (size, _)) if was != size => {
                        return refuse(format_args!(
                            "the mapped file has changed: it had {was} bytes, and has {size}"
                        ));
                    }
                    (Some(was), now) if was != now => {
                        return refuse(
                            "the mapped file has changed: its time of modification differs",
                        );
                    }
                    _ => file,
                }
            }
            Self::InMemory { root, path } => {
                let (_, directory) =
                    roots(task)?.into_iter().find(|(known, _)| known == root).ok_or(ENOENT)?;
                find(&join(&directory, path))?
            }
            Self::Device(name) => procfs::Source::Device(name).open(libc::O_PATH)?,
            Self::Unnamed { name, mode, seals, home, content } => {
                let at_home = home.and_then(|(index, can_be_linked)| {
                    let lasting = if can_be_linked { 0 } else { libc::O_EXCL };
                    let how = OpenHow::new(libc::O_TMPFILE | libc::O_RDWR | lasting);
                    open_own_at(earlier.get(index as usize)?, b".", how).ok()
                });
                let (flags, is_memfd) =
                    (libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING, at_home.is_none());
                let file = at_home.map_or_else(|| pal::fd::memfd(name, flags), Ok)?;
                content.restore(&file, pages)?;
                file.set_mode(mode | 0o600)?;
                if is_memfd {
                    file.control(Control::AddSeals, *seals)?;
                }
                file
            }
        })
    }
}

/// An fd to map a restored object through, with this access mode.
pub(crate) fn open(object: &HostFd, mode: i32) -> Result<HostFd> {
    match object.status_flags()? as i32 & (libc::O_ACCMODE | libc::O_PATH) == mode {
        true => object.duplicate(),
        false => object.reopen_own(mode),
    }
}
