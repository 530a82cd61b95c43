//! `/proc/PID/ns`. Each instance is a namespace of every kind.

use sedge_pal::kernel::Names;

use crate::prelude::*;
use crate::pseudo::item::Item;
use crate::pseudo::{Link, PseudoNode, Tree};
use crate::vfs::{Node, Origin};

pub(super) const LINKS: Names =
    Names("cgroup ipc mnt net pid pid_for_children time time_for_children user uts");

/// Where the link `name` leads.
pub(super) fn target(task: &Task, name: &str) -> Link {
    let kind = name.trim_end_matches("_for_children");
    let index = LINKS.iter().position(|known| known == kind).unwrap_or(0) as u32;
    // Programs keep these numbers in 32 bits. The host's own begin at 0xefff_0000.
    let instance = u128::from_ne_bytes(task.config().instance_id) % 0xe00_0000 + 1;
    let path = format!("{kind}:[{}]", (instance as u32) << 4 | index).into_bytes();
    let mode = libc::S_IFREG | 0o444;
    Link::Jump(Node::Pseudo(PseudoNode {
        tree: Tree::Namespaces,
        path,
        origin: Origin::default(),
        mode,
    }))
}

/// The namespace that is called `kind:[inode]`.
pub(in crate::pseudo) fn find<'a>(name: &str) -> Result<Item<'a>> {
    let inode = name.split(['[', ']']).nth(1).and_then(|number| number.parse().ok());
    Ok(Item { fixed_inode: Some(inode.ok_or(ENOENT)?), ..Item::text(|| Err::<Vec<u8>, _>(EINVAL)) })
}
