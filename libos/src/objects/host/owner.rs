//! Who is signalled when a file is ready.

use core::fmt::{self, Formatter};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::base::abi::Show;
use crate::base::prelude::*;
use crate::base::registry::PID_MAX;
use crate::process::{Task, groups};
use crate::vfs::File;

constants! { OwnerType: i32 { F_OWNER_TID = 0, F_OWNER_PID = 1, F_OWNER_PGRP = 2 } }

/// Linux's `struct f_owner_ex`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Owner {
    pub kind: i32,
    pub pid: Pid,
}

impl Show for Owner {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let fields: &[(&str, &dyn Show)] = &[("type", &OwnerType(self.kind)), ("pid", &self.pid)];
        fields.show(f)
    }
}

pub(crate) fn get(task: &Task, file: &File) -> Result<Owner> {
    let (owner, registry) = (file.host.signal_owner()?, task.registry());
    let is_it = |&tid: &Pid| registry.thread(tid).is_ok_and(|(_, host)| host == owner.pid);
    let pid = match OwnerType(owner.kind) {
        _ if owner.pid == HostPid::NONE => 0,
        OwnerType::F_OWNER_PGRP => groups::guest_group(task, owner.pid),
        OwnerType::F_OWNER_PID => registry.guest_pid(owner.pid),
        _ => (1..PID_MAX).find(is_it).unwrap_or(0),
    };
    Ok(Owner { kind: owner.kind, pid })
}

pub(crate) fn set(task: &Task, file: &File, owner: Owner) -> Result<()> {
    let by_thread = || task.registry().thread(owner.pid).map(|(_, host)| host);
    let pid = match OwnerType(owner.kind) {
        kind if kind.name().is_none() => return Err(EINVAL),
        _ if owner.pid == 0 => HostPid::NONE,
        OwnerType::F_OWNER_PGRP => {
            groups::private_host_group(task, owner.pid).or_else(|_| by_thread())?
        }
        _ => by_thread()?,
    };
    file.host.set_signal_owner(pal::file::fcntl::Owner { kind: owner.kind, pid })
}

/// A process, or a group as its negated id.
pub(crate) fn get_signed(task: &Task, file: &File) -> Result<Pid> {
    get(task, file).map(|owner| {
        if OwnerType(owner.kind) == OwnerType::F_OWNER_PGRP { -owner.pid } else { owner.pid }
    })
}

pub(crate) fn set_signed(task: &Task, file: &File, id: Pid) -> Result<()> {
    let kind = if id < 0 { OwnerType::F_OWNER_PGRP } else { OwnerType::F_OWNER_PID };
    set(task, file, Owner { kind: kind.0, pid: id.checked_abs().ok_or(EINVAL)? })
}
