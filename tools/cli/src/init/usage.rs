//! The paths that a traced run used, and how.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sedge_runtime::devices::{CLASSES, Class};

use crate::explain::is_bytecode_cache;
use crate::trace::{Call, Phase};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// It was looked at and not opened.
    Seen,
    Read,
    Written,
    /// Its name was made or removed.
    Entry,
}

pub(super) struct Usage {
    /// As the guest named them, links and all.
    pub paths: BTreeMap<PathBuf, Use>,
    /// What the guest would have made as a directory, had it not been there.
    pub wanted_directories: BTreeSet<PathBuf>,
    /// The classes of device whose netlink protocols it used.
    asked: BTreeSet<&'static str>,
    pub has_started: bool,
    start: SystemTime,
}

impl Usage {
    pub fn new(directory: &Path) -> Self {
        // Files are stamped from a clock that lags by up to a tick.
        let start = SystemTime::now() - Duration::from_millis(10);
        let paths = BTreeMap::from([(directory.into(), Use::Seen)]);
        let (wanted_directories, asked) = Default::default();
        Self { paths, wanted_directories, asked, has_started: false, start }
    }

    pub fn add_program(&mut self, path: &Path) {
        self.note(path.into(), Use::Read);
    }

    fn note(&mut self, path: PathBuf, how: Use) {
        let known = self.paths.entry(path).or_insert(how);
        *known = how.max(*known);
    }

    pub fn add(&mut self, call: &Call) {
        self.has_started = true;
        // An execve that works does not return.
        let executes = call.name.starts_with("execve");
        let found = call.error.as_deref() == Some("EEXIST")
            || call.error.as_deref() == Some("EINVAL") && call.name.starts_with("readlink");
        if (call.phase == Phase::Entry) != executes || call.error.is_some() && !found {
            return;
        }
        if call.name == "socket" {
            let is_asked = |class: &&Class| class.netlink.iter().any(|(_, name)| call.has(name));
            self.asked.extend(CLASSES.iter().filter(is_asked).map(|class| class.name));
        }
        let reads = executes
            || call.name == "connect"
            || call.name.starts_with("open") && !call.has("O_PATH");
        let how = match () {
            _ if found => Use::Seen,
            _ if call.changes_entry() => Use::Entry,
            _ if call.changes_file() && !call.name.contains("access") => Use::Written,
            _ if reads => Use::Read,
            _ => Use::Seen,
        };
        for (_, path) in call.paths() {
            if found && call.name.starts_with("mkdir") {
                self.wanted_directories.insert(path.clone());
            }
            // Opening with O_CREAT changes no directory if the file is there.
            let is_old = || call.name.starts_with("open") && path.exists() && !self.is_new(&path);
            let how = if how == Use::Entry && is_old() { Use::Written } else { how };
            if how < Use::Written || !is_bytecode_cache(&path) {
                self.note(path, how);
            }
        }
    }

    /// The classes of device whose nodes it opened, or about which it read.
    pub fn classes(&self) -> Vec<&'static str> {
        let opened = || self.paths.iter().filter(|(_, how)| **how >= Use::Read);
        let is_used = |class: &&Class| {
            self.asked.contains(class.name)
                || opened().filter_map(|(path, _)| path.to_str()).any(|it| class.brings(it))
        };
        CLASSES.iter().filter(is_used).map(|class| class.name).collect()
    }

    /// Whether the run made `path`, as far as its file system tells.
    pub fn is_new(&self, path: &Path) -> bool {
        path.symlink_metadata()
            .and_then(|about| about.created())
            .is_ok_and(|born| born >= self.start)
    }
}
