//! Watching files. An instance is the host's, and its events name no path.

mod saving;

use super::host::HostObject;
use crate::base::accessor::{Accessor, READ};
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::owners::overriding;
use crate::vfs::saver::Saving;
use crate::vfs::{Appearance, File, Purpose};

syscalls! { File:
    inotify_init();
    inotify_init1(flags: WatcherFlags);
    inotify_add_watch(fd: Fd, path: PathArg, mask: WatchMask),
        partial("a directory that Sedge makes up reports nothing about its entries");
    inotify_rm_watch(fd: Fd, watch: i32);
}

flags! { WatcherFlags: u32 { IN_NONBLOCK, IN_CLOEXEC } }

flags! {
    WatchMask: u32 {
        IN_ACCESS, IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_CLOSE_NOWRITE, IN_OPEN, IN_MOVED_FROM,
        IN_MOVED_TO, IN_CREATE, IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF, IN_UNMOUNT, IN_Q_OVERFLOW,
        IN_IGNORED, IN_ONLYDIR, IN_DONT_FOLLOW, IN_EXCL_UNLINK, IN_MASK_CREATE, IN_MASK_ADD, IN_ISDIR,
        IN_ONESHOT,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inotify;

impl HostObject for Inotify {
    const NAME: &str = "inotify instance";

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        (host.anon_inode == b"inotify").then_some(Self)
    }

    fn saving() -> Saving {
        Saving::by::<Self>()
    }
}

/// The host can neither show them without giving them up, nor be given any.
pub(crate) fn has_events(file: &File) -> bool {
    file.downcast::<Inotify>().is_some() && file.host.unread_len() != Ok(0)
}

fn inotify_init(task: &Task) -> Result<Fd> {
    inotify_init1(task, WatcherFlags::empty())
}

fn inotify_init1(task: &Task, flags: WatcherFlags) -> Result<Fd> {
    let host = pal::file::directory::inotify(flags.known()?.0)?;
    task.files().install(File::new(host, Inotify), flags.contains(WatcherFlags::IN_CLOEXEC))
}

fn inotify_add_watch(task: &Task, fd: Fd, path: PathArg, mask: WatchMask) -> Result<i32> {
    if mask.known()?.is_empty() {
        return Err(EINVAL);
    }
    let watcher = task.file(fd)?;
    watcher.require::<Inotify>(EINVAL)?;
    let follows = !mask.contains(WatchMask::IN_DONT_FOLLOW);
    let watched = vfs::lookup(task, Fd::AT_FDCWD, &path.read()?, follows)?;
    if let Some(who) = Accessor::restricted(task) {
        who.check(task, &watched, READ)?;
    }
    let file = watched.filesystem(task).on_host(task, &watched, Purpose::Watch)?.ok_or(EACCES)?;
    let watch = overriding(task, &[(&file, b"")], || watcher.host.add_watch(&file.host, mask.0))?;
    // Without it, a snapshot searches the mounts.
    let _ = saving::note_path(task, &file.host);
    Ok(watch)
}

fn inotify_rm_watch(task: &Task, fd: Fd, watch: i32) -> Result<()> {
    let watcher = task.file(fd)?;
    watcher.require::<Inotify>(EINVAL).and_then(|_| watcher.host.remove_watch(watch))
}
