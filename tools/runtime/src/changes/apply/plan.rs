//! What `apply` is going to do in one directory, and the journal that holds it meanwhile.
//!
//! These types are a file format, which only a new [`MAGIC`] with a migration may change.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;

use sedge_libos::overlay::state::Fingerprint;
use serde::{Deserialize, Serialize};

use super::status::{Status, is_device, is_set_id, permissions_for_host, split_xattrs};
use crate::changes::differences::Change;
use crate::changes::tree::{Tree, below, if_there, is_directory, join, split};
use crate::changes::view::View;
use crate::host::io_error;

const MAGIC: &[u8] = b"sedge apply 1\n";

/// Paths, each with a reason that goes on from the name.
pub type Reasons = BTreeSet<(Vec<u8>, String)>;

pub const NO_XATTRS: &str = "lacks extended attributes that its file system does not take";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Its number in the store.
    pub overlay: usize,
    /// Whether all is staged. Until then nothing of the host's is gone, and the plan can be undone.
    pub is_staged: bool,
    /// By the path that gets a new inode, or none. No step lies below another.
    pub steps: BTreeMap<Vec<u8>, Step>,
    /// The directories that the steps are in, as they were.
    pub before: BTreeMap<Vec<u8>, Status>,
    /// What is set last.
    pub after: BTreeMap<Vec<u8>, Status>,
    /// What the host does not get.
    pub omissions: Reasons,
    /// How many names differ in more than their time.
    pub count: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Step {
    /// The name beside the path under which the new file or tree is built. It is gone once the
    /// step is done.
    pub staged: Option<Vec<u8>>,
    /// All that goes.
    pub old: BTreeMap<Vec<u8>, Fingerprint>,
}

impl Plan {
    /// Adds what a change needs. They come in the order of `differences`, and `top` is the step
    /// of the last.
    fn add<'a>(
        &mut self,
        view: &View,
        change: &'a Change,
        top: &mut Option<&'a [u8]>,
        prefix: &str,
    ) -> io::Result<()> {
        let path = &change.path;
        let mut omit = |reason: &str| self.omissions.insert((path.clone(), reason.into()));
        if change.aspects.owners {
            omit("keeps the owners that it has on the host");
        }
        if view.capabilities(path).is_some() {
            omit("gets no capabilities");
        }
        match &change.new {
            Some(new) if is_device(new) && change.is_replacement() => {
                omit("is a device, and is not made")
            }
            Some(new) if is_set_id(new) && (change.is_replacement() || change.aspects.mode) => {
                omit("gets no set-ID bit")
            }
            _ => false,
        };
        if !change.is_replacement() {
            return self.add_status(view, change);
        }
        let is_top = top.is_none_or(|top| below(path, top).is_none());
        let top = if is_top { top.insert(path) } else { top.get_or_insert(path) };
        let number = self.steps.len();
        let step = self.steps.entry(top.to_vec()).or_default();
        step.old.extend(change.old.map(|old| (path.clone(), Fingerprint::of(&old))));
        if let Some(new) = change.new.filter(|new| !is_device(new)) {
            step.staged
                .get_or_insert_with(|| join(split(top).0, format!("{prefix}{number}").as_bytes()));
            if is_directory(&new) {
                let permissions = Some(permissions_for_host(&new));
                let times = Some([new.accessed, new.modified]);
                self.after.insert(path.clone(), Status { permissions, times, ..Status::of(&new) });
            }
        }
        Ok(())
    }

    /// For an inode that stays.
    fn add_status(&mut self, view: &View, change: &Change) -> io::Result<()> {
        let Change { path, old: Some(old), new: Some(new), aspects, .. } = change else {
            return Ok(());
        };
        let mut status = Status::of(new);
        if aspects.xattrs {
            let (wanted, mut others) = split_xattrs(view.xattrs(path)?);
            others.retain(|(name, _)| name.starts_with(b"system."));
            let held = view.lower().xattrs(path).map_err(io_error).map(split_xattrs).ok();
            if held
                .is_some_and(|(_, held)| BTreeSet::from_iter(held) != BTreeSet::from_iter(others))
            {
                self.omissions
                    .insert((path.clone(), "keeps the ACL that it has on the host".into()));
            }
            (status.xattrs, status.permissions) = (Some(wanted), Some(old.mode & 0o7777));
        }
        if aspects.mode {
            status.permissions = Some(permissions_for_host(new));
        }
        // A time is no reason to refuse: one that the host has moved stays.
        let is_as_seen = |seen: Fingerprint| seen.modified == Fingerprint::of(old).modified;
        if aspects.time && view.seen(path).is_none_or(|seen| seen.is_some_and(is_as_seen)) {
            status.times = Some([old.accessed, new.modified]);
        } else if !aspects.time && is_directory(old) {
            status.times = Some([old.accessed, old.modified]);
        }
        self.after.insert(path.clone(), status);
        Ok(())
    }

    pub fn new(overlay: usize, view: &View, changes: &[Change], host: &Tree) -> io::Result<Self> {
        let count = changes.iter().filter(|change| !change.is_time_only()).count();
        let (mut this, mut top) = (Self { overlay, count, ..Self::default() }, None);
        let prefix = format!(".sedge-apply-{:016x}-", RandomState::new().hash_one(0));
        for change in changes {
            this.add(view, change, &mut top, &prefix)?;
        }
        for directory in BTreeSet::from_iter(this.steps.keys().map(|path| split(path).0)) {
            let stat = host.stat(directory)?;
            let before = Status {
                permissions: (stat.mode & 0o700 != 0o700).then_some(stat.mode & 0o7777),
                times: Some([stat.accessed, stat.modified]),
                ..Status::of(&stat)
            };
            let after = this.after.entry(directory.to_vec()).or_insert_with(|| before.clone());
            after.permissions = after.permissions.or(before.permissions);
            this.before.insert(directory.to_vec(), before);
        }
        Ok(this)
    }

    pub fn read(journal: &Path) -> io::Result<Option<Self>> {
        let decode = |bytes: Vec<u8>| postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok();
        let damaged = || io::Error::other("it is damaged, or of a newer Sedge");
        if_there(fs::read(journal))?.map(|bytes| decode(bytes).ok_or_else(damaged)).transpose()
    }

    /// It is on the disk, whole, when this returns.
    pub fn write(&self, journal: &Path) -> io::Result<()> {
        let draft = journal.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&postcard::to_extend(self, MAGIC.to_vec()).map_err(io::Error::other)?)?;
        file.sync_all()?;
        fs::rename(draft, journal)?;
        File::open(journal.with_file_name("."))?.sync_all()
    }
}
