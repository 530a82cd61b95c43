//! What is the same for every process of an instance.

use sedge_pal::broker::Duties;
use sedge_pal::ipc::shared::SharedFile;

use super::config::Config;
use super::inode_table::InodeTable;
use super::prelude::*;
use super::rundir::RunDir;

#[derive(Serialize, Deserialize)]
pub(crate) struct Instance {
    pub config: Config,
    /// The file that holds the [`crate::Registry`].
    pub registry: SharedFile,
    pub inodes: InodeTable,
    pub rundir: RunDir,
    /// Sedge itself, to execute again.
    pub binary: HostFd,
    pub log: HostFd,
    /// The socket to the broker, if the wall needs one, and what that is to be asked for.
    pub broker: Option<(HostFd, Duties)>,
}
