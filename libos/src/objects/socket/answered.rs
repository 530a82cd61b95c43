//! The netlink protocols that the LibOS answers, since the host's would tell of the host.
//!
//! The host's socket is a route socket, which has the port, the options and the queue. An answer gets
//! into that queue inside a request that the host refuses, for a refusal quotes its request.

use sedge_pal::guest::Sink;
use sedge_pal::socket::{Address, Received, Socket};
use zerocopy::IntoBytes;

use super::diag::{self, SOCK_DIAG_BY_FAMILY, TCPDIAG_GETSOCK};
use super::message::MessageFlags;
use super::netlink_format::{HEADER_LEN, Header, first, messages};
use crate::base::abi::Buffers;
use crate::base::prelude::*;
use crate::base::state::encode;
use crate::objects::host::timeouts::{Direction, block};
use crate::process::Task;

const SOCK_DESTROY: u16 = 21;
const LONGEST_REQUEST: usize = 64 << 10;
/// A reader may count on a part of a dump to fit in a page.
const LONGEST_PART: usize = 3584;

/// One datagram for the guest.
#[derive(Serialize, Deserialize)]
struct Parcel<'a> {
    messages: &'a [u8],
    /// The dump that goes on once this is read: its request, and the last inode so far.
    #[serde(borrow)]
    rest: Option<(&'a [u8], u64)>,
}

/// The guest's end of the exchange.
#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub task: &'a Task,
    pub socket: Socket<'a>,
    pub protocol: i32,
    /// As the guest knows it.
    pub port: u32,
}

impl Client<'_> {
    pub fn send(self, data: Buffers) -> Result<usize> {
        let bytes = data.gather(LONGEST_REQUEST + 1)?;
        match bytes.len() {
            0 => Err(ENODATA),
            1..=LONGEST_REQUEST => messages(&bytes)
                .try_for_each(|(header, body)| self.serve(header, body))
                .map(|()| bytes.len()),
            _ => Err(EMSGSIZE),
        }
    }

    pub fn receive(
        self,
        from: Option<&mut Address>,
        data: Buffers,
        flags: MessageFlags,
    ) -> Result<Received> {
        /// The refusal's header and error, the request's header, and its family.
        const WRAPPING: usize = 2 * HEADER_LEN + 8;
        let (mut from, mut room) = (from, vec![0; LONGEST_REQUEST + 2 * LONGEST_PART]);
        let len = block(self.task, self.socket.0, Direction::Receive, || {
            let flags = flags - MessageFlags::MSG_TRUNC - MessageFlags::MSG_CMSG_CLOEXEC;
            self.socket.receive_from(from.as_deref_mut(), Sink::own(&mut room), flags.0)
        })?;
        let parcel: Parcel<'_> =
            postcard::from_bytes(room.get(WRAPPING..len).ok_or(EIO)?).or(Err(EIO))?;
        if let Some((request, after)) =
            parcel.rest.filter(|_| !flags.contains(MessageFlags::MSG_PEEK))
        {
            messages(request).try_for_each(|(header, body)| self.dump(header, body, after))?;
        }
        let (whole, copied) = (parcel.messages.len(), data.scatter(parcel.messages)?);
        Ok(Received {
            len: if flags.contains(MessageFlags::MSG_TRUNC) { whole } else { copied },
            flags: if copied < whole { libc::MSG_TRUNC as u32 } else { 0 },
            ..Received::default()
        })
    }

    /// Linux's `netlink_rcv_skb`, for one message.
    fn serve(self, header: Header, body: &[u8]) -> Result<()> {
        let outcome = match header.kind {
            kind if !header.has(libc::NLM_F_REQUEST) || kind < libc::NLMSG_MIN_TYPE as u16 => {
                Ok(())
            }
            _ if self.protocol != libc::NETLINK_SOCK_DIAG => Err(EPERM),
            TCPDIAG_GETSOCK..=SOCK_DIAG_BY_FAMILY if header.has(libc::NLM_F_DUMP) => {
                match self.dump(header, body, 0) {
                    Ok(()) => return Ok(()),
                    failure => failure,
                }
            }
            TCPDIAG_GETSOCK..=SOCK_DIAG_BY_FAMILY => {
                diag::answer(self.task, (header.kind, body), false, 0)
                    .and_then(|mut found| found.next().unwrap_or(Err(ENOENT)))
                    .and_then(|(_, body)| {
                        self.post(&self.reply(header, header.kind.into(), 0, &body), None)
                    })
            }
            SOCK_DESTROY => Err(EPERM),
            _ => Err(EINVAL),
        };
        if outcome.is_ok() && !header.has(libc::NLM_F_ACK) {
            return Ok(());
        }
        let is_capped = outcome.is_ok() || self.caps_acknowledgements()?;
        let (flags, body) = if is_capped { (libc::NLM_F_CAPPED, &[][..]) } else { (0, body) };
        let error = outcome.err().map_or(0, Errno::to_register) as i32;
        let body = [error.as_bytes(), header.as_bytes(), body].concat();
        self.post(&self.reply(header, libc::NLMSG_ERROR, flags, &body), None)
    }

    /// Posts as much of a dump as surely fits in the queue.
    fn dump(self, header: Header, request: &[u8], mut after: u64) -> Result<()> {
        let mut parts_left = (self.socket.option::<u32>(libc::SO_RCVBUF)? >> 14).clamp(1, 16);
        let mut part = Vec::new();
        for found in diag::answer(self.task, (header.kind, request), true, after)? {
            let (inode, body) = found?;
            let message = self.reply(header, header.kind.into(), libc::NLM_F_MULTI, &body);
            if part.len() + message.len() > LONGEST_PART {
                parts_left -= 1;
                if parts_left == 0 {
                    return self.post(&part, Some((&header.with(request), after)));
                }
                self.post(&core::mem::take(&mut part), None)?;
            }
            part.extend(message);
            after = inode;
        }
        part.extend(self.reply(header, libc::NLMSG_DONE, libc::NLM_F_MULTI, &[0; 4]));
        self.post(&part, None)
    }

    fn reply(self, request: Header, kind: i32, flags: i32, body: &[u8]) -> Vec<u8> {
        Header { kind: kind as u16, flags: flags as u16, port: self.port, ..request }.with(body)
    }

    fn caps_acknowledgements(self) -> Result<bool> {
        let mut value = [0; 4];
        self.socket.own_option(libc::SOL_NETLINK, libc::NETLINK_CAP_ACK, &mut value)?;
        Ok(first::<i32>(&value) != Some(0))
    }

    fn post(self, messages: &[u8], rest: Option<(&[u8], u64)>) -> Result<()> {
        let is_capped = self.caps_acknowledgements()?;
        let cap = |is_on: bool| match is_capped {
            true => (self.socket).set_own_option(
                libc::SOL_NETLINK,
                libc::NETLINK_CAP_ACK,
                i32::from(is_on).as_bytes(),
            ),
            false => Ok(()),
        };
        // The host knows this request only as a dump.
        let body = [&[0; 4], &encode(&Parcel { messages, rest })[..]].concat();
        let request = Header::request(libc::RTM_GETNEIGHTBL, 0).with(&body);
        cap(false)?;
        let sent = self.socket.send_own(&request, None, libc::MSG_DONTWAIT);
        cap(true).and(sent).map(drop)
    }
}
