//! One overlay with its changes, from a store or from an instance that runs.

use std::io;
use std::path::{Path, PathBuf};

use sedge_libos::overlay::state::{State, UPPER};
use sedge_libos::overlay::{Lower, Stat};

use super::differences::{Change, differences};
use super::store::{StoredOverlay, config_for};
use super::tree::within;
use super::view::View;
use crate::control::LiveOverlay;
use crate::error::{Result, cannot};
use crate::host::{as_path, io_error};

/// An overlay that has changes. A file's time alone does not count as one.
pub struct ChangedOverlay {
    /// Where the guest sees it.
    pub path: PathBuf,
    /// The host's directory that lies beneath it, unless that is an image.
    pub directory: Option<PathBuf>,
    /// Its files, as they were and as they are.
    pub view: View,
    /// Each directory before what lies in it.
    pub changes: Vec<Change>,
}

impl ChangedOverlay {
    fn new(path: &Path, directory: Option<&Path>, view: View) -> Result<Option<Self>> {
        let mut changes = differences(&view)?;
        changes.retain(|change| !change.is_time_only());
        let (path, directory) = (path.into(), directory.map(PathBuf::from));
        Ok((!changes.is_empty()).then_some(Self { path, directory, view, changes }))
    }

    /// `None` if it has no change. Its view lasts no longer than the store's lock.
    pub fn stored(overlay: &StoredOverlay) -> Result<Option<Self>> {
        Self::new(&overlay.path, overlay.base.directory(), View::open(overlay)?)
    }

    /// `states` is what a guest has read from `/dev/sedge/changes`, and may lie.
    pub(crate) fn live(overlay: &LiveOverlay, states: &[u8]) -> Result<Option<Self>> {
        let LiveOverlay { path, source, lower: spec, ids } = overlay;
        let states: Vec<(&[u8], &[u8])> = postcard::from_bytes(states).unwrap_or_default();
        let state = states.iter().find(|it| it.0 == path).and_then(|it| State::from_bytes(it.1));
        let (path, directory) = (as_path(path), as_path(&spec.directory));
        let state = state.ok_or_else(|| {
            cannot("list the changes in", path, io::Error::other("their record is damaged"))
        })?;
        let lower = Lower::open(spec, &config_for(*ids))
            .map_err(|error| cannot("open", directory, io_error(error)))?;
        let (upper, directory) =
            (as_path(source).join(UPPER), spec.index.is_none().then_some(directory));
        let mut view = View::with_changes(lower, &upper, state)?.without_store(&upper, directory);
        view.is_live = true;
        Self::new(path, directory, view)
    }

    /// What was read about a change from [`Self::view`], or `None` if a guest that still runs has
    /// since removed or replaced the file.
    pub fn unless_outdated<T>(
        &self,
        change: &Change,
        read: io::Result<T>,
    ) -> io::Result<Option<T>> {
        let is_outdated = |error: &io::Error| {
            let kind = |stat: Option<Stat>| stat.map(|stat| stat.file_type());
            error.kind() == io::ErrorKind::NotFound
                || kind(self.view.stat(&change.path).ok()) != kind(change.new)
        };
        match read {
            Err(error) if self.view.is_live && is_outdated(&error) => Ok(None),
            read => read.map(Some),
        }
    }

    /// The guest's path of one of its changes.
    pub fn path_of(&self, change: &Change) -> PathBuf {
        as_path(&within(&self.path, &change.path)).into()
    }
}
