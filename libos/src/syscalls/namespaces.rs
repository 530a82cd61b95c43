//! `setns`. The instance is the only namespace of each kind, so a thread can only join it again.

use crate::base::credentials::capabilities::{Capability, require};
use crate::base::prelude::*;
use crate::base::registry::Table;
use crate::fs::proc::namespaces::NSFS;
use crate::objects::pidfd::{self, PidFd};
use crate::process::Task;
use crate::process::remote::inspected;
use crate::vfs::Dentry;

syscalls! { Process:
    setns(fd: Fd, kinds: Kinds), partial("there are no namespaces but the instance's own");
}

flags! {
    Kinds: i32 {
        CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWTIME,
        CLONE_NEWUSER, CLONE_NEWUTS,
    }
}

/// The `CLONE_NEW*` flag of the namespace that `fd` stands for, if it stands for one.
pub(super) fn kind_of(task: &Task, fd: Fd) -> Result<Option<i32>> {
    const NS_GET_NSTYPE: u32 = 0xb703;
    let file = super::file::target::opened(task, fd)?;
    let place = Dentry::from(file.clone());
    let is_namespace = place.virtual_path().is_some_and(|path| path.filesystem == NSFS.name);
    let ask = || file.operations().ioctl(task, &file, NS_GET_NSTYPE, 0).map(|kind| kind as i32);
    is_namespace.then(ask).transpose()
}

fn setns(task: &Task, fd: Fd, asked: Kinds) -> Result<()> {
    let kinds = match kind_of(task, fd)? {
        Some(kind) if asked.is_empty() || asked.0 == kind => Kinds(kind),
        Some(_) => return Err(EINVAL),
        None => {
            let file = task.file(fd)?;
            if file.downcast::<PidFd>().is_none() || asked.known()?.is_empty() {
                return Err(EINVAL);
            }
            inspected(task, pidfd::target(task, &file)?.1).map(|_| asked)?
        }
    };
    if kinds.contains(Kinds::CLONE_NEWUSER) {
        return Err(EINVAL.because("the thread is in this user namespace already"));
    }
    if kinds.contains(Kinds::CLONE_NEWTIME) && task.has_other_threads() {
        return Err(EUSERS);
    }
    require(task.credentials().can(Capability::CAP_SYS_ADMIN))?;
    if kinds.contains(Kinds::CLONE_NEWNS) {
        require(task.credentials().can(Capability::CAP_SYS_CHROOT))?;
        if task.fs_context().users() > 1 || task.shares_with_processes(Table::Fs) {
            return Err(EINVAL.because("the thread shares its directories"));
        }
        let root = &task.mounts().root().dentry;
        task.set_root(root.clone());
        task.set_directory(root.clone());
    }
    Ok(())
}
