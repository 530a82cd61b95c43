//! The guest's owners, modes and devices on the host's inodes.
//!
//! The host's user owns all that a guest makes, and the host gets no set-ID bit and no device. Where
//! the guest is to see something else, the inode has a record (`base/owners.rs`). In a `tmpfs` or an
//! overlay, the host's mode is also widened where it would keep out a guest who may pass.

use libc::{S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK, S_ISGID};
use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;
use sedge_pal::file::metadata::Statx;
use sedge_pal::file::path::{self, OpenHow};

use super::file::{File, Location};
use super::origin::Origin;
use crate::base::accessor::{Accessor, SET_ID};
use crate::base::caller::Caller;
use crate::base::config::Config;
use crate::base::credentials::capabilities::Capability;
use crate::base::inode_table::InodeTable;
use crate::base::owners::{self, Owners, Place};
use crate::base::ownership::Uses;
use crate::base::path::split_first;
use crate::base::prelude::*;

pub(crate) fn is_device(mode: u32) -> bool {
    matches!(mode & S_IFMT, S_IFCHR | S_IFBLK)
}

pub(crate) fn is_in_overlay(config: &Config, origin: Origin) -> bool {
    origin.spec(config).is_some_and(|mount| mount.lower.is_some())
}

/// Whether only Sedge looks at the host's modes there.
fn is_private(config: &Config, origin: Origin) -> bool {
    origin.spec(config).is_some_and(|mount| mount.is_temporary || mount.lower.is_some())
}

/// Whether the host's user can give a file there to this group, which is not its first.
pub(crate) fn is_host_group(config: &Config, origin: Origin, gid: u32) -> bool {
    config.host_groups.contains(&gid) && !is_private(config, origin)
}

/// Whether the host's modes there are to keep out nobody whom the LibOS has let pass.
pub(crate) fn may_override(caller: &dyn Caller, origin: Origin) -> bool {
    is_private(caller.config(), origin) && judges_host_files(caller, Accessor::of(caller), origin)
}

/// Whether an inode there may have a record, or may need one because of who the caller is.
#[inline(always)]
pub(crate) fn tracks_owners(caller: &dyn Caller, origin: Origin) -> bool {
    let uses = caller.ownership().uses();
    uses.intersects(Uses::CREDENTIALS | Uses::RECORDS)
        || uses.contains(Uses::OVERLAYS) && is_in_overlay(caller.config(), origin)
}

/// `None` while it holds nothing.
pub(crate) fn records(caller: &dyn Caller) -> Option<&'static InodeTable> {
    caller.inode_table().filter(|_| caller.ownership().has(Uses::TABLE))
}

fn map_ids(config: &Config, stat: &mut Stat) {
    (stat.uid, stat.gid) = (config.guest_uid(stat.uid), config.guest_gid(stat.gid));
}

/// Turns the host's status into the guest's.
#[inline(always)]
pub(crate) fn give_guest_owners(caller: &dyn Caller, stat: &mut Stat) {
    map_ids(caller.config(), stat);
    if caller.ownership().has(Uses::TABLE) {
        apply_record(caller, stat);
    }
}

#[inline(always)]
pub(crate) fn give_guest_owners_extended(caller: &dyn Caller, extended: &mut Statx) {
    let join = |[major, minor]: [u32; 2]| libc::makedev(major, minor);
    let &mut Statx { inode, uid, gid, changed, .. } = extended;
    let (device, special_device) = (join(extended.device), join(extended.special_device));
    let (links, mode) = (extended.links.into(), extended.mode.into());
    let mut stat =
        Stat { device, inode, links, mode, uid, gid, special_device, changed, ..Stat::default() };
    give_guest_owners(caller, &mut stat);
    (extended.uid, extended.gid, extended.mode) = (stat.uid, stat.gid, stat.mode as u16);
    extended.special_device = [libc::major(stat.special_device), libc::minor(stat.special_device)];
}

#[inline(never)]
fn apply_record(caller: &dyn Caller, stat: &mut Stat) {
    /// Some file systems round their times this far.
    const COARSEST_SECONDS: i64 = 3;
    let is_new = || {
        pal::time::clock::now(libc::CLOCK_REALTIME_COARSE)
            .is_ok_and(|now| stat.changed.seconds >= now.seconds - COARSEST_SECONDS)
    };
    if caller.ownership().is_creating() && is_new() {
        caller.ownership().wait_for_creations();
    }
    if let Some(owners) = records(caller).and_then(|table| Owners::find(table, stat)) {
        owners.apply(stat);
    }
}

/// Whether the LibOS decides what `who` may do to the host's files there. Otherwise all have their
/// own owners, and `who` is to them what the host's user is.
pub(super) fn judges_host_files(caller: &dyn Caller, who: Accessor, origin: Origin) -> bool {
    who.uid != caller.config().uid
        || caller.config().has_host_capabilities()
        || caller.ownership().has(Uses::RECORDS)
        || who.can(Capability::CAP_DAC_OVERRIDE)
        || who.can(Capability::CAP_DAC_READ_SEARCH)
        || is_in_overlay(caller.config(), origin)
}

/// A host inode, with the host's own status.
pub(crate) struct HostInode<'a> {
    caller: &'a dyn Caller,
    fd: &'a HostFd,
    origin: Origin,
    pub status: Stat,
}

impl<'a> HostInode<'a> {
    pub fn new(caller: &'a dyn Caller, fd: &'a HostFd, origin: Origin) -> Result<Self> {
        Ok(Self { caller, fd, origin, status: fd.stat()? })
    }

    pub fn of(caller: &'a dyn Caller, file: &'a File) -> Result<Self> {
        match file.operations().location() {
            Location::Behind(stored) => Self::new(caller, &stored.host, file.origin),
            _ => Self::new(caller, &file.host, file.origin),
        }
    }

    pub fn guest_status(&self) -> Stat {
        let mut stat = self.status;
        give_guest_owners(self.caller, &mut stat);
        stat
    }

    /// What the guest would see without a record, if the host had these permissions.
    pub fn unrecorded(&self, permissions: u32) -> Owners {
        let mut stat = Stat { mode: self.status.file_type() | permissions & 0o7777, ..self.status };
        map_ids(self.caller.config(), &mut stat);
        Owners::of(&stat)
    }

    /// A directory that the user has made set-group-ID stays so for as long as the guest leaves it so.
    /// A container's becomes so on the host.
    fn host_permissions(&self, wanted: Owners) -> u32 {
        let allowed = if self.caller.config().has_real_owners() { !0 } else { self.status.mode };
        let kept = if self.status.file_type() == S_IFDIR { allowed & S_ISGID } else { 0 };
        let (plain, config) = (wanted.mode & (0o1777 | kept), self.caller.config());
        let is_widened = is_in_overlay(config, self.origin)
            || is_private(config, self.origin) && wanted != self.unrecorded(plain);
        if is_widened { plain | needed_rights(wanted.mode) } else { plain }
    }

    /// `chmod`, which the host may refuse.
    pub fn change_mode(&self, wanted: Owners) -> Result<()> {
        let permissions = self.host_permissions(wanted);
        // It could not give back a set-ID bit that the user has set.
        if wanted.mode & SET_ID != 0
            && wanted.mode == self.status.mode
            && self.status.file_type() != S_IFDIR
        {
            return self.record(wanted, wanted.mode & 0o7777);
        }
        self.fd.set_mode(permissions)?;
        // The host takes the bit away from a user who is not in the directory's group.
        let permissions =
            if permissions & S_ISGID == 0 { permissions } else { self.fd.stat()?.mode };
        self.record(wanted, permissions & 0o7777)
    }

    /// Makes `wanted` what the guest sees.
    pub fn set(&self, wanted: Owners) -> Result<()> {
        let permissions = self.host_permissions(wanted);
        let is_changed = permissions != self.status.mode & 0o7777
            && self.status.file_type() != S_IFLNK
            && is_private(self.caller.config(), self.origin);
        self.record(wanted, if is_changed { permissions } else { self.status.mode & 0o7777 })?;
        if is_changed { self.fd.set_mode(permissions) } else { Ok(()) }
    }

    /// `permissions` are the host's.
    fn record(&self, wanted: Owners, permissions: u32) -> Result<()> {
        let Self { caller, origin, ref status, .. } = *self;
        let (ownership, config) = (caller.ownership(), caller.config());
        // An overlay's stubs stand for lower files, whose owners follow other rules. And a snapshot
        // finds a file's capabilities by this record.
        if wanted == self.unrecorded(permissions)
            && !is_in_overlay(config, origin)
            && self.capabilities()?.is_none()
        {
            return records(caller)
                .map_or(Ok(()), |table| Owners::forget(table, status.identity()));
        }
        ownership.note(self.uses(wanted));
        let is_unnamed = origin.mount.is_none() && matches!(status.file_type(), S_IFIFO | S_IFSOCK);
        let place = match origin.mount {
            _ if status.links == 0 || is_unnamed => Place::Nowhere { links: status.links },
            Some(mount) if !is_private(config, origin) => {
                Place::Host { mount, mode: status.file_type() | permissions }
            }
            _ => Place::Private,
        };
        wanted.record_in(caller.inode_table().ok_or(EIO)?, status.identity(), place)
    }

    fn uses(&self, wanted: Owners) -> Uses {
        let mut uses = Uses::empty();
        uses.set(Uses::RECORDS, !is_in_overlay(self.caller.config(), self.origin));
        uses.set(Uses::DEVICES, wanted.mode & S_IFMT != self.status.file_type());
        uses.set(Uses::SET_ID, wanted.mode & S_IFMT == S_IFREG && wanted.mode & SET_ID != 0);
        uses
    }

    /// Gives the host's user every right that a guest may need. Returns whether one was missing.
    pub fn unlock(&self) -> Result<bool> {
        let permissions = self.status.mode & 0o1777 | needed_rights(self.status.mode);
        let is_locked = permissions != self.status.mode & 0o1777;
        if is_locked {
            self.record(Owners::of(&self.guest_status()), permissions)?;
            self.fd.set_mode(permissions)?;
        }
        Ok(is_locked)
    }

    /// What has been set as its `security.capability`.
    pub fn capabilities(&self) -> Result<Option<Vec<u8>>> {
        records(self.caller)
            .map_or(Ok(None), |table| owners::file_capabilities(table, self.status.identity()))
    }

    pub fn set_capabilities(&self, value: Option<&[u8]>) -> Result<()> {
        if value.is_some() {
            let unrecorded = self.unrecorded(0);
            self.caller.ownership().note(self.uses(unrecorded) | Uses::FILE_CAPABILITIES);
        }
        records(self.caller).map_or(Ok(()), |table| {
            owners::record_file_capabilities(table, self.status.identity(), value)
        })
    }
}

/// Those of its owner.
fn needed_rights(mode: u32) -> u32 {
    if mode & S_IFMT == S_IFDIR || mode & 0o111 != 0 { 0o700 } else { 0o600 }
}

/// Runs `call`, and again if the host has refused only what the LibOS has allowed. `involved` are
/// the files whose modes count, each perhaps with a name in it whose file's does too.
#[inline(always)]
pub(crate) fn overriding<T>(
    caller: &dyn Caller,
    involved: &[(&File, &[u8])],
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut locks = 2 * involved.len();
    loop {
        match call() {
            Err(EACCES) if locks > 0 && unlock_one(caller, involved) => locks -= 1,
            result => return result,
        }
    }
}

#[cold]
fn unlock_one(caller: &dyn Caller, involved: &[(&File, &[u8])]) -> bool {
    involved.iter().any(|&(file, name)| {
        let unlock = |fd: &HostFd| HostInode::new(caller, fd, file.origin)?.unlock();
        let in_it = || unlock(&find(Name { directory: &file.host, name })?);
        may_override(caller, file.origin) && (unlock(&file.host) == Ok(true) || in_it() == Ok(true))
    })
}

/// The inode that has this name.
pub(crate) fn find(Name { directory, name }: Name<'_>) -> Result<HostFd> {
    let how = OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW);
    let how = OpenHow { resolve: libc::RESOLVE_BENEATH, ..how };
    path::open_own_at(directory, split_first(name).0, how)
}

/// An inode that the caller is about to make.
pub(crate) struct NewInode<'a> {
    caller: &'a dyn Caller,
    origin: Origin,
    /// Its permissions are left to the host, which applies the umask.
    owners: Owners,
}

impl<'a> NewInode<'a> {
    /// Whether the host alone could make another inode than Linux would. `mode` has its type.
    #[inline(always)]
    pub fn is_special(caller: &dyn Caller, origin: Origin, mode: u32) -> bool {
        tracks_owners(caller, origin) || mode & SET_ID != 0 || is_device(mode)
    }

    /// Linux's `inode_init_owner` and `mode_strip_sgid`.
    pub fn new(caller: &'a dyn Caller, directory: &File, mode: u32, device: u32) -> Result<Self> {
        let (who, parent) =
            (Accessor::of(caller), HostInode::of(caller, directory)?.guest_status());
        let inherits = parent.mode & S_ISGID != 0;
        let is_foreign = || inherits && !who.may_set_group_id(caller, parent.gid);
        let set_id = match mode & S_IFMT {
            S_IFDIR => parent.mode & S_ISGID,
            _ if mode & libc::S_IXGRP != 0 && is_foreign() => mode & libc::S_ISUID,
            _ => mode & SET_ID,
        };
        let owners = Owners {
            uid: who.uid,
            gid: if inherits { parent.gid } else { who.gid },
            mode: mode & S_IFMT | set_id,
            special_device: if is_device(mode) { device } else { 0 },
        };
        Ok(Self { caller, origin: directory.origin.below(), owners })
    }

    /// `create` makes the inode on the host, and calls [`Self::adopt`].
    fn make<T>(&self, create: impl FnOnce() -> Result<T>) -> Result<T> {
        let (Owners { uid, gid, mode, .. }, config) = (self.owners, self.caller.config());
        if (uid, gid) == (config.uid, config.gid) && mode & SET_ID == 0 && !is_device(mode) {
            return create();
        } else if !is_in_overlay(config, self.origin) {
            self.caller.ownership().note(Uses::RECORDS);
        }
        self.caller.ownership().while_creating(create)
    }

    /// Its number may have been another's, whose records are still there.
    fn adopt(&self, inode: HostInode<'_>) -> Result<()> {
        inode.set_capabilities(None)?;
        inode.set(Owners { mode: self.owners.mode | inode.status.mode & 0o1777, ..self.owners })?;
        let (Owners { uid, gid, .. }, given) = (self.owners, &inode.status);
        if self.caller.config().has_real_owners() && (uid, gid) != (given.uid, given.gid) {
            // The record stands for whoever has seen the inode meanwhile, and if the host refuses.
            let _ = inode.fd.set_owners(uid, gid);
        }
        Ok(())
    }

    /// `create` makes an inode of this name.
    pub fn make_entry(&self, name: Name<'_>, create: impl FnOnce() -> Result<()>) -> Result<()> {
        self.make(|| match create().map(|()| find(name))? {
            Err(ENOENT) => Ok(()),
            found => self.adopt(HostInode::new(self.caller, &found?, self.origin)?),
        })
    }

    /// `create` is told how to open a file that does not exist yet.
    pub fn make_file(
        &self,
        how: OpenHow,
        create: impl FnOnce(OpenHow) -> Result<File>,
    ) -> Result<File> {
        self.make(|| {
            let file = create(OpenHow { mode: how.mode & !u64::from(SET_ID), ..how })?;
            self.adopt(HostInode::of(self.caller, &file)?)?;
            Ok(file)
        })
    }
}

/// Makes the caller the owner of a new pipe, socket or memfd.
#[inline(always)]
pub(crate) fn own_unnamed(caller: &dyn Caller, fd: &HostFd) -> Result<()> {
    #[inline(never)]
    fn record(caller: &dyn Caller, fd: &HostFd) -> Result<()> {
        let (Accessor { uid, gid, .. }, config) = (Accessor::of(caller), caller.config());
        if (uid, gid) == (config.uid, config.gid) {
            return Ok(());
        }
        let inode = HostInode::new(caller, fd, Origin::default())?;
        inode.set(Owners { uid, gid, ..Owners::of(&inode.status) })
    }
    if caller.ownership().has(Uses::CREDENTIALS) { record(caller, fd) } else { Ok(()) }
}

/// Runs `remove`, which takes this name from the inode that has it, if any has.
#[inline]
pub(crate) fn unlinking(
    caller: &dyn Caller,
    directory: &File,
    name: &[u8],
    remove: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let table = tracks_owners(caller, directory.origin).then(|| records(caller)).flatten();
    let has_record = |table: &&InodeTable| {
        let stat = path::stat_entry(&directory.host, split_first(name).0);
        stat.is_ok_and(|stat| owners::has_any(table, stat.identity()))
    };
    let Some(table) = table.filter(has_record) else { return remove() };
    // While it is open, its number cannot go to another inode.
    let victim = find(Name { directory: &directory.host, name });
    remove()?;
    match victim.and_then(|victim| Ok((victim.stat()?, victim))) {
        Ok((stat @ Stat { links: 0, .. }, _victim)) => owners::unlinked(table, &stat),
        _ => Ok(()),
    }
}
