//! What passes between an instance and the recorder that writes its snapshot.
//!
//! The recorder listens in the instance's shared directory. It answers a connection with a
//! [`greeting`], reads [`Frame`]s up to [`Frame::State`], and sends a [`Verdict`] once the file is
//! safe. If it hangs up at any point, the instance goes on.

use sedge_pal::signal::SigInfo;
use sedge_pal::socket::channel::Channel;
use serde::de::DeserializeOwned;

use crate::base::abi::signal::plain_info;
use crate::base::prelude::*;
pub use crate::base::schema::STATE_VERSION;
use crate::base::state::{Outcome, decode, encode};

/// Where `sedge snapshot` listens, while it waits for the answer to a [`request`].
pub const RECORDER: &str = "snapshot.recorder";
/// Where the supervisor listens for guests that read `/dev/sedge/snapshot`.
pub const STANDING_RECORDER: &str = "snapshot.standing";
/// Where the leading process listens for the others.
pub(super) const LEADER: &str = "snapshot.leader";

/// Each is its number and its length in eight bytes each, and then its content.
#[derive(Clone, Copy, PartialEq)]
pub enum Frame {
    /// More of the file's pages.
    Pages,
    /// Why there will be no snapshot.
    Refusal,
    /// Lines that tell a person what the snapshot holds.
    Contents,
    /// Four bytes: one more than the highest host fd number in the state.
    FdCeiling,
    State,
    /// Says which code has a seed that copies would share. It comes before the bulk of the pages.
    SharedSeed,
}

impl Frame {
    pub const ALL: [Self; 6] = [
        Self::Pages,
        Self::Refusal,
        Self::Contents,
        Self::FdCeiling,
        Self::State,
        Self::SharedSeed,
    ];

    pub(super) fn send(self, to: &Channel, content: &[u8]) -> Result<()> {
        to.send([self as u64, content.len() as u64].map(u64::to_le_bytes).as_flattened(), None)?;
        to.send(content, None)
    }
}

/// One byte.
pub enum Verdict {
    GoOn,
    Stop,
}

/// The offset in the file at which the pages begin.
pub const FIRST_PAGE: u64 = 4096;

/// An fd that the launcher gave to the first process, and its file's device and inode.
pub type InheritedFd = (i32, (u64, u64));

pub fn greeting(inherited_fds: &[InheritedFd]) -> Vec<u8> {
    message(&inherited_fds)
}

fn message(value: &impl Serialize) -> Vec<u8> {
    let bytes = encode(value);
    [&(bytes.len() as u64).to_le_bytes()[..], &bytes].concat()
}

pub(super) fn send(to: &Channel, value: &impl Serialize, fd: Option<&HostFd>) -> Result<()> {
    to.send(&message(value), fd)
}

pub(super) fn receive<T: DeserializeOwned>(from: &Channel) -> Outcome<(T, Option<HostFd>)> {
    let mut len = [0; 8];
    let fd = from.receive(&mut len)?;
    let mut bytes = vec![0; u64::from_le_bytes(len) as usize];
    from.receive(&mut bytes)?;
    Ok((decode(&bytes)?, fd))
}

/// The codes of a signal that the guest never sees. It is queued, so it merges with none of the guest's.
pub(super) const LEAD: i32 = -0x5e_d601;
pub(super) const FOLLOW: i32 = -0x5e_d602;

pub(super) fn ask(process: HostPid, role: i32) {
    // A process that is gone is no longer waited for.
    let _ = pal::signal::send(process, None, &plain_info(libc::SIGSYS, role));
}

pub(super) fn is_request(info: &SigInfo) -> bool {
    info.signal == libc::SIGSYS && matches!(info.code, LEAD | FOLLOW)
}

/// Asks a process of an instance to connect to [`RECORDER`]. It may have to be asked again.
pub fn request(process: HostPid) {
    ask(process, LEAD);
}
