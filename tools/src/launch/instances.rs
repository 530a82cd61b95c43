//! Finds this user's running instances, from outside.
//!
//! A supervisor holds a POSIX lock on its instance's `command` file. The host names the holder, so
//! no stored pid can go stale or be forged.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, MemfdFlags, fcntl_lock, memfd_create};
use rustix::process::{Flock, FlockType, Pid, PidfdFlags, Signal, fcntl_getlk, pidfd_open};
use sedge_libos::Registry;
use sedge_pal::ipc::shared::SharedFile;
use sedge_pal::system::task::TaskStatus;

use super::{directory, host};
use crate::output::Outcome;

const COMMAND: &str = "command";
/// A link to the supervisor's fd.
const REGISTRY: &str = "registry";

/// Makes a supervisor kill its instance.
pub const KILL_REQUEST: Signal = Signal::USR1;

pub struct Instance {
    /// Eight hexadecimal digits.
    pub id: String,
    /// The manifest's file name without its endings, or for `sedge exec` the program's.
    pub name: String,
    pub directory: PathBuf,
    pub supervisor: Pid,
}

/// A guest process, which the host confirms to be the instance's.
pub struct Process {
    pub pid: i32,
    pub host: Pid,
    /// As `ps` shows it.
    pub state: char,
    pub name: String,
}

/// Lists the caller's instance under `name` for as long as the result is open.
pub(super) fn announce(directory: &Path, name: &str, registry: &Path) -> io::Result<File> {
    std::os::unix::fs::symlink(registry, directory.join(REGISTRY))?;
    let mut file = File::create_new(directory.join(COMMAND))?;
    file.write_all(name.as_bytes())?;
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
    Ok(file)
}

pub(super) fn withdraw(directory: &Path) {
    let _ = fs::remove_file(directory.join(COMMAND));
}

pub(super) fn name_of(manifest: &sedge_manifest::Manifest) -> String {
    let base = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let file = base(Path::new(&*manifest.entrypoint.location.file));
    match file.rsplit_once(".manifest") {
        Some((name, _)) if !name.is_empty() => name.to_owned(),
        _ => base(&manifest.entrypoint.value),
    }
}

impl Instance {
    /// The oldest first.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(directory::base()).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.filter_map(|entry| Self::at(entry.path())).collect();
        all.sort_by_cached_key(|one| one.directory.join(COMMAND).metadata().ok()?.modified().ok());
        all
    }

    fn at(directory: PathBuf) -> Option<Self> {
        let mut file = File::open(directory.join(COMMAND)).ok()?;
        let supervisor = fcntl_getlk(&file, &Flock::from(FlockType::ReadLock)).ok()??.pid?;
        let mut name = String::new();
        file.read_to_string(&mut name).ok()?;
        Some(Self { id: directory.file_name()?.to_str()?.to_owned(), name, directory, supervisor })
    }

    /// The one instance with this id or name, or else with an id that begins so.
    pub fn find(wanted: &str) -> Outcome<Self> {
        let (mut found, mut others): (Vec<_>, Vec<_>) =
            Self::all().into_iter().partition(|one| one.id == wanted || one.name == wanted);
        if found.is_empty() && !wanted.is_empty() {
            found.extend(others.extract_if(.., |one| one.id.starts_with(wanted)));
        }
        match found.len() {
            0 => Err(format!("no running instance is called {wanted:?}; `sedge ps` lists them")),
            1 => Ok(found.remove(0)),
            _ => {
                let ids: Vec<_> = found.iter().map(|one| &*one.id).collect();
                Err(format!("{wanted:?} could be any of {}; give one id", ids.join(", ")))
            }
        }
        .map_err(Into::into)
    }

    /// This ends before the instance's files are removed, and they go before its supervisor does.
    pub fn is_listed(&self) -> bool {
        self.directory.join(COMMAND).exists()
    }

    /// A handle on the supervisor, which becomes readable when the instance has ended.
    pub fn open_supervisor(&self) -> Option<OwnedFd> {
        let handle = pidfd_open(self.supervisor, PidfdFlags::empty()).ok()?;
        (Self::at(self.directory.clone())?.supervisor == self.supervisor).then_some(handle)
    }

    /// By guest pid. A guest can write the registry, so it only names processes that the host finds.
    pub fn processes(&self) -> Vec<Process> {
        let guest_pids: HashMap<_, _> =
            (self.registry().into_iter().flat_map(Registry::process_ids))
                .map(|(pid, inner_id)| (inner_id, pid))
                .collect();
        let (mut processes, mut parents) = (Vec::new(), host::children_of(self.supervisor));
        while let Some(parent) = parents.pop() {
            for host in host::children_of(parent) {
                let Some(TaskStatus { name, state, inner_id, .. }) = host::status(host) else {
                    continue;
                };
                processes.extend(guest_pids.get(&inner_id).map(|&pid| Process {
                    pid,
                    host,
                    state: state.0,
                    name,
                }));
                parents.push(host);
            }
        }
        processes.sort_by_key(|process| process.pid);
        processes
    }

    /// Whether a host process is a guest's. Those descend from the supervisor's child, the reaper.
    pub fn holds(&self, process: Pid) -> bool {
        let parent = host::parent_of(process);
        parent.is_some_and(|parent| host::descends_from(parent, self.supervisor))
    }

    /// A copy, since a mapping would fault if a guest shortened the file.
    fn registry(&self) -> Option<&'static Registry> {
        let mut copy = File::from(memfd_create("registry", MemfdFlags::CLOEXEC).ok()?);
        let original = File::open(self.directory.join(REGISTRY)).ok()?;
        io::copy(&mut original.take(Registry::SIZE as u64), &mut copy).ok()?;
        copy.set_len(Registry::SIZE as u64).ok()?;
        SharedFile::new(host::pal_fd(copy)).ok()?.attach().ok()
    }
}
