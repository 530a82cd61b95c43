//! What fork, `execve`, exit, `munmap` and snapshots do to a process's encrypted files.

use core::ops::Range;

use super::EncryptedState;
use super::gate::Gate;
use super::keys::Overrides;
use super::mapping::SharedMapping;
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State, refuse};
use crate::process::{Leaving, Subsystem, Task};

impl State for EncryptedState {
    type Image = (Overrides, Vec<SharedMapping>);

    fn checkpoint(&self) -> Self::Image {
        (self.keys.lock().clone(), self.mappings.lock().clone())
    }

    fn restore((keys, mappings): Self::Image) -> Self {
        Self { gate: Gate::default(), keys: Mutex::new(keys), mappings: Mutex::new(mappings) }
    }

    /// The thread that forks is not inside the gate, and the child has no other.
    fn forked(&self) {}

    /// The mappings have gone with [`Subsystem::leaving`].
    fn executed(&self) {}

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        if !self.mappings.lock().is_empty() {
            return refuse("a shared mapping of an encrypted file cannot be saved");
        }
        Self::store::<schema::Keys>(to, &self.keys.lock())
    }

    fn load(from: &mut schema::Process, _: &mut HostFds) -> Outcome<Self::Image> {
        Ok((Self::stored::<schema::Keys>(from)?, Vec::new()))
    }
}

impl Subsystem for EncryptedState {
    fn name() -> &'static str {
        "encrypted"
    }

    fn leaving(&self, caller: &dyn Caller, how: Leaving) {
        let task = Task::of(caller);
        if how == Leaving::Exit {
            self.gate.close(task);
        }
        super::mapping::leave_mappings(task);
        super::sync::leave(task, how == Leaving::Exit);
    }

    fn unmapped(&self, caller: &dyn Caller, pages: &Range<u64>) {
        super::mapping::unmapped(Task::of(caller), pages);
    }

    fn sync_mappings(&self, caller: &dyn Caller, waits: bool) -> Result<()> {
        super::mapping::sync_mappings(Task::of(caller), waits)
    }
}
