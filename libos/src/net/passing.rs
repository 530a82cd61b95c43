//! Fds that travel over Unix sockets.
//!
//! Only the host fd travels. The receiver works out the rest of the [`File`] from the host's name
//! for it. Where that would go wrong, the sender leaves a note under the file's identity.

use sedge_pal::fd::{Inherited, Stat};

use crate::config::MountSpec;
use crate::fd::Kind;
use crate::notes::{self, digest};
use crate::prelude::*;
use crate::syscall::unsupported;
use crate::vfs::{self, Origin};

/// What both ends can see of a file.
struct Appearance {
    stat: Stat,
    host_name: Vec<u8>,
    /// Such an fd is plain even where one that is open on the same file is not.
    is_path: bool,
}

impl Appearance {
    fn of(host: &HostFd) -> Result<Self> {
        let is_path = host.status_flags()? & libc::O_PATH as u32 != 0;
        Ok(Self { stat: host.stat()?, host_name: host.host_name().unwrap_or_default(), is_path })
    }

    fn note_name(&self) -> String {
        // Eventfds, timerfds and their like share one inode, and differ in name.
        let class = if self.host_name.starts_with(b"anon_inode:") {
            digest(&self.host_name)
        } else {
            self.is_path.into()
        };
        format!("passed.{:x}.{:x}.{class:x}", self.stat.device, self.stat.inode)
    }

    /// The mount with the longest source that holds the file.
    fn likely_origin(&self, task: &Task) -> Origin {
        let mut origin = Origin::default();
        if self.host_name.starts_with(b"/memfd:") {
            return origin;
        }
        let depth = |(index, mount): (usize, &MountSpec)| {
            Some((
                vfs::strip_directory(&self.host_name, mount.source.host_path()?)?.len(),
                index as u32,
            ))
        };
        origin.mount =
            task.config().mounts.iter().enumerate().filter_map(depth).min().map(|(_, index)| index);
        let anchor = task.world().mounts.recognise(origin, self.stat.identity());
        anchor.map_or(origin, |anchor| anchor.node.origin())
    }
}

/// Prepares for whichever process will receive `file`.
pub(super) fn announce(task: &Task, file: &File) -> Result<()> {
    let appearance = Appearance::of(&file.host)?;
    let name = appearance.note_name();
    if matches!(file.kind, Kind::Plain) && file.origin == appearance.likely_origin(task) {
        notes::remove(task, name.as_bytes());
        return Ok(());
    }
    let (note, further_fds) =
        Inherited::record(|| postcard::to_allocvec(&(&file.kind, file.origin)));
    match note {
        Ok(note) if further_fds.numbers().is_empty() => notes::write(task, name.as_bytes(), &note),
        _ => Err(unsupported(task, format_args!("kind of fd in SCM_RIGHTS"), EOPNOTSUPP)),
    }
}

/// The file that a host fd was to its sender.
pub(super) fn recognise(task: &Task, host: HostFd) -> File {
    let Ok(appearance) = Appearance::of(&host) else { return File::new(host, Kind::Plain) };
    let note = notes::read(task, appearance.note_name().as_bytes()).ok();
    let (kind, origin) = note
        .and_then(|note| postcard::from_bytes(&note).ok())
        .unwrap_or_else(|| (Kind::Plain, appearance.likely_origin(task)));
    File { host, kind, origin }
}
