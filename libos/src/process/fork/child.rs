//! What a new thread or process does before its first instruction.

use sedge_pal::cpu::{self, Registers};

use crate::base::prelude::*;
use crate::process::checkpoint::Start;
use crate::process::clone_args::{CloneArgs, CloneFlags};
use crate::process::task::Task;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Child {
    pub(super) flags: CloneFlags,
    pub(super) registers: Registers,
    pub(super) tls: Option<GuestAddr>,
    /// Where it writes its id.
    tid_word: Option<GuestAddr>,
    /// A new process is in the same signal handler as its parent.
    host_return: u64,
}

impl Child {
    /// `args.stack` is the top of the stack here.
    pub(super) fn of(task: &Task, args: &CloneArgs) -> Self {
        let parent = cpu::registers();
        let rsp = if args.stack.is_null() { parent.rsp } else { args.stack.0 };
        Self {
            flags: args.flags,
            registers: Registers { rax: 0, rsp, ..parent },
            tls: args.given(CloneFlags::CLONE_SETTLS, args.tls),
            tid_word: args.given(CloneFlags::CLONE_CHILD_SETTID, args.child_tid),
            host_return: task.call().host_return.get(),
        }
    }

    /// Linux's `ret_from_fork`.
    pub(super) fn return_from_clone(&self, task: &Task) {
        cpu::set_registers(&self.registers);
        if let Some(tls) = self.tls {
            let _ = cpu::set_fs_base(tls);
        }
        if let Some(word) = self.tid_word {
            let _ = Out::new(word).write(&task.tid());
        }
    }
}

impl Start for Child {
    const NAME: &str = "child";

    fn clone_flags(&self) -> Option<CloneFlags> {
        Some(self.flags)
    }

    fn run(self, task: &Task) {
        task.call().host_return.set(self.host_return);
        task.subsystems().for_each(|subsystem| subsystem.child_started(task, self.flags));
        self.return_from_clone(task);
    }
}
