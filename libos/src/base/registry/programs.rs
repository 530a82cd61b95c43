//! Which files the instance's processes are running, so that nobody writes to them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Member, Record, Registry};
use crate::base::prelude::*;

impl Record {
    /// The device and inode of its program, if that lies in a writable mount.
    #[inline]
    pub fn program(&self) -> Option<(u64, u64)> {
        let [device, inode] = self.program.each_ref().map(|word| word.load(Relaxed));
        (device != 0).then_some((device, inode))
    }

    #[inline]
    pub fn set_program(&self, identity: Option<(u64, u64)>) {
        let (device, inode) = identity.unwrap_or_default();
        self.program[1].store(inode, Relaxed);
        self.program[0].store(device, Relaxed);
    }
}

impl Registry {
    pub(crate) fn note_program_in(&self, mount: u32) {
        if !self.may_have_programs_in(mount) {
            self.mounts_with_programs.fetch_or(1 << (mount % 64), SeqCst);
        }
    }

    #[inline]
    pub(crate) fn may_have_programs_in(&self, mount: u32) -> bool {
        self.mounts_with_programs.load(SeqCst) >> (mount % 64) & 1 != 0
    }

    /// Whether a process that has not ended runs the file with this device and inode.
    pub(crate) fn is_running(&'static self, identity: (u64, u64)) -> bool {
        let runs = |process: Member| {
            process.record.program() == Some(identity)
                && !pal::process::remote::has_ended(process.host)
        };
        self.members().any(runs)
    }
}
