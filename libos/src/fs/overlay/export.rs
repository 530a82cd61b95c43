//! Writing down what an overlay's records say, by paths. Nothing else changes the overlay meanwhile.

use alloc::collections::{BTreeMap, BTreeSet};

use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::file::transfer::Flush;

use super::copy_up::{OMIT, remove};
use super::layers::{Layers, Overlay, below, is_dots, optional, split};
use super::lower::open_beneath;
use super::records::{Flags, Records, Run, has_other_names};
use super::state::{Entry, Origin, STATE, State};
use crate::base::config::{Config, MountSpec};
use crate::base::inode_table::InodeTable;
use crate::base::owners::{Owners, file_capabilities};
use crate::base::prelude::*;
use crate::vfs::entries_of;

/// Each entry has its whole path, so a tree's cost grows with the square of its depth.
const LONGEST_PATH: usize = 32 << 10;

/// Whether the instance that had this table got as far as to use the overlay with this number.
pub fn has_run(table: &InodeTable, number: u32) -> Result<bool> {
    table.check()?;
    Ok(Records(table, number).run()?.is_some())
}

/// Writes the state of an overlay that [`has_run`], once its instance has ended. `ESTALE` says that
/// its directory is not the one that was used.
pub fn export(spec: &MountSpec, config: &Config, table: &InodeTable) -> Result<State> {
    let (mut layers, directory) = Layers::open(spec, config)?;
    let run = Overlay::new(&layers, table).records.run()?.ok_or(EINVAL)?;
    if run.identity.1 != layers.upper_identity.1 {
        return Err(ESTALE);
    }
    layers.ids = run.ids;
    let mut state = Overlay::new(&layers, table).state(run)?;
    state.drop_unchanged();
    write(&directory, STATE, &state.to_bytes()).map(|()| state)
}

/// Removes what an overlay's state says is of no use. Call it once the table of its run is gone.
pub fn clean(spec: &MountSpec, config: &Config, state: &State) -> Result<()> {
    Layers::open(spec, config)?.0.clean(state)
}

impl Layers {
    pub(super) fn clean(&self, state: &State) -> Result<()> {
        // Whatever stays is never seen.
        for (directory, name) in state.unused.iter().map(|path| split(path)) {
            let directory = open_beneath(&self.upper, directory, libc::O_PATH);
            let _ = directory.and_then(|directory| {
                let modified = directory.stat()?.modified;
                remove(Name { directory: &directory, name })?;
                directory.set_times(Some(&[OMIT, modified]))
            });
        }
        for name in open_beneath(&self.work, b"", libc::O_RDONLY)?.entry_names()? {
            let _ = remove(Name { directory: &self.work, name: &name });
        }
        Ok(())
    }
}

/// Replaces a file in one step.
pub(super) fn write(directory: &HostFd, name: &str, bytes: &[u8]) -> Result<()> {
    let draft = format!("{name}.new");
    let draft = Name { directory, name: draft.as_bytes() };
    optional(remove(draft))?;
    let how =
        OpenHow { mode: 0o600, ..OpenHow::new(libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL) };
    let file = path::open_own_at(directory, draft.name, how)?;
    file.write_all(bytes)?;
    file.set_mode(0o600)?;
    file.flush(Flush::Data)?;
    draft.rename(Name { directory, name: name.as_bytes() }, 0)?;
    open_beneath(directory, b"", libc::O_RDONLY)?.flush(Flush::File)
}

impl State {
    /// The lower path that an entry has taken the place of, if its directory has an origin.
    pub(super) fn covered_by(&self, path: &[u8]) -> Option<Vec<u8>> {
        let (directory, name) = split(path);
        let origin = self.entries.get(directory).filter(|_| !path.is_empty())?.origin.as_ref()?;
        Some(below(&origin.path, name))
    }

    /// Leaves out the stubs that only a run needed, and the names that came and went.
    pub(super) fn drop_unchanged(&mut self) {
        let (mut needed, mut covered) = (BTreeSet::new(), BTreeSet::new());
        for path in Vec::from_iter(self.entries.keys().rev().cloned()) {
            let is_pristine = self.entries[&path].origin.as_ref().is_some_and(|it| it.is_pristine);
            let lower = self.covered_by(&path);
            if is_pristine && !needed.contains(&path) {
                lower.map(|lower| self.hidden.remove(&lower));
                self.entries.remove(&path);
                self.unused.extend(Some(path).filter(|path| !path.is_empty()));
            } else {
                covered.extend(lower);
                needed.insert(split(&path).0.to_vec());
            }
        }
        self.hidden.retain(|path, base| base.is_some() || covered.contains(path));
        if self.entries.is_empty() {
            self.hidden.clear();
        }
    }
}

impl Overlay<'_> {
    /// With every stub, also those that show no change.
    pub fn state(&self, run: Run) -> Result<State> {
        self.place_other_names()?;
        let names = self.records.names()?.map(|name| (name.path(), name.fingerprint()));
        let hidden = names.collect();
        let (mut state, mut waiting) = (State { hidden, ..State::default() }, vec![Vec::new()]);
        while let Some(path) = waiting.pop() {
            if state.covered_by(&path).is_some_and(|lower| !state.hidden.contains_key(&lower)) {
                state.unused.push(path);
                continue;
            }
            if path.len() > LONGEST_PATH {
                return Err(ENAMETOOLONG);
            }
            // A guest that is running may have removed it since its directory was listed.
            let Some(file) = optional(open_beneath(&self.layers.upper, &path, libc::O_PATH))?
            else {
                continue;
            };
            let stat = file.stat()?;
            let entry = self.entry(run, &file, &stat)?;
            if stat.is_directory() {
                let all = open_beneath(&file, b"", libc::O_RDONLY).and_then(|it| entries_of(&it));
                let all = optional(all)?.unwrap_or_default();
                waiting.extend(
                    all.iter().filter(|it| !is_dots(&it.name)).map(|it| below(&path, &it.name)),
                );
            }
            state.entries.insert(path, entry);
        }
        Ok(state)
    }

    /// The stubs of files that have lost their names and may be open, by their names in the work directory.
    pub fn unnamed(&self, run: Run) -> Result<State> {
        let mut state = State::default();
        for inode in
            self.records.inodes()?.filter(|it| it.stub().is_some() && !it.has(Flags::DIRECTORY))
        {
            let file = self.open_work(inode, libc::O_PATH)?;
            if let stat @ Stat { links: 1, .. } = file.stat()? {
                state.entries.insert(inode.work_name().into(), self.entry(run, &file, &stat)?);
            }
        }
        Ok(state)
    }

    /// Afterwards the host's user can read it.
    fn entry(&self, run: Run, file: &HostFd, stat: &Stat) -> Result<Entry> {
        let (table, identity) = (self.records.0, (run.identity.0, stat.inode));
        let plain = Owners { uid: run.ids.0, gid: run.ids.1, mode: stat.mode, special_device: 0 };
        let owners = Owners::recorded(table, identity)?.unwrap_or(plain);
        let needed = match stat.file_type() {
            libc::S_IFDIR => 0o700,
            libc::S_IFREG => 0o400,
            _ => 0,
        };
        let mode = stat.mode & !(libc::S_ISUID | libc::S_ISGID) | needed;
        if mode != stat.mode {
            owners.record(table, identity)?;
            file.set_mode(mode & 0o7777)?;
        }
        let origin = self.records.origin_of(stat.inode, stat.mode)?.map(|inode| Origin {
            path: inode.path(),
            is_hollow: owners.mode & libc::S_IFMT == libc::S_IFREG
                && !inode.has(Flags::HAS_CONTENT),
            is_pristine: !inode.has(Flags::HAS_STATUS),
        });
        Ok(Entry {
            owners,
            is_mode_recorded: owners.mode != mode,
            capabilities: file_capabilities(table, identity)?,
            origin,
        })
    }

    /// A change to a file is one to each of its names, and only the records know that.
    fn place_other_names(&self) -> Result<()> {
        let mut wanted = BTreeMap::new();
        for inode in self.records.inodes()?.filter(|inode| inode.has(Flags::CHANGED)) {
            let lower = self.layers.lower.stat(&inode.path()).ok().filter(has_other_names);
            let left =
                lower.map(|stat| (stat.inode, stat.links.saturating_sub(inode.links_taken())));
            wanted.extend(left.filter(|&(_, left)| left > 0));
        }
        let mut waiting = vec![Vec::new()];
        while let Some(directory) = waiting.pop().filter(|_| !wanted.is_empty()) {
            for entry in self.layers.lower.list(&directory).unwrap_or_default() {
                let path = below(&directory, &entry.name);
                if let Some(left) = wanted.get_mut(&entry.inode)
                    && self.records.name(&path)?.is_none()
                {
                    optional(self.place(&path))?;
                    *left -= 1;
                    (*left == 0).then(|| wanted.remove(&entry.inode));
                } else if matches!(entry.mode & libc::S_IFMT, libc::S_IFDIR | 0) {
                    waiting.push(path);
                }
            }
        }
        Ok(())
    }
}
