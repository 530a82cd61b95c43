//! `unshare`. Namespaces are refused, as for a user on a host that forbids them.

use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;

syscalls! { Process:
    unshare(flags: Unshared),
        partial("namespaces get EPERM, and the threads of a process cannot part their fds or directory");
}

flags! {
    Unshared: u64 {
        CLONE_THREAD, CLONE_SIGHAND, CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SYSVSEM, CLONE_NEWNS,
        CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWCGROUP,
        CLONE_NEWTIME = 0x80,
    }
}

fn unshare(task: &Task, flags: Unshared) -> Result<()> {
    let needs_one_thread = Unshared::CLONE_THREAD | Unshared::CLONE_SIGHAND | Unshared::CLONE_VM;
    let per_process = Unshared::CLONE_FS | Unshared::CLONE_FILES | Unshared::CLONE_SYSVSEM;
    let (flags, is_alone) = (flags.known()?, task.thread_count() == 1);
    if !is_alone && flags.intersects(needs_one_thread | Unshared::CLONE_NEWUSER)
        || task.borrows_memory() && flags.contains(Unshared::CLONE_VM)
    {
        return Err(EINVAL);
    }
    // A lone thread shares none of these, so it has what it asks for already.
    let refused = flags - needs_one_thread - if is_alone { per_process } else { Unshared::empty() };
    if refused.is_empty() {
        Ok(())
    } else {
        Err(unsupported(format_args!("unshare of {refused}"), EPERM))
    }
}
