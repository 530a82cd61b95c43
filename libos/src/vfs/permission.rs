//! Linux's checks of what a thread may do to a file, by the status that its file system gives.
//!
//! They keep a guest from its own mistakes, and are no part of the wall. The host's checks follow.

use libc::{O_NOATIME, O_TRUNC, S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_ISGID, S_ISVTX, S_IXGRP};
use sedge_pal::fd::Stat;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::system::procfs::Source;

use super::context::Context;
use super::dentry::Dentry;
use super::file::File;
use super::filesystem::{Change, has};
use super::owners::{HostInode, is_in_overlay, judges_host_files, records};
use crate::base::accessor::{Accessor, EXECUTE, READ, SET_ID, WRITE};
use crate::base::credentials::capabilities::Capability;
use crate::base::owners::{Owners, has_any};
use crate::base::ownership::Uses;
use crate::base::prelude::*;
use crate::base::text;

/// The level of one of the host's `fs.protected_*` settings, which the guest sees as its own.
#[cold]
fn protection(name: &str) -> u32 {
    let text = Source::Setting(&format!("fs/protected_{name}")).read().unwrap_or_default();
    text::decimal(text.trim_ascii()).unwrap_or(0)
}

pub(super) fn not_the_owner() -> Errno {
    EPERM.because("only its owner may")
}

impl Accessor {
    /// What the LibOS makes up is judged by its own file system.
    pub(super) fn is_judged(self, task: &impl Context, dentry: &Dentry) -> bool {
        match dentry.host_file() {
            Some(file) => judges_host_files(task, self, file.origin),
            None => is_in_overlay(task.config(), dentry.origin()),
        }
    }

    /// Whether the host alone is to say. The first user has the rights of the host's user to other
    /// people's files, by groups and access control lists that the guest cannot see. And all have
    /// them to what the instance was given, such as its stdout.
    pub(super) fn is_left_to_host(self, task: &impl Context, dentry: &Dentry, stat: &Stat) -> bool {
        let (config, origin) = (task.config(), dentry.origin());
        let is_first_user = self.uid == config.uid && !config.has_host_capabilities();
        (origin.mount.is_none() || is_first_user && self.uid != stat.uid)
            && !is_in_overlay(config, origin)
            && records(task).is_none_or(|table| {
                !has_any(table, stat.identity()) && Owners::find(table, stat).is_none()
            })
    }

    /// `stat` is that of `dentry`, or of something else in its mount.
    pub(super) fn may(
        self,
        task: &impl Context,
        (dentry, stat): (&Dentry, &Stat),
        wanted: u32,
    ) -> Result<()> {
        if self.is_allowed(task, stat, wanted) || self.is_left_to_host(task, dentry, stat) {
            return Ok(());
        }
        let Stat { mode, uid, gid, .. } = *stat;
        Err(EACCES.because(format_args!(
            "user {} may not: the mode is {:o}, and the owner {uid}:{gid}",
            self.uid,
            mode & 0o7777
        )))
    }

    /// Whether it has the `R_OK`, `W_OK` and `X_OK` rights in `wanted`, as far as the LibOS can say.
    pub fn check(self, task: &impl Context, dentry: &Dentry, wanted: u32) -> Result<()> {
        match self.is_judged(task, dentry) {
            true => self.may(task, (dentry, &dentry.stat(task)?), wanted),
            false => Ok(()),
        }
    }

    /// Linux's `may_create`, for a directory in a writable mount.
    pub(super) fn check_create(self, task: &impl Context, directory: &Dentry) -> Result<()> {
        let stat = directory.stat(task)?;
        let refusal = |why| if stat.links == 0 { ENOENT } else { why };
        self.may(task, (directory, &stat), WRITE | EXECUTE).map_err(refusal)
    }

    /// What is no directory is left for its file system to refuse.
    pub fn check_search(self, task: &impl Context, directory: &Dentry) -> Result<()> {
        match self.is_judged(task, directory).then(|| directory.stat(task)).transpose()? {
            Some(stat) if stat.file_type() == S_IFDIR => {
                self.may(task, (directory, &stat), EXECUTE)
            }
            _ => Ok(()),
        }
    }

    /// Whether each name of `path` that a slash follows is a directory that may be searched. It
    /// takes one host call for each, from a directory whose file system is transparent.
    pub(super) fn may_search_below(self, task: &impl Context, top: &Dentry, path: &[u8]) -> bool {
        let is_searchable = |file: &File, end| {
            let mut stat = path::stat_entry(&file.host, &path[..end]).unwrap_or_default();
            super::owners::give_guest_owners(task, &mut stat);
            stat.file_type() == S_IFDIR && self.may(task, (top, &stat), EXECUTE).is_ok()
        };
        let mut ends = (1..path.len()).filter(|&at| path[at] == b'/' && path[at - 1] != b'/');
        top.host_file().is_some_and(|file| ends.all(|end| is_searchable(file, end)))
    }

    /// Linux's `may_open`, for a file that exists. A truncation is as good as done afterwards.
    pub(super) fn check_open(
        self,
        task: &impl Context,
        dentry: &Dentry,
        how: OpenHow,
        is_program: bool,
    ) -> Result<()> {
        if has(how, libc::O_PATH) || !self.is_judged(task, dentry) {
            return Ok(());
        }
        let stat = dentry.stat(task)?;
        let is_read_only = stat.file_type() == S_IFREG && dentry.is_read_only(task);
        let wanted = match how.flags as i32 & libc::O_ACCMODE {
            _ if is_program => EXECUTE,
            libc::O_RDONLY if !has(how, O_TRUNC) => READ,
            libc::O_WRONLY => WRITE,
            _ => READ | WRITE,
        };
        // Each of the other errors comes first, and the file system gives it.
        match stat.file_type() {
            S_IFDIR if has(how, libc::O_TMPFILE) && !dentry.is_read_only(task) => {
                return self.may(task, (dentry, &stat), WRITE | EXECUTE);
            }
            S_IFDIR if wanted & WRITE != 0 || has(how, libc::O_CREAT) => return Ok(()),
            S_IFDIR => {}
            S_IFLNK => return Ok(()),
            _ if has(how, libc::O_DIRECTORY) || is_read_only && has(how, O_TRUNC) => return Ok(()),
            _ => {}
        }
        self.may(task, (dentry, &stat), wanted)?;
        if has(how, O_NOATIME) && !self.owns(&stat) {
            return Err(not_the_owner());
        } else if wanted & WRITE == 0 || is_read_only || stat.mode & SET_ID == 0 {
            return Ok(());
        }
        task.ownership().note(Uses::SET_ID);
        if has(how, O_TRUNC) { self.drop_set_id(task, dentry, &stat) } else { Ok(()) }
    }

    /// Linux's `may_create_in_sticky`, for `O_CREAT` on a file that exists.
    pub(super) fn check_squatter(self, directory: &Stat, file: &Stat) -> Result<()> {
        if directory.mode & S_ISVTX == 0 || [self.uid, directory.uid].contains(&file.uid) {
            return Ok(());
        }
        let level = match file.file_type() {
            S_IFREG => protection("regular"),
            S_IFIFO => protection("fifos"),
            S_IFDIR => 0,
            _ => 1,
        };
        match directory.mode & [0, 0o002, 0o022][level.min(2) as usize] {
            0 => Ok(()),
            _ => Err(EACCES.because("it is another user's, in a sticky directory")),
        }
    }

    /// Linux's `may_follow_link`.
    pub(super) fn check_follow(
        self,
        directory: &Stat,
        link: impl FnOnce() -> Option<Stat>,
    ) -> Result<()> {
        const SHARED: u32 = S_ISVTX | libc::S_IWOTH;
        let is_foreign = |link: Stat| ![self.uid, directory.uid].contains(&link.uid);
        if directory.mode & SHARED == SHARED
            && link().is_some_and(is_foreign)
            && protection("symlinks") != 0
        {
            return Err(EACCES.because("the link is another user's, in a sticky directory"));
        }
        Ok(())
    }

    /// Linux's `may_linkat`.
    pub(super) fn check_link(self, task: &impl Context, old: &Dentry) -> Result<()> {
        let stat = old.stat(task)?;
        let is_harmless = stat.file_type() == S_IFREG
            && stat.mode & libc::S_ISUID == 0
            && stat.mode & (S_ISGID | S_IXGRP) != S_ISGID | S_IXGRP
            && self.may(task, (old, &stat), READ | WRITE).is_ok();
        if self.owns(&stat) || is_harmless || protection("hardlinks") == 0 {
            return Ok(());
        }
        Err(not_the_owner())
    }

    fn drop_set_id(self, task: &impl Context, dentry: &Dentry, stat: &Stat) -> Result<()> {
        match self.mode_after_write(task, stat) {
            mode if mode == stat.mode => Ok(()),
            mode => dentry.filesystem(task).change(task, dentry, Change::Mode(mode)),
        }
    }
}

impl Dentry {
    /// Whether the caller has the `R_OK`, `W_OK` and `X_OK` rights in `wanted`.
    pub fn permission(&self, task: &impl Context, wanted: u32) -> Result<()> {
        if let Some(who) = Accessor::restricted(task) {
            who.check(task, self, wanted)?;
        }
        self.filesystem(task).permission(task, self, wanted)
    }

    /// [`Self::permission`] for the caller's real ids. The file system knows only those that act.
    pub fn permission_of(&self, task: &impl Context, real: Accessor, wanted: u32) -> Result<()> {
        real.may(task, (self, &self.stat(task)?), wanted)?;
        match self.host_file() {
            Some(_) => self.filesystem(task).permission(task, self, wanted),
            None => Ok(()),
        }
    }

    /// The directory as a working directory or a root, if it may be searched.
    pub fn enter(&self, task: &impl Context) -> Result<Self> {
        Accessor::restricted(task).map_or(Ok(()), |who| who.check_search(task, self))?;
        self.filesystem(task).enter(task, self)
    }

    /// Whether the caller is its owner, or has `capability`.
    pub fn is_callers(&self, task: &impl Context, capability: Capability) -> Result<bool> {
        let who = task.ownership().has(Uses::OWNERS).then(|| Accessor::of(task));
        let Some(who) = who.filter(|who| !who.can(capability) && who.is_judged(task, self)) else {
            return Ok(true);
        };
        let stat = self.stat(task)?;
        Ok(stat.uid == who.uid || who.is_left_to_host(task, self, &stat))
    }

    /// Linux's `file_remove_privs`, for the kinds in `uses`. The write has happened, so it reports
    /// no failure.
    #[inline(never)]
    pub(super) fn remove_privileges(&self, task: &impl Context, uses: Uses) {
        let who = Accessor::of(task);
        if uses.contains(Uses::FILE_CAPABILITIES)
            && let Some(file) = self.host_file()
        {
            let _ = HostInode::of(task, file).and_then(|inode| inode.set_capabilities(None));
        }
        if uses.contains(Uses::SET_ID) && !who.can(Capability::CAP_FSETID) {
            let _ = self.stat(task).and_then(|stat| who.drop_set_id(task, self, &stat));
        }
    }
}

/// To be called when the content of `file` has changed.
#[inline(always)]
pub(crate) fn written(task: &impl Context, file: &Arc<File>) {
    if task.ownership().has(Uses::SET_ID | Uses::FILE_CAPABILITIES) && file.origin.mount.is_some() {
        Dentry::from(file.clone()).remove_privileges(task, task.ownership().uses());
    }
}
