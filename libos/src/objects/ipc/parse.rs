//! Reads and uses a shared object outside any instance, for property tests and fuzz targets.

use super::mqueue;
use super::msg::{MessageFlags, Queue};
use super::semaphore_set::Set;
use super::shm::Segment;
use super::sysv::Object;
use crate::base::prelude::*;
use crate::base::schema::{QueueNames, QueueRegistration};
use crate::objects::socket::cookies::Cookie;
use crate::objects::store::{Value, Words};

/// `None` if the bytes are no `T`. Otherwise `change` is applied, and the result must read back.
/// Each byte after the `T` is one of its words.
fn reread<T: Value>(bytes: &[u8], change: impl FnOnce(&mut T)) -> Option<()> {
    let (mut value, rest) = postcard::take_from_bytes::<T>(bytes).ok()?;
    if let Some(words) = value.words() {
        *words = Words::new(rest.iter().copied().map(u64::from).collect());
    }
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
        0 => reread(bytes, |Object { body: queue, .. }: &mut Object<Queue>| {
            // Its words may be a circle, which is followed for as long as the count says.
            if queue.messages.count() > bytes.len() {
                return;
            }
            queue.has_room_for(bytes.len());
            for kind in [i64::MIN, -1, 0, 1, i64::MAX] {
                let _ = queue.find(kind, MessageFlags::MSG_COPY);
                if let Ok(Some(entry)) = queue.find(kind, MessageFlags::empty()) {
                    let _ = queue.messages.text(&entry).and(queue.messages.remove(&entry));
                }
            }
        }),
        1 => reread(bytes, |Object { body: set, .. }: &mut Object<Set>| {
            let _ = set.serve_waiters();
            if let Some(last) = set.count().checked_sub(1) {
                let _ = set.assign(last, &[1], 1).and_then(|()| set.serve_waiters());
                set.count_waiters(last, true);
            }
        }),
        2 => reread::<Object<Segment>>(bytes, |_| ()),
        3 => reread(bytes, |queue: &mut mqueue::Queue| {
            queue.registration.as_ref().map(QueueRegistration::summary);
        }),
        4 => reread::<QueueNames>(bytes, |_| ()),
        _ => reread::<Vec<(u64, Cookie)>>(bytes, |_| ()),
    };
    read.is_some()
}
