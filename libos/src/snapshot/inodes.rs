//! The inodes that fds and mappings lead to: found again by path, or saved whole.

use alloc::collections::BTreeMap;
use core::ops::Range;

use rangemap::RangeSet;
use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;
use sedge_pal::file::path::{OpenHow, open_host, open_own_at};
use sedge_pal::guest::{Sink, Source};
use sedge_pal::system::procfs::{self, DEVICES};
use sedge_pal::time::clock::Timespec;

use crate::base::path::{join, strip_directory};
use crate::base::prelude::*;
use crate::base::schema::{FileContent, Inode, Root};
use crate::base::state::{About, Outcome, quoted, refuse};
use crate::base::text;
use crate::memory::image::{Mapping, PageWriter, Run, Traits, add_page, backed_part, own_pages};
use crate::memory::{GuestPages, PAGE};
use crate::process::Task;

/// Each directory that ends with the instance, or a file that the launcher has made in the place of one, with its host path.
pub(super) fn roots(task: &Task) -> Result<Vec<(Root, Vec<u8>)>> {
    let all = &task.config().mounts;
    let mounts = all.iter().enumerate().filter_map(|(index, mount)| {
        let source = mount.source.as_ref().filter(|_| mount.is_temporary && !mount.is_covered)?;
        Some((Some(index as u32), source.clone()))
    });
    Ok(mounts.chain([(None, task.rundir().0.host_name()?)]).collect())
}

/// `file` is open for reading, with an offset that nobody needs.
pub(super) fn save_content(file: &HostFd, pages: &mut PageWriter<'_>) -> Result<FileContent> {
    let (len, mut runs) = (file.stat()?.size as u64, Vec::new());
    let read = |offset: u64, to: &mut [u8]| {
        let len = file.read_at(Sink::own(to), offset as i64)?;
        to[len..].fill(0);
        Ok(())
    };
    let mut end = 0;
    loop {
        let start = match file.seek(end as i64, libc::SEEK_DATA as u32) {
            Err(ENXIO) => {
                return Ok(FileContent { len, runs: runs.iter().map(Run::save).collect() });
            }
            start => start?,
        };
        end = file.seek(start as i64, libc::SEEK_HOLE as u32)?.next_multiple_of(PAGE);
        pages.store(start / PAGE * PAGE..end, false, &mut runs, read)?;
    }
}

pub(super) fn restore_content(content: &FileContent, file: &HostFd, pages: &HostFd) -> Result<()> {
    const CHUNK: u64 = 128 << 10;
    let mut buffer = Vec::new();
    for run in &content.runs {
        for done in (0..run.len).step_by(CHUNK as usize) {
            buffer.resize(CHUNK.min(run.len - done) as usize, 0);
            let len = pages.read_at(Sink::own(&mut buffer), (run.at + done) as i64)?;
            if file.write_at(Source::own(&buffer[..len]), (run.start + done) as i64)? < buffer.len()
            {
                return Err(ENOSPC);
            }
        }
    }
    file.set_len(content.len as i64)
}

/// The inodes found so far. It goes from process to process as each saves its memory.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct InodeTable {
    pub inodes: Vec<Inode>,
    /// By inode number and host name.
    indexes: BTreeMap<(u64, Vec<u8>), u32>,
    /// What has been saved of each unnamed inode that only mappings lead to.
    covered: BTreeMap<u32, RangeSet<u64>>,
    /// A path of each file in memory, by its device and inode. It may be open under one that is gone.
    pub paths: BTreeMap<(u64, u64), (Root, Vec<u8>)>,
    /// How long the file of pages is.
    pub len: u64,
}

fn size_and_time(stat: &Stat) -> (i64, Timespec) {
    (stat.size, stat.modified)
}

/// The inode that `name` still leads to, if it is within the guest's reach and has this number.
fn named(task: &Task, name: &[u8], number: u64) -> Result<Option<(Inode, Stat)>> {
    let found = open_host(name, libc::O_PATH | libc::O_NOFOLLOW).and_then(|file| file.stat());
    let Some(stat) = found.ok().filter(|stat| stat.inode == number) else { return Ok(None) };
    let in_memory = roots(task)?.into_iter().find_map(|(root, directory)| {
        Some(Inode::InMemory { root, path: strip_directory(name, &directory)?.to_vec() })
    });
    let on_host = || {
        crate::vfs::guest_path(task.config(), name, None)
            .map(|_| Inode::OnHost { path: name.to_vec(), mapped: None })
    };
    Ok(in_memory.or_else(on_host).map(|inode| (inode, stat)))
}

fn memfd_name(host_name: &[u8]) -> Option<Vec<u8>> {
    let name = host_name.strip_suffix(b" (deleted)")?;
    Some(name.strip_prefix(b"/memfd:").unwrap_or(b"deleted").to_vec())
}

/// The pages of a shared mapping that may hold something. Reading the others would allocate them.
fn occupied(mapping: &Mapping, range: Range<u64>) -> Result<Vec<Range<u64>>> {
    let memory = procfs::Source::System("meminfo").read()?;
    let is_in_memory =
        [&b"/memfd:"[..], b"/dev/zero "].iter().any(|&start| mapping.name.starts_with(start));
    if !is_in_memory || text::value(&memory, "SwapTotal") != text::value(&memory, "SwapFree") {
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

impl InodeTable {
    fn add(&mut self, key: (u64, Vec<u8>), inode: Inode) -> u32 {
        self.inodes.push(inode);
        *self.indexes.entry(key).or_insert(self.inodes.len() as u32 - 1)
    }

    /// A file that `O_TMPFILE` has made is called after its inode.
    fn directory_of(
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

    fn under_another_name(&self, identity: (u64, u64)) -> Option<Inode> {
        self.paths.get(&identity).cloned().map(|(root, path)| Inode::InMemory { root, path })
    }

    /// The index of the inode that an fd leads to.
    pub fn of_fd(&mut self, task: &Task, fd: &HostFd, pages: &mut PageWriter<'_>) -> Outcome<u32> {
        let (stat, name) = (fd.stat()?, fd.host_name()?);
        let key = (stat.inode, name.clone());
        if let Some(&index) = self.indexes.get(&key) {
            return Ok(index);
        }
        let inode = if matches!(stat.file_type(), libc::S_IFCHR | libc::S_IFBLK) {
            let is_it = |device: &&str| {
                !matches!(*device, "ptmx" | "tty")
                    && procfs::Source::Device(device)
                        .stat()
                        .is_ok_and(|known| known.special_device == stat.special_device)
            };
            match DEVICES.iter().find(is_it) {
                Some(device) => Inode::Device(device.into()),
                None => {
                    return refuse(format_args!("the device {} cannot be saved", quoted(&name)));
                }
            }
        } else if is_polled_stand_in(&name) {
            Inode::OnHost { path: name.clone(), mapped: None }
        } else if let Some((inode, _)) = named(task, &name, stat.inode)? {
            inode
        } else if let Some(inode) = self.under_another_name(stat.identity()) {
            inode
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
            let content = save_content(&file, pages)?;
            let directory = self.directory_of(task, &name, &stat, pages);
            Inode::Unnamed { name: short, mode: stat.mode & 0o777, seals, directory, content }
        } else {
            return refuse(format_args!("{} has been removed, or is in no mount", quoted(&name)));
        };
        Ok(self.add(key, inode))
    }

    /// The index of the inode that a mapping shows, as [`crate::memory::image::capture`] asks.
    pub fn of_mapping(
        &mut self,
        task: &Task,
        mapping: &Mapping,
        pages: &mut PageWriter<'_>,
    ) -> Outcome<Option<u32>> {
        let Mapping { ref name, ref range, identity: (_, number), offset, traits, .. } = *mapping;
        let key = (number, name.clone());
        let known = self.indexes.get(&key).copied();
        if let Some((inode, stat)) = named(task, name, number)? {
            if stat.file_type() != libc::S_IFREG || traits.contains(Traits::DEVICE) {
                return refuse(format_args!(
                    "a mapping of the device {} cannot be saved",
                    quoted(name)
                ));
            }
            let index = known.unwrap_or_else(|| self.add(key, inode));
            if let Inode::OnHost { mapped, .. } = &mut self.inodes[index as usize] {
                *mapped = Some(size_and_time(&stat));
            }
            return Ok(Some(index));
        }
        if let Some(inode) = self.under_another_name(mapping.identity) {
            return Ok(Some(known.unwrap_or_else(|| self.add(key, inode))));
        } else if known.is_some_and(|index| !self.covered.contains_key(&index)) {
            return Ok(known);
        }
        let is_shared = traits.contains(Traits::SHARED);
        let short = match memfd_name(name).filter(|_| !name.starts_with(b"/[aio]")) {
            Some(short) => short,
            None if !is_shared && !traits.contains(Traits::DEVICE) => b"copy".to_vec(),
            None => return refuse(format_args!("the mapping of {} cannot be saved", quoted(name))),
        };
        let empty = Inode::Unnamed {
            name: short,
            mode: 0o600,
            seals: 0,
            directory: None,
            content: FileContent::default(),
        };
        let index = known.unwrap_or_else(|| self.add(key, empty));
        let Inode::Unnamed { content, .. } = &mut self.inodes[index as usize] else {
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
            let placed = |run: &Run| Run { start: run.start - range.start + offset, ..*run }.save();
            content.runs.extend(runs.iter().map(placed));
        }
        covered.extend(shown);
        Ok(Some(index))
    }
}

pub(super) fn name(task: &Task, inode: &Inode) -> String {
    match inode {
        Inode::OnHost { path, .. } if is_polled_stand_in(path) => "a file of /proc or /sys".into(),
        Inode::OnHost { path, .. } => quoted(path),
        Inode::InMemory { root, path } => {
            let mount = root.and_then(|index| task.config().mounts.get(index as usize));
            quoted(&join(mount.map_or(b"(IPC)", |mount| &mount.path), path))
        }
        Inode::Device(name) => format!("/dev/{name}"),
        Inode::Unnamed { name, content, .. } => {
            format!("{} bytes without a path, {}", content.len, quoted(name))
        }
    }
}

/// Whether it is the host fd of a made-up file that epoll accepts.
fn is_polled_stand_in(path: &[u8]) -> bool {
    matches!(path, b"/proc/swaps" | b"/proc/sys/kernel/ostype")
}

/// Finds it or makes it again. The result is only good for [`open`], or for opening it anew.
pub(super) fn restore(
    task: &Task,
    inode: &Inode,
    pages: &HostFd,
    earlier: &[HostFd],
) -> Outcome<HostFd> {
    let find = |path: &[u8]| open_host(path, libc::O_PATH | libc::O_NOFOLLOW);
    Ok(match inode {
        Inode::OnHost { path, mapped } => {
            // A file that is mapped is wanted for reading, which then takes no second `open`.
            let flags = libc::O_RDONLY | libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let file = mapped.map_or_else(|| find(path), |_| open_host(path, flags))?;
            match (*mapped, size_and_time(&file.stat()?)) {
                (Some((was, _)), (size, _)) if was != size => {
                    return refuse(format_args!(
                        "the mapped file has changed: it had {was} bytes, and has {size}"
                    ));
                }
                (Some(was), now) if was != now => {
                    return refuse("the mapped file has changed: its time of modification differs");
                }
                _ => file,
            }
        }
        Inode::InMemory { root, path } => {
            let (_, directory) =
                roots(task)?.into_iter().find(|(known, _)| known == root).ok_or(ENOENT)?;
            find(&join(&directory, path))?
        }
        Inode::Device(name) => procfs::Source::Device(name).open(libc::O_PATH)?,
        Inode::Unnamed { name, mode, seals, directory, content } => {
            let in_directory = directory.and_then(|(index, can_be_linked)| {
                let lasting = if can_be_linked { 0 } else { libc::O_EXCL };
                let how = OpenHow::new(libc::O_TMPFILE | libc::O_RDWR | lasting);
                open_own_at(earlier.get(index as usize)?, b".", how).ok()
            });
            let (flags, is_memfd) =
                (libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING, in_directory.is_none());
            let file = in_directory.map_or_else(|| pal::fd::memfd(name, flags), Ok)?;
            restore_content(content, &file, pages)?;
            file.set_mode(mode | 0o600)?;
            if is_memfd {
                file.control(Control::AddSeals, *seals)?;
            }
            file
        }
    })
}

/// An fd to map a restored inode through, with this access mode.
pub(super) fn open(inode: &HostFd, mode: i32) -> Result<HostFd> {
    match inode.status_flags()? as i32 & (libc::O_ACCMODE | libc::O_PATH) == mode {
        true => inode.duplicate(),
        false => inode.reopen_own(mode),
    }
}
