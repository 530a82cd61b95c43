//! Which host fd number stands for which guest fd in epoll lists.
//!
//! Linux names an entry by an open file and an fd number, and the entry outlives the fd if the file
//! stays open. The host uses its own numbers, and after `dup2` those can pair up with the guest's in
//! another way. So the process remembers for which guest fd each host number was last added.
//! Nothing is locked under that list.

use sedge_pal::file::poll::EpollChange;

use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State};
use crate::process::{Subsystem, Task};

/// The guest's fd, by the host's number.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Registrations(Vec<Option<Fd>>);

#[derive(Default)]
pub(crate) struct EpollState(Mutex<Registrations>);

impl Subsystem for EpollState {
    fn name() -> &'static str {
        "epoll"
    }
}

/// The lists are the host's, and outlive both a fork and an `execve`.
impl State for EpollState {
    type Image = Registrations;

    fn checkpoint(&self) -> Registrations {
        self.0.lock().clone()
    }

    fn restore(image: Registrations) -> Self {
        Self(Mutex::new(image))
    }

    fn forked(&self) {}

    fn executed(&self) {}

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        Self::store(to, &schema::Registrations(self.checkpoint().0))
    }

    fn load(from: &mut schema::Process, _: &mut HostFds) -> Outcome<Registrations> {
        Self::stored(from).map(|schema::Registrations(fds)| Registrations(fds))
    }
}

impl Registrations {
    fn is_anothers(&self, number: i32, fd: Fd) -> bool {
        matches!(self.0.get(number as usize), Some(&Some(other)) if other != fd)
    }

    /// The numbers besides `current` under which `fd` has been added.
    fn aliases(&self, fd: Fd, current: i32) -> Vec<i32> {
        let numbers =
            (0..).zip(&self.0).filter(|&(number, &owner)| owner == Some(fd) && number != current);
        numbers.map(|(number, _)| number).collect()
    }

    fn note(&mut self, number: i32, fd: Fd) {
        self.0.resize(self.0.len().max(number as usize + 1), None);
        self.0[number as usize] = Some(fd);
    }
}

fn with<T>(task: &Task, work: impl FnOnce(&mut Registrations) -> T) -> T {
    work(&mut task.subsystem::<EpollState>().0.lock())
}

#[inline]
pub(super) fn add(task: &Task, fd: Fd, change: &EpollChange<'_>) -> Result<()> {
    let mut number = change.target.number();
    match change.apply() {
        Err(EEXIST) if with(task, |known| known.is_anothers(number, fd)) => {
            number =
                with(task, |known| known.aliases(fd, number).pop().unwrap_or(known.0.len() as i32));
            change.apply_as(number)?;
        }
        result => result?,
    }
    with(task, |known| known.note(number, fd));
    Ok(())
}

/// Modifies or deletes an entry.
#[inline]
pub(super) fn alter(task: &Task, fd: Fd, change: &EpollChange<'_>) -> Result<()> {
    let number = change.target.number();
    let under_alias = || {
        let aliases = with(task, |known| known.aliases(fd, number));
        aliases.into_iter().any(|alias| change.apply_as(alias).is_ok())
    };
    if with(task, |known| known.is_anothers(number, fd)) {
        // A process that shares the list may still have added it under this number.
        return if under_alias() { Ok(()) } else { change.apply() };
    }
    change
        .apply()
        .or_else(|error| if error == ENOENT && under_alias() { Ok(()) } else { Err(error) })
}
