//! Keys and keyrings, private to the instance. The host's are never asked.
//!
//! All of them are one value in the [`super::store`], and a thread's credentials name its keyrings.
//! Nothing runs when a thread ends: the next call drops what nothing refers to any more.

pub(crate) mod calls;
mod search;
mod transaction;
mod view;

const NOTE: &str = "keys";

pub(crate) fn keeps_note(name: &[u8]) -> bool {
    name == NOTE.as_bytes()
}
