//! Control messages. Those that hold fds or ids are translated in place.

use core::fmt::{self, Formatter};
use core::ops::Range;

use sedge_pal::socket::Received;
use smallvec::{SmallVec, smallvec};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::credentials::Identity;
use super::option_names::{Level, option_name};
use crate::base::abi::{Quoted, Show, show_list};
use crate::base::prelude::*;
use crate::base::registry::Role;
use crate::process::Task;
use crate::vfs::{File, passing};

/// Linux's default for `net.core.optmem_max`, which limits what can be sent.
const LONGEST: usize = 128 << 10;
const HEADER_LEN: usize = size_of::<Header>();

pub(super) type Bytes = SmallVec<[u8; 128]>;

constants! {
    /// The messages of `SOL_SOCKET` that are not named after an option.
    Content: i32 { SCM_RIGHTS, SCM_CREDENTIALS, SCM_SECURITY = 3, SCM_PIDFD = 4 }
}

abi_struct! { Header { len: usize, level: Level, kind: i32 } }

struct Entry {
    header: Header,
    data: Range<usize>,
}

impl Entry {
    fn content(&self) -> Option<Content> {
        Some(Content(self.header.kind))
            .filter(|content| self.header.level == Level::SOL_SOCKET && content.name().is_some())
    }

    fn holds_fds(&self) -> bool {
        matches!(self.content(), Some(Content::SCM_RIGHTS | Content::SCM_PIDFD))
    }
}

/// The entries up to the first malformed one, which the host will refuse.
fn entries(bytes: &[u8]) -> SmallVec<[Entry; 4]> {
    let (mut entries, mut start) = (SmallVec::new(), 0);
    while let Some((header, _)) =
        bytes.get(start..).and_then(|rest| Header::read_from_prefix(rest).ok())
        && (HEADER_LEN..=bytes.len() - start).contains(&header.len)
    {
        entries.push(Entry { header, data: start + HEADER_LEN..start + header.len });
        start += header.len.next_multiple_of(8);
    }
    entries
}

pub(super) fn holds_fds(bytes: &[u8]) -> bool {
    entries(bytes).iter().any(Entry::holds_fds)
}

#[inline]
pub(crate) fn read(start: GuestAddr, len: usize) -> Result<Bytes> {
    if len > LONGEST {
        return Err(ENOBUFS);
    }
    let mut bytes = smallvec![0; len];
    pal::guest::read(start, &mut bytes).map(|()| bytes)
}

/// As much room as the guest offers.
#[inline]
pub(crate) fn room(start: GuestAddr, len: usize) -> Bytes {
    smallvec![0; if start.is_null() { 0 } else { len.min(LONGEST) }]
}

/// Control messages as the host is to see them.
pub(super) struct Outgoing {
    pub bytes: Bytes,
    /// Whom the guest has claimed to be.
    pub claim: Option<Identity>,
    /// The files that `bytes` names, each with the envelope that it travels in, kept open.
    files: Vec<(Arc<File>, Option<HostFd>)>,
}

impl Outgoing {
    #[inline]
    pub fn new(task: &Task, start: GuestAddr, len: usize) -> Result<Self> {
        let mut this = Self { bytes: read(start, len)?, claim: None, files: Vec::new() };
        for entry in entries(&this.bytes) {
            let data = &mut this.bytes[entry.data.clone()];
            match entry.content() {
                Some(Content::SCM_RIGHTS) => {
                    for number in data.as_chunks_mut().0 {
                        // The host judges a bad fd: only Unix sockets mind one.
                        let file = task.file(Fd(i32::from_ne_bytes(*number))).ok();
                        let pack = |file: &Arc<File>| passing::pack(task, file);
                        let envelope = file.as_ref().map(pack).transpose()?.flatten();
                        let sent = envelope.as_ref().or(file.as_ref().map(|file| &file.host));
                        *number = sent.map_or(-1, HostFd::number).to_ne_bytes();
                        this.files.extend(file.map(|file| (file, envelope)));
                    }
                }
                Some(Content::SCM_CREDENTIALS)
                    if let Ok(claim) = Identity::read_from_bytes(data) =>
                {
                    data.copy_from_slice(claim.for_host(task)?.as_bytes());
                    this.claim = Some(claim);
                }
                _ => {}
            }
        }
        Ok(this)
    }
}

/// Gives the guest the control messages that have arrived in `room`, and the fds in them.
///
/// As on Linux, fds that find no number are closed and the message is marked as cut short.
pub(super) fn deliver(
    task: &Task,
    room: &mut [u8],
    received: &mut Received,
    to: GuestAddr,
    close_on_exec: bool,
) {
    let bytes = &room[..received.control_len];
    let mut fds = core::mem::take(&mut received.fds).into_iter();
    let (mut output, mut arrivals, mut is_cut) = (Bytes::new(), Vec::new(), false);
    for entry in entries(bytes) {
        let mut data = Bytes::from_slice(&bytes[entry.data.clone()]);
        if entry.holds_fds() {
            let numbers: Vec<i32> =
                data.as_chunks().0.iter().copied().map(i32::from_ne_bytes).collect();
            data.clear();
            for number in numbers {
                // In place of a pidfd there may be an error.
                if number < 0 {
                    data.extend(number.to_ne_bytes());
                    continue;
                }
                let Some(host) = fds.next() else { break };
                let unpack = |fd| Ok((fd, passing::unpack(task, host)?));
                match task.files().reserve().and_then(unpack) {
                    Ok((reserved, file)) => {
                        data.extend(reserved.fd.0.to_ne_bytes());
                        let is_pidfd = entry.content() == Some(Content::SCM_PIDFD);
                        arrivals.push((reserved, file, close_on_exec || is_pidfd));
                    }
                    Err(_) => is_cut = true,
                }
            }
            if data.is_empty() {
                continue;
            }
        } else if entry.content() == Some(Content::SCM_CREDENTIALS) {
            // It may have been cut short.
            let (mut sender, len) = (Identity::new_zeroed(), data.len().min(size_of::<Identity>()));
            sender.as_mut_bytes()[..len].copy_from_slice(&data[..len]);
            data[..len].copy_from_slice(&sender.for_guest(task, Role::Sender).as_bytes()[..len]);
        }
        output
            .extend_from_slice(Header { len: HEADER_LEN + data.len(), ..entry.header }.as_bytes());
        output.extend_from_slice(&data);
        output.resize(output.len().next_multiple_of(8).min(bytes.len()), 0);
    }

    if pal::guest::write(to, &output).is_err() {
        is_cut |= !arrivals.is_empty();
        output.clear();
        arrivals.clear();
    }
    for (reserved, file, close_on_exec) in arrivals {
        task.install_received(reserved, file, close_on_exec);
    }
    received.control_len = output.len();
    received.flags |= if is_cut { libc::MSG_CTRUNC as u32 } else { 0 };
}

pub(crate) fn show(f: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    let show_entry = |entry: Entry| {
        fmt::from_fn(move |f| {
            let (Header { level, kind, .. }, data) = (entry.header, &bytes[entry.data.clone()]);
            write!(f, "{{cmsg_level={level}, cmsg_type=")?;
            match entry.content().and_then(Content::name).or_else(|| option_name(level, kind)) {
                Some(name) => write!(f, "{name}, cmsg_data=")?,
                None => write!(f, "{kind}, cmsg_data=")?,
            }
            match (entry.content(), Identity::read_from_bytes(data)) {
                (Some(Content::SCM_CREDENTIALS), Ok(identity)) => identity.show(f)?,
                _ if entry.holds_fds() => {
                    show_list(f, data.as_chunks().0.iter().copied().map(i32::from_ne_bytes))?
                }
                _ => write!(f, "{}", Quoted(data))?,
            }
            f.write_str("}")
        })
    };
    show_list(f, entries(bytes).into_iter().map(show_entry))
}
