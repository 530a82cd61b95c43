//! The ids in a POSIX access control list, of which the first user's and group's differ on the host.

use sedge_pal::guest::{Sink, Source};

use crate::base::config::Config;
use crate::base::prelude::*;

pub(super) const ACCESS: &[u8] = b"system.posix_acl_access";
const DEFAULT: &[u8] = b"system.posix_acl_default";
const XATTR_SIZE_MAX: usize = 64 << 10;

/// Exchanges the guest's first ids with the host's, so it serves in both directions.
fn translate(config: &Config, list: &mut [u8]) {
    const HEADER: usize = 4;
    const ACL_USER: u16 = 2;
    const ACL_GROUP: u16 = 8;
    for entry in list.get_mut(HEADER..).unwrap_or_default().as_chunks_mut::<8>().0 {
        let ids = match u16::from_le_bytes([entry[0], entry[1]]) {
            ACL_USER => [config.uid, config.host_uid],
            ACL_GROUP => [config.gid, config.host_gid],
            _ => continue,
        };
        let (ids, id) = (ids.map(u32::to_le_bytes), &mut entry[4..]);
        if let Some(index) = ids.iter().position(|known| known == id) {
            id.copy_from_slice(&ids[1 - index]);
        }
    }
}

/// Reads any attribute, and gives an access control list the guest's ids.
pub(super) fn get(config: &Config, file: &HostFd, name: &[u8], to: Sink<'_>) -> Result<usize> {
    if name != ACCESS && name != DEFAULT {
        return file.attribute(name, to);
    }
    let mut list = vec![0; file.attribute(name, Sink::own(&mut []))?];
    let len = file.attribute(name, Sink::own(&mut list))?;
    list.truncate(len);
    translate(config, &mut list);
    to.fill(&list)
}

/// The reverse of [`get`].
pub(super) fn set(
    config: &Config,
    file: &HostFd,
    (name, value): (&[u8], Source<'_>),
    flags: u32,
) -> Result<()> {
    if name != ACCESS && name != DEFAULT {
        return file.set_attribute(name, value, flags);
    }
    let mut list = value.first(XATTR_SIZE_MAX)?;
    translate(config, &mut list);
    file.set_attribute(name, Source::own(&list), flags)
}
