//! Makes a store's changes in the host's directories.
//!
//! First all is checked. Then, for each overlay, the plan goes into the journal, what is new is
//! staged beside its place, the journal says so, the names are switched, and the overlay is
//! emptied. After a kill, the next run finishes a plan that was staged, and undoes any other.

mod checks;
mod plan;
mod staging;
mod status;
mod switching;

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use self::plan::{Plan, Reasons};
use self::staging::Failure;
use super::differences::{Change, differences};
use super::store::{JOURNAL, Store};
use super::tree::Tree;
use super::view::View;
use crate::error::{Error, Result, cannot};
use crate::host::as_path;

/// Something to say of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The host's path.
    pub path: PathBuf,
    /// The rest of a sentence that starts with the path.
    pub text: String,
}

/// What [`apply`] has done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Applied {
    /// The host's directories that have their changes now, each with how many.
    pub directories: Vec<(PathBuf, usize)>,
    /// What they have not got, such as set-ID bits.
    pub omissions: Vec<Remark>,
    /// Where the host's own work would be lost. With any of these, the rest was refused.
    pub conflicts: Vec<Remark>,
    /// What this user cannot do, even by force. With any of these, the rest was refused.
    pub obstacles: Vec<Remark>,
    /// Whether it was refused with a directory half done, by an earlier run that was killed.
    pub is_half_done: bool,
    /// The guest's paths of the images, whose changes stay in the store.
    pub images: Vec<PathBuf>,
}

impl Applied {
    /// Whether there were conflicts or obstacles.
    pub fn is_refused(&self) -> bool {
        !self.conflicts.is_empty() || !self.obstacles.is_empty()
    }
}

/// One of the host's directories.
struct Target {
    directory: PathBuf,
    host: Tree,
    /// Open for reading, which the last change may forbid.
    root: OwnedFd,
}

impl Target {
    fn of(store: &Store, number: usize) -> Result<Option<Self>> {
        let overlay = store.overlays().get(number);
        let Some(directory) = overlay.and_then(|it| it.base.directory()) else { return Ok(None) };
        let failed = |error| cannot("open", directory, error);
        let host = Tree::at(directory).map_err(failed)?;
        let root = host.open(b"", OFlags::DIRECTORY).map_err(failed)?;
        Ok(Some(Self { directory: directory.into(), host, root }))
    }

    fn path(&self, path: &[u8]) -> PathBuf {
        if path.is_empty() { self.directory.clone() } else { self.directory.join(as_path(path)) }
    }

    fn remarks(&self, reasons: Reasons) -> impl Iterator<Item = Remark> {
        reasons.into_iter().map(|(path, text)| Remark { path: self.path(&path), text })
    }

    fn failed_to(&self, verb: &'static str) -> impl Fn(Failure) -> Error {
        move |(path, error)| cannot(verb, &self.path(&path), error)
    }

    /// Nothing may be given up until what takes its place would outlast a power cut.
    fn sync(&self) -> Result<()> {
        rustix::fs::syncfs(&self.root)
            .map_err(|error| cannot("write", &self.directory, error.into()))
    }
}

/// All that it takes to apply one overlay.
type Checked = (Target, View, Vec<Change>, Plan);

struct Run {
    store: Store,
    journal: PathBuf,
    is_forced: bool,
    applied: Applied,
}

/// Makes the changes that a store holds for the host's directories, and takes them out of it.
///
/// With `force`, the guest's version wins where the host has changed as well.
pub fn apply(store: &Path, force: bool) -> Result<Applied> {
    let store = Store::open_to_apply(store)?;
    let journal = store.path().join(JOURNAL);
    let mut run = Run { store, journal, is_forced: force, applied: Applied::default() };
    run.resume()?;
    if !run.applied.is_refused() {
        for (target, view, changes, plan) in run.check()? {
            if !run.applied.is_refused() {
                run.carry_out(&target, &view, &changes, plan)?;
            }
        }
    }
    Ok(run.applied)
}

impl Run {
    fn resume(&mut self) -> Result<()> {
        let failed = |error| cannot("read", &self.journal, error);
        let Some(mut plan) = Plan::read(&self.journal).map_err(failed)? else { return Ok(()) };
        let target = Target::of(&self.store, plan.overlay)?;
        let target = target.ok_or_else(|| failed(std::io::Error::other("it is damaged")))?;
        if !plan.is_staged {
            return self.undo(&target, &plan);
        }
        switching::unlock_all(&target.host, &plan).map_err(target.failed_to("change"))?;
        self.applied.is_half_done = !self.review(&target, &mut plan)?;
        if self.applied.is_half_done { Ok(()) } else { self.finish(&target, plan) }
    }

    fn check(&mut self) -> Result<Vec<Checked>> {
        let mut all = Vec::new();
        for (number, overlay) in self.store.overlays().iter().enumerate() {
            let Some(target) = Target::of(&self.store, number)? else {
                self.applied.images.push(overlay.path.clone());
                continue;
            };
            let view = View::open(overlay)?;
            let changes = differences(&view)?;
            let failed = |error| cannot("check", &target.directory, error);
            let plan = Plan::new(number, &view, &changes, &target.host).map_err(failed)?;
            if !self.is_forced {
                let conflicts = checks::conflicts(&view, &changes).map_err(failed)?;
                self.applied.conflicts.extend(target.remarks(conflicts));
            }
            let obstacles = checks::obstacles(&target.host, &view, &plan).map_err(failed)?;
            self.applied.obstacles.extend(target.remarks(obstacles));
            all.push((target, view, changes, plan));
        }
        Ok(all)
    }

    /// Says whether the plan may go on.
    fn review(&mut self, target: &Target, plan: &mut Plan) -> Result<bool> {
        let found = switching::review(&target.host, plan).map_err(target.failed_to("check"))?;
        if !self.is_forced {
            self.applied.conflicts.extend(target.remarks(found));
        }
        Ok(!self.applied.is_refused())
    }

    fn note(&self, plan: &Plan) -> Result<()> {
        plan.write(&self.journal).map_err(|error| cannot("write", &self.journal, error))
    }

    fn close_journal(&self) -> Result<()> {
        fs::remove_file(&self.journal).map_err(|error| cannot("remove", &self.journal, error))
    }

    fn carry_out(
        &mut self,
        target: &Target,
        view: &View,
        changes: &[Change],
        mut plan: Plan,
    ) -> Result<()> {
        if changes.is_empty() {
            self.applied.directories.push((target.directory.clone(), 0));
            return self.store.reset(plan.overlay);
        }
        self.note(&plan)?;
        let mut prepare = || {
            staging::stage(&target.host, view, changes, &mut plan)
                .map_err(target.failed_to("make"))?;
            target.sync()?;
            let mut reviewed = plan.clone();
            let may_go_on = self.review(target, &mut reviewed)?;
            Ok(may_go_on.then_some(Plan { is_staged: true, ..reviewed }))
        };
        match prepare() {
            Ok(Some(staged)) => self.note(&staged).and_then(|()| self.finish(target, staged)),
            stopped => self.undo(target, &plan).and(stopped.map(drop)),
        }
    }

    fn undo(&self, target: &Target, plan: &Plan) -> Result<()> {
        staging::undo(&target.host, plan).map_err(target.failed_to("remove"))?;
        self.close_journal()
    }

    fn finish(&mut self, target: &Target, mut plan: Plan) -> Result<()> {
        switching::switch(&target.host, &mut plan).map_err(target.failed_to("change"))?;
        target.sync()?;
        self.store.reset(plan.overlay)?;
        self.close_journal()?;
        self.applied.directories.push((target.directory.clone(), plan.count));
        self.applied.omissions.extend(target.remarks(plan.omissions));
        Ok(())
    }
}
