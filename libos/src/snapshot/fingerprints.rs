//! Tells whether the host files that a snapshot has open are still as it left them, and keeps
//! copies from writing over each other there.

use alloc::collections::{BTreeMap, BTreeSet};

use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;
use sedge_pal::file::path::open_host;
use sedge_pal::file::transfer::Flush;
use sedge_pal::guest::Sink;
use sedge_pal::time::clock::{self, Timespec};
use sha2::{Digest, Sha256};

use super::freezer;
use crate::base::prelude::*;
use crate::base::schema::{Description, Fingerprint, HostObject, Inode, Instance, ProcessState};
use crate::base::state::{About, Outcome, quoted, refuse};
use crate::memory::PAGE;
use crate::memory::image::Region;

/// A longer file is sampled.
const READ_WHOLE: u64 = 16 << 20;
/// There may be hundreds of libraries, and each has its build id in its first page.
const READ_OF_A_PROGRAM: u64 = 4 * PAGE;

/// What all processes together do with a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    reads: bool,
    appends: bool,
    /// It is open for writing at an offset.
    overwrites: bool,
    /// A shared mapping can write it.
    stores: bool,
    is_program: bool,
    /// The lowest offset of those who only write.
    write_offset: Option<i64>,
}

impl Usage {
    fn is_exclusive(self) -> bool {
        self.overwrites || self.stores
    }

    /// Nothing that the file holds can matter to those who only append.
    fn needs_content(self) -> bool {
        self.reads || self.is_exclusive()
    }

    fn budget(self) -> u64 {
        if self.is_program && !self.is_exclusive() { READ_OF_A_PROGRAM } else { READ_WHOLE }
    }
}

/// By inode.
pub(super) fn usages(state: &Instance) -> BTreeMap<u32, Usage> {
    let mut all = BTreeMap::<u32, Usage>::new();
    for &Description { flags, object: ref behind, .. } in &state.files.descriptions {
        let (&HostObject::Inode { inode, offset }, 0) = (behind, flags & libc::O_PATH) else {
            continue;
        };
        let (usage, mode) = (all.entry(inode).or_default(), flags & libc::O_ACCMODE);
        let appends = flags & libc::O_APPEND != 0;
        usage.reads |= mode != libc::O_WRONLY;
        usage.appends |= mode != libc::O_RDONLY && appends;
        usage.overwrites |= mode != libc::O_RDONLY && !appends;
        if mode == libc::O_WRONLY && !appends {
            usage.write_offset = Some(usage.write_offset.unwrap_or(offset).min(offset));
        }
    }
    let regions = state.processes.iter().flat_map(|process| match &process.state {
        ProcessState::Running(running, _) => &running.regions[..],
        ProcessState::Zombie(_) => &[],
    });
    for (saved, (inode, _)) in regions.filter_map(|region| Some((region, region.file?))) {
        let region = Region::from(saved);
        let usage = all.entry(inode).or_default();
        usage.reads = true;
        usage.stores |= region.can_write_file();
        usage.is_program |= region.is_code();
    }
    all
}

/// Hashes the first `size` bytes, or `budget` of them in pieces that include the first and last.
fn digest(file: &HostFd, size: i64, budget: u64) -> Result<Vec<u8>> {
    let (file, size) = (file.reopen_own(libc::O_RDONLY)?, size as u64);
    let piece = (budget / 256).max(PAGE);
    let (count, mut bytes) = (size.min(budget).div_ceil(piece), vec![0; piece as usize]);
    pal::cpu::with_vector_registers(|| {
        let mut hasher = Sha256::new();
        for index in 0..count {
            let start = match size > budget {
                true if index == count - 1 => size - piece,
                true => size / (count - 1) * index,
                false => index * piece,
            };
            let wanted = &mut bytes[..piece.min(size - start) as usize];
            let len = file.read_at(Sink::own(wanted), start as i64)?;
            hasher.update(&wanted[..len]);
        }
        Ok(hasher.finalize().to_vec())
    })
}

/// By inode. Every process has halted.
pub(super) fn take_all(state: &Instance) -> Outcome<BTreeMap<u32, Fingerprint>> {
    let mut all = BTreeMap::new();
    for (index, usage) in usages(state) {
        if let Some(Inode::OnHost { path, .. }) = state.inodes.get(index as usize) {
            all.extend(take(path, usage).about(quoted(path))?.map(|it| (index, it)));
        }
    }
    Ok(all)
}

fn take(path: &[u8], usage: Usage) -> Result<Option<Fingerprint>> {
    let file = open_host(path, libc::O_PATH | libc::O_NOFOLLOW)?;
    let stat = file.stat()?;
    if stat.file_type() != libc::S_IFREG || !usage.needs_content() {
        return Ok(None);
    }
    // A store changes the file's times only if its page is clean.
    if usage.stores && stat.size as u64 > READ_WHOLE {
        file.reopen_own(libc::O_RDONLY)?.flush(Flush::Data)?;
    }
    // A change in the same tick as the last one would leave the times as they are.
    const TICK: i64 = 10_000_000;
    let ahead = |now: Timespec| stat.changed.as_nanoseconds().saturating_sub(now.as_nanoseconds());
    while (0..=TICK).contains(&ahead(clock::now(libc::CLOCK_REALTIME_COARSE)?)) {
        freezer::pause();
    }
    let Stat { links, size, modified, changed, .. } = stat;
    let digest = digest(&file, size, usage.budget()).ok();
    Ok(Some(Fingerprint { identity: stat.identity(), links, size, modified, changed, digest }))
}

/// Says how the file differs. An equal one may stand in for it, as on another host.
fn difference(saved: &Fingerprint, file: &HostFd, usage: Usage) -> Result<Option<String>> {
    let now = file.stat()?;
    let is_same_file = now.identity() == saved.identity;
    let is_untouched = is_same_file && now.changed == saved.changed;
    if !is_untouched && saved.digest.is_some() {
        // Nothing is said about a file that may not be read.
        file.reopen_own(libc::O_RDONLY | libc::O_NONBLOCK)?;
    }
    let has_grown = usage.appends && !usage.is_exclusive() && now.size > saved.size;
    let has_same_bytes =
        || saved.digest.is_some() && digest(file, saved.size, usage.budget()).ok() == saved.digest;
    // Samples can miss a change in place. Packages link their libraries all the time.
    let times_show_change = now.modified != saved.modified
        || is_same_file && !is_untouched && now.links == saved.links && !usage.is_program;
    Ok(if now.file_type() != libc::S_IFREG {
        Some("it is no longer a regular file".into())
    } else if now.size != saved.size && !has_grown {
        Some(format!("it had {} bytes, and has {}", saved.size, now.size))
    } else if is_untouched && !(usage.stores && saved.digest.is_some()) {
        None
    } else if saved.size as u64 > usage.budget() && times_show_change && !has_grown {
        Some("its times differ".into())
    } else {
        (!has_same_bytes()).then(|| "its content differs".into())
    })
}

/// What a restore compares a file with.
#[derive(Clone, Copy)]
pub(super) enum Baseline<'a> {
    Fingerprint(Option<&'a Fingerprint>),
    /// State version 1 has no fingerprints. This is when its file was written.
    SavedAt(Timespec),
}

/// Refuses a file that has changed, or that a copy must not write. Gives it back, and then open
/// for writing if a copy will write it. `claimed` has those files, since one may have two names.
pub(super) fn check(
    file: HostFd,
    usage: Usage,
    baseline: Baseline<'_>,
    claimed: &mut BTreeSet<(u64, u64)>,
) -> Outcome<HostFd> {
    let stat = file.stat()?;
    let is_regular = stat.file_type() == libc::S_IFREG;
    let (file, is_alone) =
        match is_regular && usage.is_exclusive() && claimed.insert(stat.identity()) {
            true => claim(&file, usage)?,
            false => (file, true),
        };
    let change = match baseline {
        Baseline::Fingerprint(None) => None,
        Baseline::Fingerprint(Some(saved)) => match difference(saved, &file, usage)? {
            None if !is_alone && file.stat()?.modified != saved.modified => {
                Some("another copy has had it".into())
            }
            change => change,
        },
        Baseline::SavedAt(saved) => {
            let Stat { size, modified, .. } = file.stat()?;
            let is_beyond = usage.write_offset.is_some_and(|offset| size > offset);
            let is_newer = modified > saved || modified == saved && is_beyond;
            let is_at_risk = is_regular && usage.overwrites && (usage.reads || is_beyond);
            (is_at_risk && is_newer).then(|| "it is newer than the snapshot's file".into())
        }
    };
    match change {
        Some(how) if usage.is_exclusive() => {
            refuse(format_args!("the file has changed, and a copy would write over that: {how}"))
        }
        Some(how) => refuse(format_args!("the file has changed or been replaced: {how}")),
        None if is_alone => Ok(file),
        // Where the host cannot tell who writes, a new time keeps further copies away.
        None => Ok(file.set_times(None).map(|()| file)?),
    }
}

/// Opens a file for writing, unless another process has. Also says whether the host could tell.
fn claim(file: &HostFd, usage: Usage) -> Outcome<(HostFd, bool)> {
    /// A lease fails on these whenever the server has not handed the file out.
    const REMOTE: [u64; 3] = [libc::NFS_SUPER_MAGIC as u64, 0xff53_4d42, 0xfe53_4d42];
    const TURNS: usize = 2000;
    let open = || file.reopen_own(if usage.reads { libc::O_RDWR } else { libc::O_WRONLY });
    let Ok(probe) = file.reopen_own(libc::O_RDONLY) else { return Ok((open()?, false)) };
    // Restores take turns. A lock that lasts is a program's, and the lease says if that writes.
    for _ in 0..TURNS {
        match probe.lock_whole((libc::LOCK_EX | libc::LOCK_NB) as u32) {
            Err(error) if error == EAGAIN || error.is_interruption() => freezer::pause(),
            _ => break,
        }
    }
    // The host signals one who holds a lease when it is broken, and a restore forgets this signal.
    probe.control(Control::SetSignal, libc::SIGCHLD as u64)?;
    let leased = probe.control(Control::SetLease, libc::F_RDLCK as u64);
    if leased == Err(EAGAIN) && !REMOTE.contains(&probe.statfs()?.magic) {
        return refuse(
            "the original, another copy or some other process has the file open for writing, and \
             a copy would write over it",
        );
    } else if leased.is_ok() {
        probe.control(Control::SetLease, libc::F_UNLCK as u64)?;
    }
    Ok((open()?, leased.is_ok()))
}
