//! The files behind a process's mappings, for an instance whose forks copy memory, or whose supervisor
//! counts it. That finds shared memory which no process has touched itself by these fds.
//!
//! A fresh process can map only what it can open, and a mapped file may have lost its fd and its
//! name. So each is held by an `O_PATH` fd, which unlike others can be closed without dropping locks.

use alloc::collections::BTreeMap;

use super::flags::MapType;
use super::image::{Mapping, mappings};
use super::{AddressSpace, MapFlags};
use crate::base::prelude::*;

/// How many files may be added before those that are no longer mapped are let go.
const SLACK: usize = 64;

#[derive(Default)]
pub(crate) struct Sources {
    /// By inode and device.
    files: BTreeMap<(u64, u64), Arc<HostFd>>,
    in_use: usize,
}

impl Sources {
    /// On some file systems the host's list has another device than `stat`, so a name will do too.
    fn entry(&self, mapping: &Mapping) -> Option<(&(u64, u64), &Arc<HostFd>)> {
        let (device, inode) = mapping.identity;
        self.files.range((inode, 0)..=(inode, u64::MAX)).find(|(identity, file)| {
            identity.1 == device || file.host_name().is_ok_and(|name| name == mapping.name)
        })
    }

    pub fn find(&self, mapping: &Mapping) -> Option<&Arc<HostFd>> {
        self.entry(mapping).map(|(_, file)| file)
    }

    /// Lets go of the files that are no longer mapped.
    pub fn prune(&mut self) {
        if let Ok(mappings) = mappings(false) {
            let used = mappings.iter().filter_map(|mapping| self.entry(mapping));
            self.files = used.map(|(&identity, file)| (identity, file.clone())).collect();
            self.in_use = self.files.len();
        }
    }
}

impl AddressSpace {
    /// Holds a file that is about to be mapped, if forks copy memory.
    #[inline]
    pub(crate) fn hold_source(&mut self, file: &HostFd) -> Result<()> {
        let Some(sources) = &mut self.sources else { return Ok(()) };
        if sources.files.len() >= 2 * sources.in_use + SLACK {
            sources.prune();
        }
        let (device, inode) = file.stat()?.identity();
        sources.files.insert((inode, device), Arc::new(file.reopen_own(libc::O_PATH)?));
        Ok(())
    }

    /// Like [`Self::hold_source`] for the arguments of `mmap`. Shared zeros have no file that could
    /// be held, so this makes one to be mapped in their place.
    #[cold]
    pub(crate) fn prepare_source(
        &mut self,
        flags: MapFlags,
        len: u64,
        file: Option<&HostFd>,
    ) -> Result<Option<HostFd>> {
        const ZERO: u64 = libc::makedev(1, 5);
        let is_zero = |file: &HostFd| {
            file.stat().is_ok_and(|stat| stat.special_device == ZERO)
                && file
                    .status_flags()
                    .is_ok_and(|flags| flags as i32 & libc::O_ACCMODE == libc::O_RDWR)
        };
        // The host refuses `MAP_SHARED_VALIDATE` without a file.
        if !file
            .map_or(flags.map_type() == MapType::MAP_SHARED, |it| flags.is_shared() && is_zero(it))
        {
            return file.map_or(Ok(()), |file| self.hold_source(file)).map(|()| None);
        }
        let zeros = pal::fd::memfd(b"zero", libc::MFD_CLOEXEC)?;
        zeros.set_len(len as i64)?;
        self.hold_source(&zeros).map(|()| Some(zeros))
    }
}
