//! Who may change a file's mode, owners, times and extended attributes: Linux's `setattr_prepare`
//! and `xattr_permission`.

use libc::{S_IFDIR, S_IFREG, S_ISGID, UTIME_NOW, UTIME_OMIT};
use sedge_pal::fd::Stat;
use sedge_pal::guest::Sink;
use sedge_pal::time::clock::Timespec;

use super::context::Context;
use super::dentry::Dentry;
use super::filesystem::Change;
use super::inode::read_only;
use super::owners::{is_in_overlay, tracks_owners};
use super::permission::not_the_owner;
use crate::base::accessor::{Accessor, READ, SET_ID, WRITE};
use crate::base::credentials::capabilities::{Capability, require};
use crate::base::owners::{CAPABILITY_XATTR, parse_file_capabilities};
use crate::base::ownership::Uses;
use crate::base::prelude::*;

/// A caller and a file, with its status.
struct Request<'a, C> {
    task: &'a C,
    who: Accessor,
    dentry: &'a Dentry,
    stat: Stat,
}

impl<'a, C: Context> Request<'a, C> {
    /// `None` for what the LibOS makes up, which its file system judges.
    fn new(task: &'a C, dentry: &'a Dentry) -> Result<Option<Self>> {
        if dentry.host_file().is_none() && !is_in_overlay(task.config(), dentry.origin()) {
            return Ok(None);
        }
        Ok(Some(Self { task, who: Accessor::of(task), dentry, stat: dentry.stat(task)? }))
    }

    fn is_left_to_host(&self) -> bool {
        self.who.is_left_to_host(self.task, self.dentry, &self.stat)
    }

    /// The first user is in the groups of the host's user.
    fn is_in_on_host(&self, gid: u32) -> bool {
        let config = self.task.config();
        self.who.uid == config.uid
            && super::owners::is_host_group(config, self.dentry.origin(), gid)
    }

    fn check_owner(&self) -> Result<()> {
        if self.who.owns(&self.stat) || self.is_left_to_host() {
            Ok(())
        } else {
            Err(not_the_owner())
        }
    }

    fn may(&self, wanted: u32) -> Result<()> {
        self.who.may(self.task, (self.dentry, &self.stat), wanted)
    }

    /// Gives the mode that is to be set.
    fn check_chmod(&self, mode: u32) -> Result<u32> {
        let Self { task, who, dentry, ref stat } = *self;
        if stat.file_type() == libc::S_IFLNK {
            return Err(EOPNOTSUPP);
        }
        self.check_owner()?;
        // The host's user may be in a group that the guest is not, and the host then keeps the bit.
        let is_the_hosts = || {
            let on_host = dentry.host_file().and_then(|file| file.host.stat().ok());
            who.uid == task.config().uid
                && !is_in_overlay(task.config(), dentry.origin())
                && on_host.is_some_and(|it| it.file_type() == S_IFDIR && it.mode & S_ISGID != 0)
                && stat.gid != task.config().gid
        };
        let keeps = mode & S_ISGID == 0
            || who.may_set_group_id(task, stat.gid)
            || self.is_in_on_host(stat.gid)
            || is_the_hosts();
        Ok(if keeps { mode } else { mode & !S_ISGID })
    }

    fn check_chown(&self, uid: u32, gid: u32) -> Result<()> {
        let Self { task, who, ref stat, .. } = *self;
        let is_allowed =
            |id, is_open_to_owner: bool| id == u32::MAX || who.uid == stat.uid && is_open_to_owner;
        let is_own_group = gid == stat.gid || who.is_in_group(task, gid) || self.is_in_on_host(gid);
        let by_owner = is_allowed(uid, uid == stat.uid) && is_allowed(gid, is_own_group);
        if !by_owner && !who.can(Capability::CAP_CHOWN) {
            return Err(EPERM.because("it takes CAP_CHOWN, or the owner and a group of theirs"));
        }
        if who.mode_after_chown(task, stat) == stat.mode { Ok(()) } else { self.check_owner() }
    }

    fn check_times(&self, times: Option<&[Timespec; 2]>) -> Result<()> {
        let mut given = times.into_iter().flatten().map(|time| time.nanoseconds);
        if !given.clone().all(|time| matches!(time, 0..1_000_000_000 | UTIME_NOW | UTIME_OMIT)) {
            return Err(EINVAL);
        }
        let only_touches = given.all(|time| time == UTIME_NOW);
        if only_touches && !self.who.owns(&self.stat) {
            self.may(WRITE)
        } else {
            self.check_owner()
        }
    }

    fn check_truncate(&self) -> Result<()> {
        match self.stat.file_type() {
            S_IFREG => self.may(WRITE),
            S_IFDIR => Err(EISDIR),
            _ => Err(EINVAL),
        }
    }

    /// The host refuses the other names of `security.`, and those of `trusted.`, to every guest.
    fn check_xattr(&self, name: &[u8], wanted: u32) -> Result<()> {
        let is_sticky = self.stat.mode & libc::S_ISVTX != 0;
        match (wanted, self.stat.file_type()) {
            (WRITE, _) if name == CAPABILITY_XATTR => {
                require(self.who.can(Capability::CAP_SETFCAP))
            }
            (WRITE, _) if name.starts_with(b"system.") => self.check_owner(),
            _ if !name.starts_with(b"user.") => Ok(()),
            (WRITE, S_IFDIR) if is_sticky => self.check_owner().and_then(|()| self.may(WRITE)),
            (_, S_IFREG | S_IFDIR) => self.may(wanted),
            (WRITE, _) => Err(EPERM),
            _ => Err(ENODATA),
        }
    }

    fn check<'c>(&self, change: Change<'c>) -> Result<Change<'c>> {
        match change {
            Change::Mode(mode) => return self.check_chmod(mode).map(Change::Mode),
            Change::Owners(uid, gid) => self.check_chown(uid, gid),
            Change::Times(times) => self.check_times(times),
            Change::Size(_) => self.check_truncate(),
            Change::SetXattr(name @ CAPABILITY_XATTR, ref value, _) => {
                parse_file_capabilities(value).and_then(|_| self.check_xattr(name, WRITE))
            }
            Change::SetXattr(name, ..) | Change::RemoveXattr(name) => self.check_xattr(name, WRITE),
            Change::Flags => self.check_owner(),
        }
        .map(|()| change)
    }
}

impl Dentry {
    /// May sleep for a change of size.
    pub fn change(&self, task: &impl Context, mut change: Change<'_>) -> Result<()> {
        if self.is_read_only(task) {
            return Err(read_only());
        }
        let is_unknown_to_host = match change {
            Change::Mode(mode) => mode & SET_ID != 0,
            // Root, which it still is unless owners are tracked, may give anything away.
            Change::Owners(..) => task.config().uid != 0,
            Change::SetXattr(name, ..) | Change::RemoveXattr(name) => name == CAPABILITY_XATTR,
            _ => false,
        };
        if (is_unknown_to_host || tracks_owners(task, self.origin()))
            && let Some(request) = Request::new(task, self)?
        {
            change = request.check(change)?;
        }
        let is_write = matches!(change, Change::Size(_));
        self.filesystem(task).change(task, self, change)?;
        if is_write && tracks_owners(task, self.origin()) {
            self.remove_privileges(task, Uses::all());
        }
        Ok(())
    }

    pub fn get_xattr(&self, task: &impl Context, name: &[u8], value: Sink<'_>) -> Result<usize> {
        if name.starts_with(b"user.")
            && tracks_owners(task, self.origin())
            && let Some(request) = Request::new(task, self)?
        {
            request.check_xattr(name, READ)?;
        }
        self.filesystem(task).get_xattr(task, self, name, value)
    }
}
