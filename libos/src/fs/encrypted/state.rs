//! What fork, `execve`, exit, `munmap` and snapshots do to a process's encrypted files.

use core::ops::Range;

use super::EncryptedState;
use super::deferred::{self, Source};
use super::gate::Gate;
use super::keys::Overrides;
use super::mapping::SharedMapping;
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State, refuse};
use crate::process::clone_args::CloneFlags;
use crate::process::{Leaving, Observers, Subsystem, Task};

impl State for EncryptedState {
    type Image = (Overrides, Vec<SharedMapping>, Vec<(u64, Source)>, Option<Arc<HostFd>>);

    fn checkpoint(&self) -> Self::Image {
        let (keys, spare) = (self.keys.lock().clone(), self.spare.lock().clone());
        (keys, self.mappings.lock().clone(), self.sources.lock().clone(), spare)
    }

    fn restore((keys, mappings, sources, spare): Self::Image) -> Self {
        Self {
            gate: Gate::default(),
            spare: Mutex::new(spare),
            keys: Mutex::new(keys),
            mappings: Mutex::new(mappings),
            sources: Mutex::new(sources),
        }
    }

    /// The thread that forks is not inside the gate, and the child has no other.
    fn forked(&self) {
        self.spare.lock().take();
    }

    /// The mappings have gone with [`Subsystem::leaving`].
    fn executed(&self) {
        self.sources.lock().clear();
    }

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        if !self.mappings.lock().is_empty() {
            return refuse("a shared mapping of an encrypted file cannot be saved");
        }
        Self::store::<schema::Keys>(to, &self.keys.lock())
    }

    fn load(from: &mut schema::Process, _: &mut HostFds) -> Outcome<Self::Image> {
        Ok((Self::stored::<schema::Keys>(from)?, Vec::new(), Vec::new(), None))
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
        deferred::prune(Task::of(caller));
        super::mapping::unmapped(Task::of(caller), pages);
    }

    fn child_started(&self, caller: &dyn Caller, _: CloneFlags) {
        if !self.sources.lock().is_empty() {
            Task::of(caller).expect_deferred_pages();
        }
    }

    fn program_started(&self, caller: &dyn Caller) {
        Task::of(caller).thread().set_observer(Observers::PAGER, false);
    }

    fn load_pages(&self, caller: &dyn Caller, pages: &Range<u64>) -> Result<bool> {
        deferred::load(Task::of(caller), pages)
    }

    fn remapping(&self, caller: &dyn Caller, address: u64) -> Result<()> {
        super::mapping::remapping(Task::of(caller), address)
    }

    fn sync_mappings(&self, caller: &dyn Caller, waits: bool) -> Result<()> {
        super::mapping::sync_mappings(Task::of(caller), waits)
    }
}
