//! The guest memory of a read or a write: one buffer, or a vector of them.

use alloc::vec;
use alloc::vec::Vec;
use core::fmt::{self, Formatter};

use sedge_pal as pal;
use sedge_pal::errno::EINVAL;
use sedge_pal::guest::Source;
use sedge_pal::{GuestAddr, Result};

use super::{Arg, Call, In, InBytes, show_list};

const MAX_PARTS: usize = libc::UIO_MAXIOV as usize;
/// The most that one call moves.
pub(crate) const MAX_TRANSFER: usize = 0x7fff_f000;

abi_struct! { Iovec { iov_base: GuestAddr, iov_len: usize } }

/// An array of iovecs that the call fills or sends. The next argument says how many there are.
#[derive(Clone, Copy)]
pub(crate) struct Vector<const IS_FILLED: bool>(pub GuestAddr);

impl<const IS_FILLED: bool> Arg for Vector<IS_FILLED> {
    const IS_OUTPUT: bool = IS_FILLED;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let Ok(parts) = Buffers::Many(self.0, call.neighbour(1)).parts() else {
            return write!(f, "{:?}", self.0);
        };
        let mut left = if IS_FILLED { call.success() } else { Some(u64::MAX) };
        let show = |part: Iovec| {
            let used = left.map(|left| left.min(part.iov_len as u64));
            left = left.map(|left| left.saturating_sub(part.iov_len as u64));
            fmt::from_fn(move |f| {
                f.write_str("{iov_base=")?;
                match used {
                    Some(used) => {
                        let call = Call {
                            registers: &[part.iov_base.0, used, 0, 0, 0, 0],
                            index: 0,
                            result: None,
                        };
                        InBytes(part.iov_base).show_in(&call, f)?;
                    }
                    None => write!(f, "{:?}", part.iov_base)?,
                }
                write!(f, ", iov_len={}}}", part.iov_len)
            })
        };
        show_list(f, parts.into_iter().map(show))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Buffers {
    /// An address and a length.
    One(GuestAddr, usize),
    /// The address of some iovecs, and their count.
    Many(GuestAddr, usize),
}

impl Buffers {
    /// Whether a call that has moved `done` bytes could have moved more.
    #[inline]
    pub fn exceeds(self, done: usize) -> bool {
        let len = match self {
            Self::One(_, len) => len,
            Self::Many(vector, count) => (0..count as u32 as usize)
                .map_while(|index| In::<Iovec>::new(vector).at(index).read().ok())
                .fold(0, |len, part| part.iov_len.saturating_add(len)),
        };
        len.min(MAX_TRANSFER) > done
    }

    pub fn parts(self) -> Result<Vec<Iovec>> {
        let parts = match self {
            Self::One(iov_base, iov_len) => vec![Iovec { iov_base, iov_len }],
            Self::Many(_, count) if count as u32 as usize > MAX_PARTS => return Err(EINVAL),
            Self::Many(vector, count) => {
                let mut parts =
                    vec![Iovec { iov_base: GuestAddr::NULL, iov_len: 0 }; count as u32 as usize];
                In::new(vector).read_into(&mut parts)?;
                parts
            }
        };
        if parts.iter().any(|part| part.iov_len > isize::MAX as usize) {
            Err(EINVAL)
        } else {
            Ok(parts)
        }
    }

    /// The parts without their first `skipped` bytes, and within what one call moves.
    pub fn after(self, mut skipped: usize) -> Result<Vec<Iovec>> {
        let mut room = MAX_TRANSFER.saturating_sub(skipped);
        let rest = |part: Iovec| {
            let start = skipped.min(part.iov_len);
            let iov_len = room.min(part.iov_len - start);
            (skipped, room) = (skipped - start, room - iov_len);
            (iov_len > 0).then_some(Iovec { iov_base: part.iov_base + start, iov_len })
        };
        Ok(self.parts()?.into_iter().filter_map(rest).collect())
    }

    /// Fills the buffers with as much of `bytes` as fits, and says how much that was.
    pub fn scatter(self, bytes: &[u8]) -> Result<usize> {
        self.parts()?.iter().try_fold(0, |done, part| {
            let len = part.iov_len.min(bytes.len() - done);
            pal::guest::write(part.iov_base, &bytes[done..][..len]).map(|()| done + len)
        })
    }

    /// A copy of up to `limit` bytes from the start.
    pub fn gather(self, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for part in self.parts()? {
            let start = bytes.len();
            bytes.resize(start + part.iov_len.min(limit - start), 0);
            pal::guest::read(part.iov_base, &mut bytes[start..])?;
        }
        Ok(bytes)
    }
}

impl Iovec {
    pub fn source(&self) -> Source<'static> {
        Source::guest(self.iov_base, self.iov_len)
    }
}

flags! {
    TransferFlags: u32 {
        RWF_HIPRI, RWF_DSYNC, RWF_SYNC, RWF_NOWAIT, RWF_APPEND, RWF_NOAPPEND = 0x20, RWF_ATOMIC = 0x40,
        RWF_DONTCACHE = 0x80, RWF_NOSIGNAL = 0x100,
    }
}

constants! { Whence: u32 { SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA, SEEK_HOLE } }
