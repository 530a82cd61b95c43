//! The reasons for which `apply` refuses, all found before it changes anything.

use std::io;

use rustix::fs::{Access, AtFlags, StatxAttributes, StatxFlags, accessat, statx};
use rustix::io::Errno;
use sedge_libos::overlay::Stat;
use sedge_libos::overlay::state::Fingerprint;

use super::plan::{Plan, Reasons};
use super::status::permissions_for_host;
use crate::changes::differences::Change;
use crate::changes::tree::{Tree, below, is_directory, split};
use crate::changes::view::View;
use crate::host::as_path;

/// Whether nothing but a ctime tells them apart. A directory's entries are judged one by one.
pub fn looks_the_same(seen: Fingerprint, now: Fingerprint) -> bool {
    let are_directories = [seen, now].iter().all(|it| it.mode & libc::S_IFMT == libc::S_IFDIR);
    are_directories || Fingerprint { changed: seen.changed, ..now } == seen
}

fn is_unchanged(view: &View, change: &Change, old: &Stat, seen: Fingerprint) -> bool {
    let now = Fingerprint::of(old);
    if (now.mode, now.size) == (seen.mode, seen.size)
        && now != seen
        && let Some(is_same) = view.digests.is_as_seen(&seen, || view.open_lower(&change.path))
    {
        return is_same;
    }
    looks_the_same(seen, now)
        && !(is_directory(old) && change.aspects.mode && now.mode != seen.mode)
}

fn conflict(view: &View, change: &Change) -> Option<&'static str> {
    let seen = view.seen(&change.path);
    let Some(old) = &change.old else {
        let is_own = view.node(&change.path).ok()?.origin.as_ref() == Some(&change.path);
        return (is_own && seen.flatten().is_some()).then_some("has been removed on the host");
    };
    let sets_mode =
        |new: Stat| change.aspects.mode && permissions_for_host(&new) != old.mode & 0o7777;
    if !(change.is_replacement() || change.aspects.xattrs || change.new.is_some_and(sets_mode)) {
        return None;
    }
    match seen {
        None if view.shows(&change.path) => None,
        None | Some(None) if change.new.is_some() => Some("has been made on the host as well"),
        None | Some(None) => Some("would be removed, but the guest never saw it"),
        Some(Some(seen)) if is_unchanged(view, change, old, seen) => None,
        Some(Some(_)) => Some("has changed on the host"),
    }
}

/// Where the host has done something that the guest did not know of, and that would be undone.
pub fn conflicts(view: &View, changes: &[Change]) -> io::Result<Reasons> {
    let judge = |change: &Change| Some((change.path.clone(), conflict(view, change)?.into()));
    let mut found = Reasons::from_iter(changes.iter().filter_map(judge));
    for (path, origin) in view.lost.iter().filter(|(path, origin)| path != origin) {
        if view.lower_stat(path)?.is_none() {
            let to = as_path(path);
            found.insert((origin.clone(), format!("is gone, but the guest has named it {to:?}")));
        }
    }
    Ok(found)
}

/// What this user cannot do, even by force.
pub fn obstacles(host: &Tree, view: &View, plan: &Plan) -> io::Result<Reasons> {
    let (user, mut found) = (rustix::process::geteuid(), Reasons::new());
    let is_own = |uid| user.is_root() || uid == user.as_raw();
    let mut note = |path: &[u8], reason: &str| found.insert((path.to_vec(), reason.into()));
    if let Some(store) = &view.store
        && let Some(path) = plan.steps.keys().find(|&it| it == store || below(store, it).is_some())
    {
        note(path, "would be replaced, but holds the store");
    }
    let old = plan.steps.values().flat_map(|step| step.old.keys());
    for path in plan.steps.keys().chain(old) {
        let (directory, name) = host.parent(path)?;
        let above = rustix::fs::fstat(&directory)?;
        match accessat(&directory, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS) {
            Err(Errno::ACCESS) if is_own(above.st_uid) => {}
            Err(error) => _ = note(split(path).0, &format!("cannot be written: {error}")),
            Ok(()) => {}
        }
        let old = match statx(&directory, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::UID) {
            Err(Errno::NOENT) => continue,
            old => old?,
        };
        if old.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            note(path, "is a mount point");
        } else if old
            .stx_attributes
            .intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND)
        {
            note(path, "is immutable or append-only");
        } else if above.st_mode & libc::S_ISVTX != 0
            && !is_own(above.st_uid)
            && !is_own(old.stx_uid)
        {
            note(path, "is another user's, in a sticky directory");
        }
    }
    for (path, status) in &plan.after {
        let Ok(old) = host.stat(path) else { continue };
        let sets_mode = status.permissions.is_some_and(|new| new != old.mode & 0o7777);
        if old.file_type() == status.kind
            && (sets_mode || status.xattrs.is_some())
            && !is_own(old.uid)
        {
            note(path, "is another user's, so its mode and attributes cannot be set");
        }
    }
    Ok(found)
}
