//! Netlink's messages and their attributes.

use zerocopy::{FromBytes, IntoBytes};

use crate::base::prelude::*;

abi_struct! { Header { len: u32, kind: u16, flags: u16, sequence: u32, port: u32 } }

pub(super) const HEADER_LEN: usize = size_of::<Header>();

impl Header {
    pub(super) fn request(kind: u16, flags: i32) -> Self {
        Self { len: 0, kind, flags: (libc::NLM_F_REQUEST | flags) as u16, sequence: 0, port: 0 }
    }

    pub(super) fn has(self, flags: i32) -> bool {
        self.flags & flags as u16 != 0
    }

    /// The whole message, padded.
    pub(super) fn with(self, body: &[u8]) -> Vec<u8> {
        let len = HEADER_LEN + body.len();
        let mut message = [Self { len: len as u32, ..self }.as_bytes(), body].concat();
        message.resize(len.next_multiple_of(4), 0);
        message
    }
}

/// Each message with its body, up to the first malformed one.
pub(super) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    core::iter::from_fn(move || {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let body = bytes.get(HEADER_LEN..header.len as usize)?;
        bytes = bytes.get((header.len as usize).next_multiple_of(4)..).unwrap_or_default();
        Some((header, body))
    })
}

/// The value of the attribute of this kind.
pub(super) fn attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let ([len, kind], _) = <[u16; 2]>::read_from_prefix(bytes).ok()?;
        let value = bytes.get(4..len.into())?;
        if kind & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        bytes = bytes.get(usize::from(len).next_multiple_of(4)..)?;
    }
}

pub(super) fn push_attribute(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend_from_slice([4 + value.len() as u16, kind].as_bytes());
    body.extend_from_slice(value);
    body.resize(body.len().next_multiple_of(4), 0);
}

/// The value at the start of `bytes`.
pub(super) fn first<T: FromBytes>(bytes: &[u8]) -> Option<T> {
    T::read_from_prefix(bytes).ok().map(|(value, _)| value)
}
