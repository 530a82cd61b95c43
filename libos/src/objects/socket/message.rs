//! What sending and receiving have in common: flags, message headers and lists of buffers.

use core::fmt::{self, Formatter};

use sedge_pal::socket::{Span, Spans};

use super::{address, control};
use crate::base::abi::{Arg, Buffers, Call, Quoted, Show, show_list};
use crate::base::prelude::*;

/// The most messages in a batch.
pub(crate) const MOST: usize = libc::UIO_MAXIOV as usize;

flags! {
    MessageFlags: u32 {
        MSG_OOB, MSG_PEEK, MSG_DONTROUTE, MSG_CTRUNC, MSG_PROBE = 0x10, MSG_TRUNC, MSG_DONTWAIT, MSG_EOR,
        MSG_WAITALL, MSG_FIN, MSG_SYN, MSG_CONFIRM, MSG_RST, MSG_ERRQUEUE, MSG_NOSIGNAL, MSG_MORE,
        MSG_WAITFORONE, MSG_BATCH = 0x4_0000, MSG_ZEROCOPY = 0x400_0000, MSG_FASTOPEN, MSG_CMSG_CLOEXEC,
        MSG_CMSG_COMPAT = 0x8000_0000,
    }
}

/// Linux's `struct msghdr`.
#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub name: GuestAddr,
    pub name_len: i32,
    _padding: u32,
    spans: GuestAddr,
    span_count: usize,
    pub control: GuestAddr,
    pub control_len: usize,
    pub flags: MessageFlags,
    _tail: u32,
}

impl Header {
    #[inline]
    pub fn read(at: GuestAddr) -> Result<Self> {
        let header: Self = In::new(at).read()?;
        if header.name_len < 0 && !header.name.is_null() { Err(EINVAL) } else { Ok(header) }
    }

    #[inline]
    pub fn data(&self) -> Buffers {
        Buffers::Many(self.spans, self.span_count)
    }

    /// Shows the contents too if they mean something yet: up to `filled` bytes of data.
    fn show(&self, f: &mut Formatter<'_>, filled: Option<usize>) -> fmt::Result {
        const SHOWN: usize = 64;
        let spans = self.data().parts().unwrap_or_default();
        f.write_str("{msg_name=")?;
        address::show_at(f, self.name, filled.map_or(0, |_| self.name_len as u32))?;
        f.write_str(", msg_iov=")?;
        match filled.map(|len| self.data().gather(len.min(SHOWN + 1))) {
            Some(Ok(bytes)) if bytes.len() > SHOWN => write!(f, "{}...", Quoted(&bytes[..SHOWN]))?,
            Some(Ok(bytes)) => write!(f, "{}", Quoted(&bytes))?,
            _ => self.spans.show(f)?,
        }
        f.write_str(" in ")?;
        show_list(f, spans.iter().map(|span| span.iov_len))?;
        f.write_str(", msg_control=")?;
        match filled.map(|_| control::read(self.control, self.control_len)) {
            Some(Ok(bytes)) if !bytes.is_empty() => control::show(f, &bytes)?,
            _ => self.control.show(f)?,
        }
        write!(f, ", msg_controllen={}, msg_flags={}}}", self.control_len, self.flags)
    }
}

/// A pointer to the header of a message that is sent, or else received.
#[derive(Clone, Copy)]
pub(super) struct HeaderArg<const RECEIVES: bool>(pub GuestAddr);

impl<const RECEIVES: bool> Arg for HeaderArg<RECEIVES> {
    const IS_OUTPUT: bool = RECEIVES;

    #[inline]
    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let filled =
            if RECEIVES { call.success().map(|len| len as usize) } else { Some(usize::MAX) };
        match Header::read(self.0) {
            Ok(header) => header.show(f, filled),
            Err(_) => self.0.show(f),
        }
    }
}

/// An array of `struct mmsghdr`, whose length is the next argument.
#[derive(Clone, Copy)]
pub(super) struct Batch<const RECEIVES: bool>(GuestAddr);

impl<const RECEIVES: bool> Batch<RECEIVES> {
    pub fn header(self, index: usize) -> GuestAddr {
        self.0 + index * size_of::<libc::mmsghdr>()
    }

    pub fn moved(self, index: usize) -> InOut<u32> {
        InOut::new(self.header(index) + size_of::<Header>())
    }
}

impl<const RECEIVES: bool> Arg for Batch<RECEIVES> {
    const IS_OUTPUT: bool = RECEIVES;

    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let count = if RECEIVES { call.success() } else { Some(call.neighbour::<u32>(1).into()) };
        let Some(count) = count else { return self.0.show(f) };
        let entries = (0..count as usize).map_while(|index| {
            let filled =
                if RECEIVES { self.moved(index).read().ok()? as usize } else { usize::MAX };
            let header = Header::read(self.header(index)).ok()?;
            Some(fmt::from_fn(move |f| header.show(f, Some(filled))))
        });
        show_list(f, entries)
    }
}

/// The one buffer of `sendto` or `recvfrom`.
#[inline]
pub(super) fn only_buffer(start: GuestAddr, len: usize) -> Buffers {
    Buffers::One(start, len.min(i32::MAX as usize))
}

/// Lends `buffers` in the PAL's form.
#[inline]
pub(super) fn with_spans<T>(buffers: Buffers, call: impl FnOnce(Spans<'_>) -> T) -> T {
    match buffers {
        Buffers::One(start, len) => call(Spans::Listed(&[Span { start, len }])),
        Buffers::Many(list, count) => call(Spans::InGuest(list, count)),
    }
}

/// What is left of `buffers` after `done` bytes. It is empty if their list cannot be read.
pub(crate) fn rest(buffers: Buffers, done: usize) -> Vec<Span> {
    let parts = buffers.after(done).unwrap_or_default();
    parts.iter().map(|part| Span { start: part.iov_base, len: part.iov_len }).collect()
}
