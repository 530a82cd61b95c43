//! What is the same for every process of an instance.

use sedge_pal::broker::Duties;
use sedge_pal::ipc::shared::SharedFile;

use crate::config::Config;
use crate::prelude::*;
use crate::vfs::Mounts;

#[derive(Serialize, Deserialize)]
pub(crate) struct World {
    pub config: Config,
    pub mounts: Mounts,
    /// The file that holds the [`crate::Registry`].
    pub registry: SharedFile,
    /// A directory in memory for what the instance's processes share besides. The guest cannot
    /// name it, and it ends with the instance.
    pub directory: HostFd,
    /// Sedge itself, to execute again.
    pub binary: HostFd,
    pub log: HostFd,
    /// The socket to the broker, if the wall needs one, and what that is to be asked for.
    pub broker: Option<(HostFd, Duties)>,
}

impl World {
    /// The owner that the guest sees for something that `host` owns.
    pub fn guest_uid(&self, host: u32) -> u32 {
        if host == self.config.host_uid { self.config.uid } else { self.other_owner(host) }
    }

    pub fn guest_gid(&self, host: u32) -> u32 {
        if host == self.config.host_gid { self.config.gid } else { self.other_owner(host) }
    }

    /// An owner that a user namespace hides is most often root, and programs check for that.
    fn other_owner(&self, host: u32) -> u32 {
        if self.config.has_unmapped_owners && host == crate::config::UNMAPPED_ID { 0 } else { host }
    }
}
