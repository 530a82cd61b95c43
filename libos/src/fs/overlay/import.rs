//! Making an overlay's records from its state: at the start of a run, and in a restored instance.

use sedge_pal::file::directory::Name;

use super::export::write;
use super::layers::{is_directory, optional, split};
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

/// Where a snapshot's state lies in the work directory.
const SAVED: &str = "snapshot";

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
        let state = mount.records.run().and_then(|run| mount.state(run.ok_or(EIO)?));
        state.and_then(|it| write(&mount.layers.work, SAVED, &it.to_bytes())).about(subject(&mount))
    })
}

/// Makes every overlay ready, once a snapshot has filled its directory.
pub(crate) fn restore(task: &Task) -> Outcome<()> {
    Mount::all(task).try_for_each(|mount| {
        read(&mount.layers.work, SAVED)
            .and_then(|it| mount.import(&it, true))
            .about(subject(&mount))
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
        self.records.set_stub(root, self.layers.upper_identity.1)?;
        self.records.add_name(
            b"",
            root.id,
            seen.copied().flatten().or(Some(Fingerprint::of(&lower))),
            false,
        )?;
        for (path, entry) in &state.entries {
            let has_record = entry.capabilities.is_some()
                || entry.is_mode_recorded
                || (entry.owners.uid, entry.owners.gid) != self.layers.ids;
            if !has_record && entry.origin.is_none() {
                continue;
            }
            let Some(stub) = optional(open_beneath(&self.layers.upper, path, libc::O_PATH))? else {
                continue;
            };
            let stat = stub.stat()?;
            has_record.then(|| entry.owners.record(self.records.0, stat.identity())).transpose()?;
            if let Some(value) = &entry.capabilities {
                record_file_capabilities(self.records.0, stat.identity(), Some(value))?;
            }
            let Some(origin) = &entry.origin else { continue };
            let inode = self.adopt(origin, stat.inode)?;
            if !is_directory(&stat) {
                self.link_stub(inode, path, &stub)?;
            } else if state.covered_by(path).as_ref() == Some(&origin.path) {
                let base = state.hidden.get(&origin.path).copied().flatten();
                self.records.add_name(&origin.path, inode.id, base, false)?;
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
            if is_directory(&stat) {
                inode.stub().is_none().then(|| inode.set(Flags::REMOVED));
                self.record(split(path).0)?.take_link();
            } else {
                inode.take_link();
            }
        }
        self.conceal()?;
        let (ids, identity) = (self.layers.ids, self.layers.upper_identity);
        self.records.set_run(Run { ids, identity, is_restored })
    }

    /// The record of the lower inode that has the stub with this number. The host may have removed it.
    fn adopt(&self, origin: &Origin, stub: u64) -> Result<Inode> {
        let inode = match self.layers.lower.stat(&origin.path) {
            Ok(stat) => self.add_record(&origin.path, &stat)?,
            Err(_) => {
                let number = super::layers::upper_number(stub);
                self.records.add_inode(id_of_path(&origin.path), &origin.path, number)?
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
                self.take_free_name(path)?;
            }
        }
        Ok(())
    }
}
