//! `/dev/random` and `/dev/urandom`, whose reads a snapshot must know of.

use super::host::{HostObject, io};
use crate::base::abi::Buffers;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::saver::Saving;
use crate::vfs::{Appearance, File, Transfer};

const DEVICES: [u64; 2] = [libc::makedev(1, 8), libc::makedev(1, 9)];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RandomDevice;

impl HostObject for RandomDevice {
    const NAME: &str = "random device";
    const IS_PLAIN: bool = false;

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.stat.file_type() == libc::S_IFCHR && DEVICES.contains(&host.stat.special_device))
            .then_some(Self)
    }

    fn saving() -> Saving {
        Saving::ByInode
    }

    fn read(&self, task: &Task, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        crate::process::random::note_read(task, to);
        io::read(task, &file.host, to, how)
    }
}
