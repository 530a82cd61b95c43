//! Keys and keyrings. They live in the file `keys` of the instance's shared directory, which a
//! snapshot copies byte for byte, so their module works on these very types.

use alloc::collections::BTreeMap;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::prelude::*;

/// What a thread's credentials hold: the serial numbers of keyrings, or 0.
#[derive(
    Clone, Copy, Default, PartialEq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub(crate) struct Keyrings {
    pub thread: i32,
    pub process: i32,
    pub session: i32,
    /// What `KEYCTL_SET_REQKEY_KEYRING` was given.
    pub for_requests: i32,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeyTable {
    pub by_serial: BTreeMap<i32, Key>,
    /// Each user's keyring and session keyring.
    pub of_users: BTreeMap<u32, [i32; 2]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Key {
    pub description: Vec<u8>,
    pub payload: KeyPayload,
    pub uid: u32,
    pub gid: Option<u32>,
    pub permissions: u32,
    /// When it expires or was revoked, in seconds on the real-time clock.
    pub end: Option<i64>,
    pub is_revoked: bool,
    /// A keyring that takes no more links.
    pub is_restricted: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum KeyPayload {
    Keyring(Vec<i32>),
    User(Vec<u8>),
    Logon(Vec<u8>),
}
