//! `/proc/PID/ns`. Each instance is a namespace of every kind.

use sedge_pal::file::path::OpenHow;
use sedge_pal::system::procfs::Names;

use crate::base::prelude::*;
use crate::fs::kernfs::{Item, Kernfs};
use crate::process::Task;
use crate::vfs;
use crate::vfs::{Dentry, Origin, VirtualPath};

pub(super) const LINKS: Names =
    Names("cgroup ipc mnt net pid pid_for_children time time_for_children user uts");

constants! {
    NamespaceRequest: u32 {
        NS_GET_USERNS = 0xb701, NS_GET_PARENT = 0xb702, NS_GET_NSTYPE = 0xb703, NS_GET_OWNER_UID = 0xb704,
    }
}

/// Where the link `name` leads.
pub(crate) fn target(task: &Task, name: &str) -> Dentry {
    let kind = name.trim_end_matches("_for_children");
    let index = LINKS.iter().position(|known| known == kind).unwrap_or(0) as u32;
    // Programs keep these numbers in 32 bits. The host's own begin at 0xefff_0000.
    let instance = u128::from_ne_bytes(task.config().instance_id) % 0xe00_0000 + 1;
    let path = format!("{kind}:[{}]", (instance as u32) << 4 | index).into_bytes();
    let mode = libc::S_IFREG | 0o444;
    VirtualPath { filesystem: NSFS.name.into(), path, origin: Origin::default(), mode }.into()
}

/// What the links lead to. It is mounted nowhere, and its names are `kind:[inode]`.
pub(crate) static NSFS: Kernfs =
    Kernfs { refusal: EROFS, ..Kernfs::new("nsfs", "nsfs", libc::NSFS_MAGIC, 4, Some(find)) };

fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    let (kind, rest) = names.first().and_then(|name| name.split_once(":[")).ok_or(ENOENT)?;
    let inode = rest.trim_end_matches(']').parse().or(Err(ENOENT))?;
    let request = move |code, argument| {
        ioctl(task, kind.as_bytes(), NamespaceRequest(code), Out::new(GuestAddr(argument)))
    };
    Ok(Item {
        fixed_inode: Some(inode),
        ioctl: Some(Box::new(request)),
        ..Item::text(|| Err::<Vec<u8>, _>(EINVAL))
    })
}

/// Answers as Linux does in the first namespace of each kind: nothing lies above, and root owns it.
fn ioctl(task: &Task, kind: &[u8], request: NamespaceRequest, owner: Out<u32>) -> Result<u64> {
    match (request, kind) {
        _ if request.name().is_none() => Err(ENOTTY),
        (NamespaceRequest::NS_GET_USERNS, b"user")
        | (NamespaceRequest::NS_GET_PARENT, b"pid" | b"user") => Err(EPERM),
        (NamespaceRequest::NS_GET_USERNS, _) => {
            let user = vfs::open_dentry(task, &target(task, "user"), OpenHow::new(libc::O_RDONLY))?;
            task.files().install(user, true).map(|fd| fd.0 as u64)
        }
        (NamespaceRequest::NS_GET_OWNER_UID, b"user") => owner.write(&0).map(|()| 0),
        (NamespaceRequest::NS_GET_NSTYPE, kind) => Ok(match kind {
            b"cgroup" => libc::CLONE_NEWCGROUP,
            b"ipc" => libc::CLONE_NEWIPC,
            b"mnt" => libc::CLONE_NEWNS,
            b"net" => libc::CLONE_NEWNET,
            b"pid" => libc::CLONE_NEWPID,
            b"time" => libc::CLONE_NEWTIME,
            b"user" => libc::CLONE_NEWUSER,
            _ => libc::CLONE_NEWUTS,
        } as u64),
        _ => Err(EINVAL),
    }
}
