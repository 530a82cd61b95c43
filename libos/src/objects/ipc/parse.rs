//! Reads and uses a shared object outside any instance, for property tests and fuzz targets.

use serde::de::DeserializeOwned;

use super::msg::MessageFlags;
use super::sysv::Object;
use crate::base::prelude::*;
use crate::base::schema::{
    MessageQueue, PosixQueue, QueueNames, QueueRegistration, Segment, SemaphoreSet,
};
use crate::objects::socket::cookies::Cookie;

/// `None` if the bytes are no `T`. Otherwise `change` is applied, and the result must read back.
fn reread<T: Serialize + DeserializeOwned>(
    bytes: &[u8],
    change: impl FnOnce(&mut T),
) -> Option<()> {
    let mut value = postcard::from_bytes(bytes).ok()?;
    change(&mut value);
    let written = postcard::to_allocvec(&value).expect("what was read can be written");
    let again: T = postcard::from_bytes(&written).expect("what was written can be read");
    assert_eq!(postcard::to_allocvec(&again), Ok(written));
    Some(())
}

/// How many kinds of object `kind` chooses from.
pub(crate) const KINDS: u8 = 6;

/// Whether `bytes` are an object of that kind.
pub(crate) fn is_object(kind: u8, bytes: &[u8]) -> bool {
    let read = match kind {
        0 => reread(bytes, |queue: &mut Object<MessageQueue>| {
            queue.body.has_room_for(bytes.len());
            for kind in [i64::MIN, -1, 0, 1, i64::MAX] {
                queue.body.find(kind, MessageFlags::empty());
                queue.body.find(kind, MessageFlags::MSG_COPY);
            }
        }),
        1 => reread(bytes, |set: &mut Object<SemaphoreSet>| {
            set.body.serve_waiters();
            if let Some(last) = set.body.semaphores.len().checked_sub(1) {
                set.body.assign(last, 1, 1);
                set.body.serve_waiters();
                set.body.count_waiters(last, true);
            }
        }),
        2 => reread::<Object<Segment>>(bytes, |_| ()),
        3 => reread(bytes, |queue: &mut PosixQueue| {
            queue.registration.as_ref().map(QueueRegistration::summary);
        }),
        4 => reread::<QueueNames>(bytes, |_| ()),
        _ => reread::<Vec<(u64, Cookie)>>(bytes, |_| ()),
    };
    read.is_some()
}
