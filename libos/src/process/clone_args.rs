//! The arguments of `clone`.

use crate::base::abi::signal::Signal;
use crate::base::prelude::*;
use crate::base::registry::Table;
use crate::vfs::{Files, Reserved};

flags! {
    CloneFlags: u64 {
        CLONE_NEWTIME = 0x80, CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_PIDFD, CLONE_PTRACE,
        CLONE_VFORK, CLONE_PARENT, CLONE_THREAD, CLONE_NEWNS, CLONE_SYSVSEM, CLONE_SETTLS,
        CLONE_PARENT_SETTID, CLONE_CHILD_CLEARTID, CLONE_DETACHED = 0x40_0000, CLONE_UNTRACED,
        CLONE_CHILD_SETTID, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID,
        CLONE_NEWNET, CLONE_IO = 1 << 31, CLONE_CLEAR_SIGHAND = 1 << 32, CLONE_INTO_CGROUP = 1 << 33,
    }
}

impl CloneFlags {
    /// Those of a thread that shares all that it can.
    pub const THREAD: Self = Self::CLONE_FILES.union(Self::CLONE_FS);

    pub fn shares(self, table: Table) -> bool {
        self.contains([Self::CLONE_FILES, Self::CLONE_FS, Self::CLONE_SIGHAND][table as usize])
    }
}

abi_struct! {
    /// `struct clone_args`.
    CloneArgs {
        flags: CloneFlags, pidfd: GuestAddr, child_tid: GuestAddr, parent_tid: GuestAddr,
        exit_signal: Signal, _exit_signal_high: u32, stack: GuestAddr, stack_size: u64,
        tls: GuestAddr, _set_tid: u64, _set_tid_size: u64, _cgroup: u64,
    }
}

impl CloneArgs {
    pub fn given(&self, flag: CloneFlags, address: GuestAddr) -> Option<GuestAddr> {
        self.flags.contains(flag).then_some(address)
    }

    pub fn clear_on_exit(&self) -> GuestAddr {
        self.given(CloneFlags::CLONE_CHILD_CLEARTID, self.child_tid).unwrap_or_default()
    }

    /// The number for `CLONE_PIDFD`, which the guest is told of at once.
    pub fn reserve_pidfd<'a>(&self, files: Files<'a>) -> Result<Option<Reserved<'a>>> {
        let reserve = |word| {
            let reserved = files.reserve()?;
            Out::new(word).write(&reserved.fd).map(|()| reserved)
        };
        self.given(CloneFlags::CLONE_PIDFD, self.pidfd).map(reserve).transpose()
    }

    pub fn tell_parent(&self, id: Pid) {
        if let Some(word) = self.given(CloneFlags::CLONE_PARENT_SETTID, self.parent_tid) {
            let _ = Out::new(word).write(&id);
        }
    }
}
