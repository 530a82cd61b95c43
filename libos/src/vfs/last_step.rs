//! The last name of a walk, for a caller whose rights the LibOS judges.

use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH};
use sedge_pal::fd::Stat;
use sedge_pal::file::path::OpenHow;

use super::context::Context;
use super::dentry::Dentry;
use super::filesystem::{Component, Intent, Mutability, Step, has};
use crate::base::accessor::Accessor;
use crate::base::prelude::*;

impl Dentry {
    /// What has this name in the directory. A link is not followed.
    pub(super) fn child(&self, task: &impl Context, name: &[u8]) -> Result<Self> {
        let name = Component { name, as_last: Some(name), follows: false };
        let intent = Intent { how: OpenHow::new(O_PATH | O_NOFOLLOW), followed: &[] };
        match self.filesystem(task).lookup(task, self, name, intent)? {
            Step::Opened(file) => Ok(file.into()),
            Step::Reached(dentry) => Ok(dentry),
            Step::Link(_) => Err(ELOOP),
        }
    }
}

/// [`super::FileSystem::lookup`] that opens or makes nothing that `who` may not. What it only
/// reaches has yet to be checked.
#[inline(never)]
pub(super) fn last_step(
    task: &impl Context,
    who: Accessor,
    directory: &Dentry,
    name: Component<'_>,
    intent: Intent<'_>,
    is_program: bool,
) -> Result<Step> {
    let (filesystem, how) = (directory.filesystem(task), intent.how);
    let lookup = |how| filesystem.lookup(task, directory, name, Intent { how, ..intent });
    let check_squatter = |file: &Dentry| match has(how, O_CREAT) {
        true => who.check_squatter(&directory.stat(task)?, &file.stat(task)?),
        false => Ok(()),
    };
    let check_create = || match directory.mutability(task) {
        Mutability::Writable => who.check_create(task, directory),
        _ => Ok(()),
    };
    if has(how, O_CREAT) && name.as_last != Some(name.name) {
        return lookup(how);
    } else if has(how, O_CREAT | O_EXCL) {
        let exists = |refusal| match directory.child(task, name.name) {
            Ok(_) => EEXIST,
            Err(ENOENT) => refusal,
            Err(error) => error,
        };
        return check_create().map_err(exists).and_then(|()| lookup(how));
    }
    let probe = OpenHow::new(O_PATH | how.flags as i32 & (O_NOFOLLOW | O_DIRECTORY));
    loop {
        return match lookup(probe) {
            Ok(Step::Opened(file)) if !has(how, O_PATH) => {
                let found = Dentry::from(file);
                check_squatter(&found)?;
                who.check_open(task, &found, how, is_program).and_then(|()| lookup(how))
            }
            Ok(Step::Reached(found)) => check_squatter(&found).map(|()| Step::Reached(found)),
            Ok(Step::Link(link)) => {
                let status =
                    || -> Option<Stat> { directory.child(task, name.name).ok()?.stat(task).ok() };
                who.check_follow(&directory.stat(task)?, status).map(|()| Step::Link(link))
            }
            Err(ENOENT) if has(how, O_CREAT) => {
                check_create()?;
                match lookup(OpenHow { flags: how.flags | O_EXCL as u64, ..how }) {
                    Err(EEXIST) => continue,
                    created => created,
                }
            }
            step => step,
        };
    }
}
