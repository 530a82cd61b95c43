//! A node of one of the classes in `sedge.devices`.

use sedge_pal::file::path::OpenHow;

use super::{HostObject, fd_fields, io, ioctl};
use crate::base::abi::Buffers;
use crate::base::config::NodeId;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{Appearance, File, Mapper, Transfer};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Device(pub NodeId);

impl HostObject for Device {
    const NAME: &str = "device";
    const IS_PLAIN: bool = false;

    /// Only the instance's configuration tells. So a snapshot sees its inode, and refuses that by name.
    fn recognize(_: &Appearance<'_>) -> Option<Self> {
        None
    }

    /// Each buffer is a command of its own, as for any driver without `write_iter`.
    fn write(&self, task: &Task, file: &File, from: Buffers, how: Transfer) -> Result<usize> {
        let node = task.config().devices.node(self.0).ok_or(ENODEV)?;
        let command = |start, len| {
            let call = || io::write(task, &file.host, Buffers::One(start, len), how);
            fd_fields::translating(task, node, (None, start), call)
        };
        if let Buffers::One(start, len) = from {
            return command(start, len);
        }
        let mut done = 0;
        for part in from.after(0)? {
            match command(part.iov_base, part.iov_len) {
                Ok(len) if len == part.iov_len => done += len,
                Ok(len) => return Ok(done + len),
                Err(error) => return if done == 0 { Err(error) } else { Ok(done) },
            }
        }
        Ok(done)
    }

    fn ioctl(&self, task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
        fd_fields::request(task, self.0, &file.host, code, argument)
            .unwrap_or_else(|| ioctl::request(task, file, code, argument))
    }

    fn mmap(&self, task: &Task, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
        task.memory().lock().has_device_mappings = true;
        (mapper.map)(&file.host)
    }

    fn reopen(&self, file: &File, how: OpenHow) -> Result<Option<File>> {
        Ok(Some(File::at(file.host.reopen(how)?, file.origin, self.clone())))
    }
}
