//! Bytes and several fds, sealed into one fd that can be passed like any other.
//!
//! An envelope is a socket whose peer has sent one message and gone. Opening only peeks at that, so
//! one envelope can be received many times.

use alloc::vec::Vec;
use core::mem::ManuallyDrop;

use super::{Socket, UNIX};
use crate::errno::{EMFILE, EMSGSIZE, Result};
use crate::fd::{HostFd, Inherited, rights};

/// The `SO_RCVLOWAT` of an envelope. It keeps us from peeking at any other socket.
const MARK: i32 = 0x5ed6_e0e1;
const LONGEST: usize = 16 << 10;

/// `fds` are those that `bytes` name. Whoever gets the envelope can read both.
pub fn seal(bytes: &[u8], fds: &Inherited) -> Result<HostFd> {
    let message = postcard::to_allocvec(&(fds.numbers(), bytes)).ok();
    let message = message.filter(|it| it.len() <= LONGEST && fds.numbers().len() <= rights::MOST);
    let lent: Vec<_> = fds.numbers().iter().map(|&fd| ManuallyDrop::new(HostFd(fd))).collect();
    let [envelope, peer] = pair()?;
    rights::send(
        peer.0,
        &message.ok_or(EMSGSIZE)?,
        &Vec::from_iter(lent.iter().map(|fd| &**fd)),
        0,
    )?;
    Socket(&envelope).set_own_option(libc::SOL_SOCKET, libc::SO_RCVLOWAT, &MARK.to_ne_bytes())?;
    Ok(envelope)
}

/// The bytes, and each fd with the number that it had for the sender.
pub type Contents = (Vec<u8>, Vec<(i32, HostFd)>);

/// `None` if it is no envelope.
pub fn open(envelope: &HostFd) -> Result<Option<Contents>> {
    if Socket(envelope).option(libc::SO_RCVLOWAT) != Ok(MARK) {
        return Ok(None);
    }
    let mut message = alloc::vec![0; LONGEST];
    let Ok((len, fds)) = rights::peek(envelope, &mut message) else { return Ok(None) };
    match postcard::from_bytes::<(Vec<i32>, &[u8])>(&message[..len]) {
        Ok((numbers, _)) if numbers.len() != fds.len() => Err(EMFILE),
        Ok((numbers, bytes)) => Ok(Some((bytes.to_vec(), numbers.into_iter().zip(fds).collect()))),
        Err(_) => Ok(None),
    }
}

/// The first message in `socket`, which stays there: its bytes, and a copy of its one fd.
pub fn peek_at(socket: &HostFd, bytes: &mut [u8]) -> Result<HostFd> {
    rights::peek(socket, bytes)?.1.pop().ok_or(EMFILE)
}

/// Two ends between which the LibOS's own messages go, whatever the broker's duties are.
pub fn pair() -> Result<[HostFd; 2]> {
    rights::socket_pair(UNIX, libc::SOCK_SEQPACKET as u32, 0)
}
