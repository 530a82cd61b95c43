//! Executing what lies in a `tmpfs` mount, where the host has mounted its directory `noexec`.
//!
//! The host refuses to map such a file for execution. A private mapping then maps a copy in memory,
//! whose name says what it stands for. Nothing here runs until the host has refused.

use core::ops::Range;

use sedge_pal::guest::Source;

use super::copies::{COPY, Original};
use super::flags::Advice;
use super::image::{Mapping, Traits, add_page, backed_part, mappings, own_pages};
use super::{AddressSpace, GuestPages, MapFlags, PAGE, Placement, Protection};
use crate::base::abi::Quoted;
use crate::base::config::MountSpec;
use crate::base::path::strip_directory;
use crate::base::prelude::*;

/// An empty file in memory that is named after the file of `mapping`.
fn make_copy(Mapping { identity, name, .. }: &Mapping) -> Result<HostFd> {
    pal::fd::memfd(&Original::name_copy(COPY, *identity, name), libc::MFD_CLOEXEC)
}

/// Has `copy` go through `range`, and returns the pages that cannot be read. It is given an address
/// and the length that is left, and says how much it has done.
fn copy_pages(
    range: &Range<u64>,
    copy: impl Fn(u64, usize) -> Result<usize>,
) -> Result<Vec<Range<u64>>> {
    let (mut start, mut guards) = (range.start, Vec::new());
    while start < range.end {
        start += match copy(start, (range.end - start) as usize) {
            Ok(0) | Err(EFAULT) => {
                add_page(&mut guards, start);
                PAGE
            }
            len => len? as u64,
        };
    }
    Ok(guards)
}

/// Maps at `start` what the readable `mapping` shows, in a way that the host lets be executed.
fn map_copy(mapping: &Mapping, start: u64) -> Result<()> {
    let (range, backed) = (&mapping.range, backed_part(mapping)?);
    let (moved, in_file) = (|at| at - range.start + start, |at| at - range.start + mapping.offset);
    let pages = GuestPages::new(start..moved(range.end))?;
    let flags = (MapFlags::PRIVATE | MapFlags::MAP_NORESERVE).0;
    let copy_page = |at, _| {
        let mut page = [0; PAGE as usize];
        pal::guest::read(GuestAddr(at), &mut page)?;
        pal::guest::write(GuestAddr(moved(at)), &page).map(|()| page.len())
    };
    // The host's limit on the size of files binds one in memory too.
    let guards = if in_file(backed.end) > pal::process::limit(libc::RLIMIT_FSIZE)?.soft {
        pages.map(Protection::READ_WRITE.0, flags | libc::MAP_ANONYMOUS as u32, None)?;
        copy_pages(&backed, copy_page)?
    } else {
        let copy = make_copy(mapping)?;
        let write = |at, len| copy.write_at(Source::guest(GuestAddr(at), len), in_file(at) as i64);
        let guards = copy_pages(&backed, write)?;
        pages.map(Protection::PROT_READ.0, flags, Some((&copy, mapping.offset)))?;
        // An image names the original, and so must find that these pages differ from it.
        if mapping.has_own_pages {
            pages.protect(Protection::READ_WRITE.0)?;
            own_pages(mapping)?.iter().try_for_each(|own| copy_pages(own, copy_page).map(drop))?;
        }
        guards
    };
    guards.into_iter().try_for_each(|guard| {
        GuestPages::new(moved(guard.start)..moved(guard.end))?.advise(Advice::MADV_GUARD_INSTALL.0)
    })
}

/// Gives `pages` the protection and the key of `mapping`.
fn protect_like(pages: &GuestPages, mapping: &Mapping) -> Result<()> {
    match mapping.key {
        0 => pages.protect(mapping.protection.0),
        key => pages.protect_with_key(mapping.protection.0, key.into()),
    }
}

fn report_shared(name: &[u8]) {
    tracing::warn!(
        "cannot map {} shared and executable, since the host has mounted it noexec; \
         set SEDGE_RUNTIME_DIR to a tmpfs that allows execution",
        Quoted(name)
    );
}

impl AddressSpace {
    /// Whether the host's `name` lies in a `tmpfs` mount, an overlay's own files or the shared directory.
    fn is_of_instance(&self, name: &[u8]) -> bool {
        let holds = |directory: &[u8]| strip_directory(name, directory).is_some();
        self.instance.is_some_and(|instance| {
            let mut temporary = instance.config.mounts.iter().filter(|mount| mount.is_temporary);
            let image =
                |mount: &'static MountSpec| mount.lower.as_ref().filter(|it| it.index.is_some());
            temporary.any(|mount| {
                mount.host_path().is_some_and(holds)
                    || image(mount).is_some_and(|it| holds(&it.directory))
            }) || instance.rundir.0.host_name().is_ok_and(|path| holds(&path))
        })
    }

    /// Puts a copy in the place of a private mapping, in one step.
    fn swap_for_copy(&mut self, mapping: &Mapping) -> Result<()> {
        let len = mapping.range.end - mapping.range.start;
        let start = self.place(Placement::ANYWHERE, len)?;
        let old = GuestPages::new(mapping.range.clone())?;
        let new = GuestPages::new(start..start + len)?;
        let swap = || {
            let protection = mapping.protection | Protection::PROT_READ;
            match mapping.key {
                0 => old.protect(protection.0)?,
                _ => old.protect_with_key(protection.0, 0)?,
            }
            map_copy(&Mapping { protection, ..mapping.clone() }, start)?;
            protect_like(&new, mapping)?;
            mapping.traits.advise(&new)?;
            new.remap(&old, false)
        };
        if let Err(error) = swap() {
            tracing::warn!("cannot copy {} to execute it: {error}", Quoted(&mapping.name));
            return new.unmap().and(protect_like(&old, mapping)).and(Err(ENOMEM));
        }
        if mapping.traits.contains(Traits::LOCKED) {
            // Pages that cannot be read are locked all the same.
            let _ = old.lock(mapping.traits.contains(Traits::LOCKED_ON_FAULT));
        }
        Ok(())
    }

    /// Follows an `mmap` that the host has refused with `EPERM`. Returns the protection that the
    /// pages got: `asked` if execution was only implied by the personality, and cannot be had.
    #[cold]
    pub(crate) fn map_refused(
        &mut self,
        range: &Range<u64>,
        asked: Protection,
        flags: MapFlags,
        (file, offset): (&HostFd, u64),
    ) -> Result<Protection> {
        let (pages, granted) = (GuestPages::new(range.clone())?, self.granted(asked));
        let is_noexec = file.statfs()?.flags & libc::ST_NOEXEC != 0;
        if !is_noexec || !granted.contains(Protection::PROT_EXEC) {
            return Err(EPERM);
        }
        let name = file.host_name()?;
        let (is_of_instance, plain) = (self.is_of_instance(&name), asked - Protection::PROT_EXEC);
        let can_copy = is_of_instance && !flags.is_shared();
        if !can_copy && plain != asked {
            if is_of_instance {
                report_shared(&name);
            }
            return Err(EPERM);
        }
        let identity = file.stat()?.identity();
        pages.map(plain.0, flags.0, Some((file, offset)))?;
        if !can_copy {
            return Ok(plain);
        }
        let is_locked = flags.contains(MapFlags::MAP_LOCKED);
        let mapping = Mapping {
            range: range.clone(),
            protection: plain.access(),
            traits: if is_locked { Traits::LOCKED } else { Traits::empty() },
            offset,
            identity,
            name,
            key: 0,
            has_own_pages: false,
        };
        // Until it is recorded, the copy could be placed on it.
        self.free.remove(range.clone());
        let copied = self.swap_for_copy(&mapping).and_then(|()| pages.protect(granted.access().0));
        copied.map(|()| granted).inspect_err(|_| {
            let _ = pages.unmap();
            self.forget(range.clone());
        })
    }

    /// Follows an `mprotect` that the host has refused with `EACCES`.
    #[cold]
    pub(crate) fn protect_refused(
        &mut self,
        range: &Range<u64>,
        protection: Protection,
    ) -> Result<()> {
        if !protection.contains(Protection::PROT_EXEC) {
            return Err(EACCES);
        }
        for whole in mappings(true)? {
            let part = whole.range.start.max(range.start)..whole.range.end.min(range.end);
            if part.is_empty() {
                continue;
            }
            let (pages, offset) =
                (GuestPages::new(part.clone())?, whole.offset + (part.start - whole.range.start));
            let may_write = whole.traits.contains(Traits::MAY_WRITE);
            match pages.protect(protection.0) {
                Err(EACCES) if protection.contains(Protection::PROT_WRITE) && !may_write => {
                    return Err(EACCES);
                }
                Err(EACCES) if self.is_of_instance(&whole.name) => {
                    if whole.traits.contains(Traits::SHARED) {
                        report_shared(&whole.name);
                        return Err(EACCES);
                    }
                    self.swap_for_copy(&Mapping { range: part, offset, ..whole })?;
                    pages.protect(protection.0)?;
                }
                result => result?,
            }
        }
        Ok(())
    }
}
