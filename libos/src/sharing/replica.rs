//! One process's copy of a shared table, and how it follows the others'.

use alloc::collections::BTreeMap;
use alloc::sync::Weak;

use super::store::{open, random, seal};
use crate::base::abi::signal::{Action, Signal};
use crate::base::prelude::*;
use crate::base::registry::Table;
use crate::base::state::State;
use crate::process::Task;
use crate::vfs::{Dentry, File, OpenFd};

pub(super) trait Replica: Send {
    /// Whether this process has changed the table, by the call `number` or before.
    fn is_changed(&self, task: &Task, number: u64) -> bool;

    /// Takes over another process's state. A change of this one's that is still to be exported stays.
    fn import(&mut self, task: &Task, state: &HostFd) -> Result<()>;

    fn export(&mut self, task: &Task) -> Result<HostFd>;
}

/// One to which the table, as it is now, is no change.
pub(super) fn new(task: &Task, table: Table) -> Box<dyn Replica> {
    match table {
        Table::Files => Box::new(Fds::default()),
        Table::Fs => Box::new(Directories(task.fs_context().changes())),
        Table::Actions => Box::new(Actions(task.process_signals().actions())),
    }
}

/// An fd as all the processes know it.
#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    /// Another file at the same number has another.
    id: u64,
    close_on_exec: bool,
    /// The file. Only a process that lacks it opens this, since closing a duplicate would drop its locks.
    sealed: Arc<HostFd>,
}

/// Each fd as it was last imported or exported, with this process's file.
#[derive(Default)]
struct Fds(BTreeMap<i32, (Entry, Weak<File>)>);

/// How many fds go into one envelope.
const CHUNK: usize = 250;

impl Fds {
    fn known(&self, open: &OpenFd) -> Option<&Entry> {
        let (entry, file) = self.0.get(&open.fd.0)?;
        (file.as_ptr() == Arc::as_ptr(&open.file)).then_some(entry)
    }
}

impl Replica for Fds {
    fn is_changed(&self, task: &Task, _: u64) -> bool {
        let is_same = |open: &OpenFd| {
            self.known(open).is_some_and(|it| it.close_on_exec == open.close_on_exec)
        };
        let all = task.files().list();
        all.len() != self.0.len() || !all.iter().all(is_same)
    }

    fn import(&mut self, task: &Task, state: &HostFd) -> Result<()> {
        let (table, mut theirs) = (task.fd_table(), BTreeMap::new());
        for chunk in open::<Vec<HostFd>>(state)? {
            theirs.extend(open::<Vec<(i32, Entry)>>(&chunk)?);
        }
        let is_gone =
            |fd: &i32, (old, _): &mut (Entry, _)| theirs.get(fd).is_none_or(|new| new.id != old.id);
        for (fd, (_, file)) in self.0.extract_if(.., is_gone) {
            let own = table.get(Fd(fd)).ok().filter(|own| Arc::as_ptr(own) == file.as_ptr());
            if let Some(old) = own.and_then(|_| table.copy_in(Fd(fd), None)) {
                let _ = old.operations().flush(task, &old);
            }
        }
        for (fd, new) in theirs {
            if let Some((old, _)) = self.0.get_mut(&fd) {
                if core::mem::replace(&mut old.close_on_exec, new.close_on_exec)
                    != new.close_on_exec
                {
                    let _ = table.set_close_on_exec(Fd(fd), new.close_on_exec);
                }
            } else if table.get(Fd(fd)).is_err() {
                let file = Arc::new(open::<File>(&new.sealed)?);
                table.copy_in(Fd(fd), Some((file.clone(), new.close_on_exec)));
                file.operations().received(task, &file);
                self.0.insert(fd, (new, Arc::downgrade(&file)));
            }
        }
        Ok(())
    }

    fn export(&mut self, task: &Task) -> Result<HostFd> {
        let entry = |open: &OpenFd| {
            let (id, sealed) = match self.known(open) {
                Some(known) => (known.id, known.sealed.clone()),
                None => (random()?, Arc::new(seal(&open.file)?)),
            };
            Ok((
                open.fd.0,
                (
                    Entry { id, close_on_exec: open.close_on_exec, sealed },
                    Arc::downgrade(&open.file),
                ),
            ))
        };
        self.0 = task.files().list().iter().map(entry).collect::<Result<_>>()?;
        let entries = Vec::from_iter(self.0.iter().map(|(fd, (entry, _))| (fd, entry)));
        seal(&entries.chunks(CHUNK).map(|chunk| seal(&chunk)).collect::<Result<Vec<_>>>()?)
    }
}

/// The count of changes that the working directory and the root had.
struct Directories(u64);

impl Replica for Directories {
    fn is_changed(&self, task: &Task, number: u64) -> bool {
        number == libc::SYS_umask as u64 || task.fs_context().changes() != self.0
    }

    fn import(&mut self, task: &Task, state: &HostFd) -> Result<()> {
        let (directories, umask): ([Option<Dentry>; 2], u32) = open(state)?;
        if task.fs_context().changes() == self.0 {
            task.fs_context().fill(directories);
            self.0 = task.fs_context().changes();
        }
        pal::process::set_umask(umask);
        Ok(())
    }

    fn export(&mut self, task: &Task) -> Result<HostFd> {
        let status =
            pal::system::task::TaskStatus::read(pal::system::procfs::HostTask::current_thread())?;
        self.0 = task.fs_context().changes();
        seal(&(task.fs_context().checkpoint(), status.umask.ok_or(EIO)?))
    }
}

/// Those that differed from the default.
struct Actions(Vec<(Signal, Action)>);

impl Replica for Actions {
    fn is_changed(&self, task: &Task, _: u64) -> bool {
        task.process_signals().actions() != self.0
    }

    fn import(&mut self, task: &Task, state: &HostFd) -> Result<()> {
        let theirs: Vec<(Signal, Action)> = open(state)?;
        let of = |all: &[(Signal, Action)], signal| {
            all.iter().find(|it| it.0 == Signal(signal)).map(|it| it.1)
        };
        for signal in (1..=64).filter(|&signal| of(&theirs, signal) != of(&self.0, signal)) {
            task.process_signals().replace_action(signal, &of(&theirs, signal).unwrap_or_default());
        }
        self.0 = theirs;
        Ok(())
    }

    fn export(&mut self, task: &Task) -> Result<HostFd> {
        self.0 = task.process_signals().actions();
        seal(&self.0)
    }
}
