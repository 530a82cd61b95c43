//! Sockets. Those whose peer is outside the snapshot come back with their connection reset.

mod restore;
mod save;

use libc::AF_UNIX;
use sedge_pal::socket;

use crate::base::prelude::*;
use crate::base::state::quoted;

#[derive(Serialize, Deserialize)]
enum Link {
    None,
    Listening {
        backlog: i32,
    },
    /// A UDP socket's peer.
    Aimed(Vec<u8>),
    Reset,
    /// A Unix socket with what it has yet to read. Its peer is a description, or has been closed.
    Paired {
        peer: Option<u32>,
        unread: Vec<Vec<u8>>,
        is_shut: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedSocket {
    family: i32,
    kind: i32,
    /// An address without its family, or empty. A Unix socket's is the guest's.
    name: Vec<u8>,
    /// The guest's absolute path for the file that leads to it, and that file's mode.
    file: Option<(Vec<u8>, u32)>,
    /// Those that differ from a new socket's, by level and name.
    options: Vec<(i32, i32, Vec<u8>)>,
    link: Link,
    /// Whether datagrams or TCP connections are waiting, which a copy does not get.
    #[serde(skip)]
    has_arrivals: bool,
}

impl SavedSocket {
    pub fn peer(&self) -> Option<u32> {
        if let Link::Paired { peer, .. } = self.link { peer } else { None }
    }

    pub fn summary(&self) -> String {
        let name = match (self.family, &self.name[..]) {
            (AF_UNIX, name) => quoted(name.strip_suffix(b"\0").unwrap_or(name)),
            (_, [high, low, ..]) => format!("port {}", u16::from_be_bytes([*high, *low])),
            _ => "no address".into(),
        };
        let loss =
            if self.has_arrivals { ", which comes back without what is waiting" } else { "" };
        match &self.link {
            Link::None | Link::Aimed(_) => format!("socket, {name}{loss}"),
            Link::Listening { .. } => format!("listening socket, {name}{loss}"),
            Link::Reset => "connection, which comes back reset".into(),
            Link::Paired { unread, .. } => {
                format!("socket pair, {} bytes unread", unread.concat().len())
            }
        }
    }

    fn create(&self) -> Result<HostFd> {
        socket::new(self.family as u16, self.kind as u32, 0)
    }
}
