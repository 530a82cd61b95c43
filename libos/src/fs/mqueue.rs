//! A container's `/dev/mqueue`. It shows the queues, which only the `mq_*` calls make and change.

use super::kernfs::{Item, Kernfs};
use crate::base::prelude::*;
use crate::objects::ipc::mqueue;
use crate::process::Task;

const MQUEUE_MAGIC: i64 = 0x1980_0202;

pub(crate) static MQUEUEFS: Kernfs = Kernfs::new("mqueue", "mqueue", MQUEUE_MAGIC, 6, Some(find));

fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    match *names {
        [] => Ok(Item::directory(|| mqueue::file::names(task)).with_permissions(0o1777)),
        [name] => {
            let (owners, size, line) = mqueue::file::named(task, name.as_bytes())?;
            let item = Item::text(|| Ok(line)).with_permissions(owners.mode & 0o7777);
            Ok(Item { owner: (owners.uid, owners.gid), size, ..item })
        }
        _ => Err(ENOTDIR),
    }
}
