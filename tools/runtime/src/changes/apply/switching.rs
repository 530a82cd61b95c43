//! Puts what is staged in its place, and removes what goes. All of it can be done twice.

use std::collections::BTreeMap;
use std::io;

use rustix::fs::AtFlags;
use rustix::io::Errno;
use sedge_libos::overlay::state::Fingerprint;

use super::checks::looks_the_same;
use super::plan::{NO_XATTRS, Plan, Reasons, Step};
use super::staging::{Failure, at};
use super::status::{tolerate, unlock};
use crate::changes::tree::{Tree, if_there, is_directory, join, split};

/// All that lies at a path and below it.
fn survey(host: &Tree, path: &[u8]) -> Result<BTreeMap<Vec<u8>, Fingerprint>, Failure> {
    let (mut found, mut left) = (BTreeMap::new(), vec![path.to_vec()]);
    while let Some(path) = left.pop() {
        let Some(stat) = if_there(host.stat(&path)).map_err(at(&path))? else { continue };
        if is_directory(&stat) {
            left.extend(host.names(&path).map_err(at(&path))?.iter().map(|name| join(&path, name)));
        }
        found.insert(path, Fingerprint::of(&stat));
    }
    Ok(found)
}

/// Opens the directories again that a run may have locked before it was killed.
pub fn unlock_all(host: &Tree, plan: &Plan) -> Result<(), Failure> {
    let mut locked = plan.after.iter().filter(|(_, status)| status.permissions.is_some());
    locked.try_for_each(|(path, _)| unlock(host, path).map_err(at(path)))
}

/// Drops the steps that are done, and has the others remove what is there now. Returns where that
/// is not what they were planned for.
pub fn review(host: &Tree, plan: &mut Plan) -> Result<Reasons, Failure> {
    let mut found = Reasons::new();
    for (path, mut step) in std::mem::take(&mut plan.steps) {
        if let Some(staged) = &step.staged
            && if_there(host.stat(staged)).map_err(at(staged))?.is_none()
        {
            let now = if_there(host.stat(&path)).map_err(at(&path))?;
            if now.is_none_or(|now| step.old.get(&path).is_some_and(|old| old.inode == now.inode)) {
                found.insert((
                    path,
                    "cannot be made, since its staged copy has been removed".into(),
                ));
            }
            continue;
        }
        let now = survey(host, &path)?;
        let is_foreseen =
            |path, now| step.old.get(path).is_some_and(|&old| looks_the_same(old, now));
        let changed = now.iter().filter(|&(path, &now)| !is_foreseen(path, now));
        found.extend(
            changed.map(|(path, _)| (path.clone(), "has changed since apply began".into())),
        );
        step.old = now;
        plan.steps.insert(path, step);
    }
    Ok(found)
}

fn remove(host: &Tree, path: &[u8], flags: AtFlags) -> io::Result<()> {
    let (directory, name) = host.parent(path)?;
    tolerate(Errno::NOENT, rustix::fs::unlinkat(directory, name, flags)).map(drop)
}

fn take(host: &Tree, path: &[u8], step: &Step) -> Result<(), Failure> {
    let is_tree = |old: &Fingerprint| old.mode & libc::S_IFMT == libc::S_IFDIR;
    let staged = step.staged.as_deref().map(|staged| host.stat(staged).map_err(at(staged)));
    // One file takes another's place in a single rename.
    if staged.transpose()?.is_none_or(|new| is_directory(&new)) || step.old.values().any(is_tree) {
        for (path, _) in step.old.iter().filter(|(_, old)| is_tree(old)) {
            unlock(host, path).map_err(at(path))?;
        }
        for (path, old) in step.old.iter().rev() {
            let flags = if is_tree(old) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            remove(host, path, flags).map_err(at(path))?;
        }
    }
    let Some(staged) = &step.staged else { return Ok(()) };
    let rename = || {
        let (directory, name) = host.parent(staged)?;
        rustix::fs::renameat(&directory, name, &directory, split(path).1)?;
        // Between two names of one file, a rename does nothing.
        remove(host, staged, AtFlags::empty())
    };
    rename().map_err(at(path))
}

/// It follows a [`review`].
pub fn switch(host: &Tree, plan: &mut Plan) -> Result<(), Failure> {
    // A file that moves has its new name before it loses the old one.
    let mut steps = Vec::from_iter(&plan.steps);
    steps.sort_by_key(|(_, step)| (step.staged.is_none(), !step.old.is_empty()));
    steps.into_iter().try_for_each(|(path, step)| take(host, path, step))?;
    for (path, status) in plan.after.iter().rev() {
        if !status.set(host, path).map_err(at(path))? {
            plan.omissions.insert((path.clone(), NO_XATTRS.into()));
        }
    }
    Ok(())
}
