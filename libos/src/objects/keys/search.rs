//! Finding a key by its type and description.

use super::view::{Held, Name, SEARCH, View};
use crate::base::prelude::*;

/// Takes the first key that is in order. Failing that, it tells what is wrong with the last of this name.
pub(super) fn search(view: &View<'_>, top: Held, name: Name<'_>) -> Result<Held> {
    if !view.key(top.serial)?.is_keyring() {
        return Err(ENOTDIR);
    }
    view.check(top, SEARCH)?;
    let mut result = Err(ENOKEY);
    for serial in view.reached(top.serial, top.is_possessed) {
        if result.is_err() && view.key(serial).is_ok_and(|key| key.name() == name) {
            let held = Held { serial, ..top };
            result = view.validate(serial).and_then(|()| view.check(held, SEARCH)).map(|()| held);
        }
    }
    result
}

/// Searches the caller's keyrings as `request_key` does, to which an expired key is none.
pub(super) fn search_own(view: &View<'_>, name: Name<'_>) -> Result<Held> {
    let mut error = ENOKEY;
    for serial in view.own_keyrings() {
        match search(view, Held { serial, is_possessed: true }, name) {
            Ok(held) => return Ok(held),
            Err(ENOKEY | EKEYEXPIRED) => {}
            Err(other) => error = other,
        }
    }
    Err(error)
}
