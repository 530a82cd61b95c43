//! Who asks for a file, and Linux's rules on what a file's status allows them.

use libc::{S_IFDIR, S_IFREG, S_ISGID, S_ISUID, S_ISVTX, S_IXGRP};
use sedge_pal::fd::Stat;

use super::caller::Caller;
use super::config::Config;
use super::credentials::Credentials;
use super::credentials::capabilities::{ALL_CAPABILITIES, Capability, SecureBits};
use super::ownership::{Ownership, Uses};

pub(crate) const READ: u32 = libc::R_OK as u32;
pub(crate) const WRITE: u32 = libc::W_OK as u32;
pub(crate) const EXECUTE: u32 = libc::X_OK as u32;
pub(crate) const SET_ID: u32 = S_ISUID | S_ISGID;

/// A thread's ids and capabilities for files. Its groups stay with the thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Accessor {
    pub uid: u32,
    pub gid: u32,
    capabilities: u64,
}

/// To be called before a thread acts with `credentials` that are new to it.
pub(crate) fn note_credentials(ownership: &Ownership, config: &Config, credentials: &Credentials) {
    let capabilities = if config.uid == 0 { ALL_CAPABILITIES } else { 0 };
    let first = Accessor { uid: config.uid, gid: config.gid, capabilities };
    if [Accessor::acting(credentials), Accessor::real(credentials)] != [first; 2] {
        ownership.note(Uses::CREDENTIALS);
    }
}

fn ask<T: Default>(caller: &dyn Caller, question: impl Fn(&Credentials) -> T) -> T {
    let mut answer = T::default();
    caller.credentials(&mut |credentials| answer = question(credentials));
    answer
}

impl Accessor {
    fn acting(Credentials { uid, gid, capabilities, .. }: &Credentials) -> Self {
        Self { uid: uid.filesystem, gid: gid.filesystem, capabilities: capabilities.effective }
    }

    /// Linux's `access_override_creds`.
    fn real(Credentials { uid, gid, capabilities: sets, .. }: &Credentials) -> Self {
        let capabilities = match uid.real {
            _ if sets.secure_bits.contains(SecureBits::SECBIT_NO_SETUID_FIXUP) => sets.effective,
            0 => sets.permitted,
            _ => 0,
        };
        Self { uid: uid.real, gid: gid.real, capabilities }
    }

    pub fn of(caller: &dyn Caller) -> Self {
        ask(caller, Self::acting)
    }

    /// Whom `access` asks for, if that is another than [`Self::of`] gives.
    #[inline]
    pub fn for_access(caller: &dyn Caller) -> Option<Self> {
        let other = |own: &_| Some(Self::real(own)).filter(|&real| real != Self::acting(own));
        caller.ownership().has(Uses::CREDENTIALS).then(|| ask(caller, other))?
    }

    /// `None` if the LibOS would refuse the caller no name and no open that the host allows.
    #[inline(always)]
    pub fn restricted(caller: &dyn Caller) -> Option<Self> {
        let is_root =
            |who: &Self| who.can(Capability::CAP_DAC_OVERRIDE) && who.can(Capability::CAP_FOWNER);
        caller.ownership().has(Uses::OWNERS).then(|| Self::of(caller)).filter(|who| !is_root(who))
    }

    pub fn can(self, capability: Capability) -> bool {
        self.capabilities & capability.bit() != 0
    }

    pub fn is_in_group(self, caller: &dyn Caller, gid: u32) -> bool {
        gid == self.gid || ask(caller, |own| own.groups.contains(&gid))
    }

    /// Linux's `inode_owner_or_capable`.
    pub fn owns(self, stat: &Stat) -> bool {
        self.uid == stat.uid || self.can(Capability::CAP_FOWNER)
    }

    /// Linux's `in_group_or_capable`.
    pub fn may_set_group_id(self, caller: &dyn Caller, gid: u32) -> bool {
        self.can(Capability::CAP_FSETID) || self.is_in_group(caller, gid)
    }

    /// Linux's `generic_permission`.
    pub fn is_allowed(self, caller: &dyn Caller, stat: &Stat, wanted: u32) -> bool {
        let grants = |shift: u32| wanted & !(stat.mode >> shift) == 0;
        let by_mode = match (grants(3), grants(0)) {
            _ if self.uid == stat.uid => grants(6),
            (group, others) if group != others && self.is_in_group(caller, stat.gid) => group,
            (_, others) => others,
        };
        let is_directory = stat.file_type() == S_IFDIR;
        let only_looks = if is_directory { wanted & WRITE == 0 } else { wanted == READ };
        let is_overridable = is_directory || wanted & EXECUTE == 0 || stat.mode & 0o111 != 0;
        by_mode
            || only_looks && self.can(Capability::CAP_DAC_READ_SEARCH)
            || is_overridable && self.can(Capability::CAP_DAC_OVERRIDE)
    }

    /// Linux's `check_sticky`.
    pub fn passes_sticky(self, directory: &Stat, victim: &Stat) -> bool {
        directory.mode & S_ISVTX == 0 || self.uid == directory.uid || self.owns(victim)
    }

    /// The mode that `chown` leaves. A set-group-ID bit that makes no program so may stay.
    pub fn mode_after_chown(self, caller: &dyn Caller, stat: &Stat) -> u32 {
        match stat.mode & (S_ISGID | S_IXGRP) {
            _ if stat.file_type() == S_IFDIR => stat.mode,
            S_ISGID if self.may_set_group_id(caller, stat.gid) => stat.mode & !S_ISUID,
            _ => stat.mode & !SET_ID,
        }
    }

    /// Linux's `setattr_should_drop_suidgid`.
    pub fn mode_after_write(self, caller: &dyn Caller, stat: &Stat) -> u32 {
        let keeps = stat.file_type() != S_IFREG || self.can(Capability::CAP_FSETID);
        if keeps { stat.mode } else { self.mode_after_chown(caller, stat) }
    }
}
