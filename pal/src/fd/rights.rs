//! Messages of the LibOS's own that carry host fds. No signal interrupts them, and they raise none.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::HostFd;
use crate::errno::Result;
use crate::guest::{Sink, Source};
use crate::host::retry;

/// Linux's `struct msghdr`.
#[repr(C)]
pub(crate) struct MessageHeader {
    pub(crate) name: *const u8,
    pub(crate) name_len: u32,
    /// The address of an array of `struct iovec`.
    pub(crate) spans: u64,
    pub(crate) span_count: usize,
    pub(crate) control: *const u8,
    pub(crate) control_len: usize,
    pub(crate) flags: u32,
}

impl MessageHeader {
    #[inline]
    pub(crate) fn new(
        (name, name_len): (*const u8, u32),
        (spans, span_count): (u64, usize),
        (control, control_len): (*const u8, usize),
    ) -> Self {
        Self { name, name_len, spans, span_count, control, control_len, flags: 0 }
    }
}

/// Linux's `struct cmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ControlHeader {
    len: usize,
    level: i32,
    kind: i32,
}

const HEADER: usize = size_of::<ControlHeader>();
const SCM_PIDFD: i32 = 4;

/// The numbers of the fds in control messages. In place of a pidfd there may be an error.
fn numbers(mut control: &[u8]) -> Vec<i32> {
    let mut numbers = Vec::new();
    while let Ok((ControlHeader { len, level, kind }, _)) = ControlHeader::read_from_prefix(control)
        && let Some(data) = control.get(HEADER..len)
    {
        if level == libc::SOL_SOCKET && matches!(kind, libc::SCM_RIGHTS | SCM_PIDFD) {
            let all = data.as_chunks().0.iter().copied().map(i32::from_ne_bytes);
            numbers.extend(all.filter(|&number| number >= 0));
        }
        control = control.get(len.next_multiple_of(8)..).unwrap_or_default();
    }
    numbers
}

/// Takes over the fds that have arrived.
///
/// # Safety
/// `control` must be what one `recvmsg` has just written.
pub(crate) unsafe fn arrived(control: &[u8]) -> Vec<HostFd> {
    numbers(control).into_iter().map(HostFd).collect()
}

fn rights(fds: &[&HostFd]) -> Vec<u8> {
    if fds.is_empty() {
        return Vec::new();
    }
    let len = HEADER + size_of::<i32>() * fds.len();
    let header = ControlHeader { len, level: libc::SOL_SOCKET, kind: libc::SCM_RIGHTS };
    header.as_bytes().iter().copied().chain(fds.iter().flat_map(|fd| fd.0.to_ne_bytes())).collect()
}

/// One `sendmsg` on the socket of this number.
pub(crate) fn send(socket: i32, bytes: &[u8], fds: &[&HostFd], flags: i32) -> Result<usize> {
    let (data, control) = (Source::own(bytes), rights(fds));
    let (data, control) = ((&raw const data as u64, 1), (control.as_ptr(), control.len()));
    let header = MessageHeader::new(Default::default(), data, control);
    // SAFETY: only reads the header and what that points at.
    retry(|| unsafe { host!(SYS_sendmsg, socket, &raw const header, flags | libc::MSG_NOSIGNAL) })
        .map(|len| len as usize)
}

/// One `recvmsg`, with room for one fd unless it only peeks.
pub(crate) fn receive(
    socket: &HostFd,
    bytes: &mut [u8],
    flags: i32,
) -> Result<(usize, Option<HostFd>)> {
    let most = usize::from(flags & libc::MSG_PEEK == 0);
    receive_many(socket, bytes, most, flags).map(|(len, mut fds)| (len, fds.pop()))
}

/// How many fds one message can hold: Linux's `SCM_MAX_FD`.
pub(crate) const MOST: usize = 253;

/// The next message with copies of its fds. It does not wait.
pub(crate) fn peek(socket: &HostFd, bytes: &mut [u8]) -> Result<(usize, Vec<HostFd>)> {
    receive_many(socket, bytes, MOST, libc::MSG_PEEK | libc::MSG_DONTWAIT)
}

fn receive_many(
    socket: &HostFd,
    bytes: &mut [u8],
    most: usize,
    flags: i32,
) -> Result<(usize, Vec<HostFd>)> {
    let (data, mut control) = (Sink::own(bytes), [0; HEADER + MOST * size_of::<i32>()]);
    let len = if most == 0 { 0 } else { HEADER + most.min(MOST) * size_of::<i32>() };
    let room = (control.as_mut_ptr().cast_const(), len);
    let mut header = MessageHeader::new(Default::default(), (&raw const data as u64, 1), room);
    let flags = flags | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: the header's buffers may be written for their lengths, and the host has filled `control`.
    unsafe {
        let len = retry(|| host!(SYS_recvmsg, socket, &raw mut header, flags))?;
        Ok((len as usize, arrived(&control[..header.control_len.min(control.len())])))
    }
}

/// `socketpair`, whatever the broker's duties are.
pub(crate) fn socket_pair(family: u16, kind: u32, protocol: i32) -> Result<[HostFd; 2]> {
    let (kind, mut fds) = (kind | libc::SOCK_CLOEXEC as u32, [0; 2]);
    // SAFETY: writes two ints.
    unsafe { host!(SYS_socketpair, family, kind, protocol, fds.as_mut_ptr()) }?;
    Ok(fds.map(HostFd))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(level: i32, kind: i32, data: &[i32]) -> Vec<u8> {
        let header = ControlHeader { len: HEADER + size_of_val(data), level, kind };
        let mut bytes = [header.as_bytes(), data.as_bytes()].concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes
    }

    #[test]
    fn only_rights_and_pidfds_hold_fds() {
        let messages = [
            message(libc::SOL_SOCKET, libc::SCM_CREDENTIALS, &[1, 2, 3]),
            message(libc::SOL_SOCKET, libc::SCM_RIGHTS, &[4, 5, 6]),
            message(libc::SOL_IPV6, libc::SCM_RIGHTS, &[7]),
            message(libc::SOL_SOCKET, SCM_PIDFD, &[-libc::ESRCH]),
            message(libc::SOL_SOCKET, SCM_PIDFD, &[8]),
        ];
        assert_eq!(numbers(&messages.concat()), [4, 5, 6, 8]);
        assert!(numbers(&[0; 64]).is_empty());
    }

    #[test]
    fn an_fd_travels_with_its_bytes() {
        let [near, far] = socket_pair(libc::AF_UNIX as _, libc::SOCK_SEQPACKET as _, 0).unwrap();
        let (file, mut bytes) = (crate::fd::memfd(b"sent", 0).unwrap(), [0; 4]);
        assert_eq!(send(near.0, b"ab", &[&file], 0), Ok(2));
        assert!(matches!(receive(&far, &mut bytes, libc::MSG_PEEK), Ok((2, None))));
        let (len, fd) = receive(&far, &mut bytes, 0).unwrap();
        assert_eq!(&bytes[..len], b"ab");
        assert_eq!(fd.unwrap().stat().unwrap().identity(), file.stat().unwrap().identity());
    }
}
