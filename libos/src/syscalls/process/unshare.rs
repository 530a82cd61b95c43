//! `unshare`. Namespaces are refused, as for a user on a host that forbids them.

use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::registry::Table;
use crate::process::Task;

syscalls! { Process:
    unshare(flags: Unshared),
        partial("namespaces get EPERM");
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
    let tables = Unshared::CLONE_FS | Unshared::CLONE_FILES | Unshared::CLONE_SYSVSEM;
    let (flags, is_alone) = (flags.known()?, task.thread_count() == 1);
    if !is_alone && flags.intersects(needs_one_thread | Unshared::CLONE_NEWUSER)
        || (task.borrows_memory() || task.lends_memory()) && flags.contains(Unshared::CLONE_VM)
        || task.shares_with_processes(Table::Actions) && flags.contains(Unshared::CLONE_SIGHAND)
    {
        return Err(EINVAL);
    }
    let refused = flags - needs_one_thread - tables;
    if !refused.is_empty() {
        return Err(unsupported(format_args!("unshare of {refused}"), EPERM));
    }
    if flags.contains(Unshared::CLONE_FS) {
        task.unshare_directory()?;
    }
    if flags.contains(Unshared::CLONE_FILES) {
        task.unshare_files();
    }
    Ok(())
}
