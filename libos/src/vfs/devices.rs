//! Opening a device node that only the guest sees as one.

use sedge_pal::file::path::OpenHow;
use sedge_pal::system::procfs::{DEVICES, Source};

use super::file::File;
use super::origin::Origin;
use super::owners::{HostInode, tracks_owners};
use crate::base::accessor::Accessor;
use crate::base::caller::Caller;
use crate::base::owners::Owners;
use crate::base::prelude::*;

/// Gives one of the devices that `/dev` has anyway. Any other fails as on a `nodev` mount.
pub(crate) fn open_device(caller: &dyn Caller, node: Owners, how: OpenHow) -> Result<File> {
    let is_it = |name: &&str| {
        Source::Device(name).stat().is_ok_and(|known| {
            (known.file_type(), known.special_device)
                == (node.mode & libc::S_IFMT, node.special_device.into())
        })
    };
    let name = DEVICES.iter().find(is_it);
    let name =
        name.ok_or_else(|| EACCES.because("only the devices that /dev has can be opened"))?;
    let host =
        open_known_device(caller, Source::Device(name), how.flags as i32, Origin::default())?;
    Ok(File::recognize(host, Origin::default()))
}

/// A pseudo-terminal belongs to whoever has opened its master.
pub(crate) fn open_known_device(
    caller: &dyn Caller,
    device: Source<'_>,
    flags: i32,
    origin: Origin,
) -> Result<HostFd> {
    let host = device.open(flags & !(libc::O_CREAT | libc::O_EXCL))?;
    if matches!(device, Source::Device("ptmx"))
        && flags & libc::O_PATH == 0
        && tracks_owners(caller, origin)
    {
        let node = Source::Terminal(host.terminal_index()?).open(libc::O_PATH)?;
        let (inode, who) = (HostInode::new(caller, &node, origin)?, Accessor::of(caller));
        // Its group is the opener's, unless `/dev/pts` is mounted with one.
        let given = inode.unrecorded(inode.status.mode);
        let gid = if inode.status.gid == caller.config().host_gid { who.gid } else { given.gid };
        inode.set(Owners { uid: who.uid, gid, ..given })?;
    }
    Ok(host)
}
