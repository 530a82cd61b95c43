//! Making an overlay's records from its state: at the start of a run, and in a restored instance.

use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;

use super::export::write;
use super::layers::{optional, split, upper_number};
use super::lower::open_beneath;
use super::mount::Mount;
use super::records::{Flags, Inode, Run, id_of_inode, id_of_path};
use super::state::{Entry, Fingerprint, Origin, STATE, State};
use crate::base::abi::Quoted;
use crate::base::owners::record_file_capabilities;
use crate::base::path::strip_directory;
use crate::base::prelude::*;
use crate::base::state::{About, Outcome};
use crate::process::Task;

/// The option of a mount that has the host paths which it must not show, with a NUL after each.
pub const CONCEALED: &str = "concealed";

/// Where a snapshot's state lies in the work directory, and that of the stubs which have no name.
const SAVED: &str = "snapshot";
const SAVED_UNNAMED: &str = "unnamed";

fn subject(mount: &Mount<'_>) -> String {
    format!("the overlay at {}", Quoted(&mount.spec.path))
}

/// Makes every overlay ready for the first program.
pub(crate) fn start(task: &Task) -> Outcome<()> {
    Mount::all(task).try_for_each(|mount| mount.start().about(subject(&mount)))
}

/// Leaves in each overlay's directory what [`restore`] needs. Every process has halted.
pub(crate) fn save(task: &Task) -> Outcome<()> {
    Mount::all(task).try_for_each(|mount| {
        let save = || {
            let run = mount.records.run()?.ok_or(EIO)?;
            write(&mount.layers.work, SAVED, &mount.state(run)?.to_bytes())?;
            write(&mount.layers.work, SAVED_UNNAMED, &mount.unnamed(run)?.to_bytes())
        };
        save().about(subject(&mount))
    })
}

/// `/dev/sedge/changes`: the path and the [`State`] of each overlay as it is now, in postcard.
pub(crate) fn states(task: &Task) -> Result<Vec<u8>> {
    let describe = |mount: Mount<'_>| {
        let _lock = mount.lock()?;
        let mut state = mount.state(mount.records.run()?.ok_or(EIO)?)?;
        state.drop_unchanged();
        Ok((mount.spec.path.clone(), state.to_bytes()))
    };
    let all: Result<Vec<_>> = Mount::all(task).map(describe).collect();
    Ok(crate::base::state::encode(&all?))
}

/// Makes every overlay ready, once a snapshot has filled its directory.
pub(crate) fn restore(task: &Task) -> Outcome<()> {
    Mount::all(task).try_for_each(|mount| {
        let restore = || {
            for (name, entry) in &read(&mount.layers.work, SAVED_UNNAMED)?.entries {
                mount.take_entry(entry, &open_beneath(&mount.layers.work, name, libc::O_PATH)?)?;
            }
            mount.import(&read(&mount.layers.work, SAVED)?, true)
        };
        restore().about(subject(&mount))
    })
}

fn read(directory: &HostFd, name: &str) -> Result<State> {
    match optional(open_beneath(directory, name.as_bytes(), libc::O_RDONLY | libc::O_NONBLOCK))? {
        Some(file) => State::from_bytes(&file.read_all()?).ok_or(EUCLEAN),
        None => Ok(State::default()),
    }
}

impl Mount<'_> {
    fn start(&self) -> Result<()> {
        let state = read(self.directory, STATE)?;
        self.layers.clean(&state)?;
        self.import(&state, false)
    }

    fn import(&self, state: &State, is_restored: bool) -> Result<()> {
        let lower = self.layers.lower.stat(b"")?;
        let (root, seen) = (self.add_record(b"", &lower)?, state.hidden.get(&b""[..]));
        let is_pristine = |entry: &Entry| entry.origin.as_ref().is_some_and(|it| it.is_pristine);
        let seen = seen.filter(|_| !state.entries.get(&b""[..]).is_none_or(is_pristine));
        self.records.set_stub(root, &self.layers.upper.stat()?)?;
        self.records.add_name(
            b"",
            root.id,
            seen.copied().flatten().or(Some(Fingerprint::of(&lower))),
            false,
        )?;
        for (path, entry) in &state.entries {
            if !self.needs_owners(entry) && entry.origin.is_none() {
                continue;
            }
            let Some(stub) = optional(open_beneath(&self.layers.upper, path, libc::O_PATH))? else {
                continue;
            };
            let Some((inode, origin)) = self.take_entry(entry, &stub)?.zip(entry.origin.as_ref())
            else {
                continue;
            };
            let base = state.hidden.get(&origin.path);
            if !inode.has(Flags::DIRECTORY) {
                self.link_stub(inode, path, &stub)?;
                base.map(|&base| self.records.add_name(&origin.path, inode.id, base, true))
                    .transpose()?;
            } else if state.covered_by(path).as_ref() == Some(&origin.path) {
                self.records.add_name(&origin.path, inode.id, base.copied().flatten(), false)?;
            } else if !path.is_empty() {
                self.records.set_place(&origin.path, path)?;
            }
        }
        for (path, &base) in state.hidden.iter().filter(|(path, _)| !path.is_empty()) {
            let lower = self.layers.lower.stat(path).ok();
            let id = lower.map_or(id_of_path(path), |stat| id_of_inode(path, &stat));
            self.records.add_name(path, id, base, true)?;
            let Some(stat) = lower else { continue };
            let inode = self.add_record(path, &stat)?;
            if stat.is_directory() {
                inode.stub().is_none().then(|| inode.set(Flags::REMOVED));
                self.record(split(path).0)?.take_links(1);
            } else {
                inode.take_links(1);
            }
        }
        self.conceal()?;
        let (ids, identity) = (self.layers.ids, self.layers.upper_identity);
        self.records.set_run(Run { ids, identity, is_restored })
    }

    fn needs_owners(&self, entry: &Entry) -> bool {
        let Entry { owners, is_mode_recorded, capabilities, .. } = entry;
        *is_mode_recorded || capabilities.is_some() || (owners.uid, owners.gid) != self.layers.ids
    }

    /// Records what an entry says of an upper file. Gives the lower inode that it stands for.
    fn take_entry(&self, entry: &Entry, file: &HostFd) -> Result<Option<Inode>> {
        let (table, stat) = (self.records.0, file.stat()?);
        if self.needs_owners(entry) {
            entry.owners.record(table, stat.identity())?;
            record_file_capabilities(table, stat.identity(), entry.capabilities.as_deref())?;
        }
        entry.origin.as_ref().map(|origin| self.adopt(origin, &stat)).transpose()
    }

    /// The record of the lower inode that has this stub. Since the last run the host may have removed
    /// that inode, or linked it to another that has a stub of its own.
    fn adopt(&self, origin: &Origin, stub: &Stat) -> Result<Inode> {
        let lower = self.layers.lower.stat(&origin.path).ok();
        let known = lower.map(|stat| self.add_record(&origin.path, &stat)).transpose()?;
        let inode = match known.filter(|inode| inode.path() == origin.path) {
            Some(inode) => inode,
            None => {
                let number = upper_number(stub.inode);
                let own = self.records.add_inode(id_of_path(&origin.path), &origin.path, number)?;
                own.take_links(lower.map_or(0, |stat| stat.links));
                own
            }
        };
        inode.stub().is_none().then(|| self.records.set_stub(inode, stub)).transpose()?;
        (!origin.is_pristine).then(|| inode.set(Flags::HAS_STATUS));
        (!origin.is_hollow).then(|| inode.set(Flags::HAS_CONTENT));
        Ok(inode)
    }

    fn link_stub(&self, inode: Inode, path: &[u8], stub: &HostFd) -> Result<()> {
        let name = inode.work_name();
        match (Name { directory: &self.layers.work, name: name.as_bytes() }).make_link(stub) {
            Err(EEXIST) if inode.stub() != Some(stub.stat()?.inode) => {
                // A copy of the store has made two files of one.
                let (directory, name) = split(path);
                let directory = &open_beneath(&self.layers.upper, directory, libc::O_PATH)?;
                let (first, draft) = (self.open_work(inode, libc::O_PATH)?, b"link");
                let draft = Name { directory: &self.layers.work, name: draft };
                draft.make_link(&first).and_then(|()| draft.rename(Name { directory, name }, 0))
            }
            Err(EEXIST) => Ok(()),
            linked => linked,
        }
    }

    /// The store may lie in the very directory whose changes it keeps.
    fn conceal(&self) -> Result<()> {
        let (lower, all) =
            (self.spec.lower.as_ref().ok_or(EINVAL)?, self.spec.options.get(CONCEALED));
        for host in all.into_iter().flat_map(|all| all.split(|&byte| byte == 0)) {
            if let Some(path @ [_, ..]) = strip_directory(host, &lower.directory)
                && optional(self.place(split(path).0))?.is_some()
            {
                self.records.add_name(path, id_of_path(path), None, true)?.conceal();
            }
        }
        Ok(())
    }
}
