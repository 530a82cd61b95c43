//! What a process has to remember for its log.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State};

#[derive(Default)]
pub(crate) struct LogState {
    warnings: Mutex<Vec<String>>,
    /// Counted only when calls are observed.
    calls: AtomicU64,
    traps: AtomicU64,
}

impl LogState {
    pub fn count_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    pub fn count_trap(&self) {
        self.traps.fetch_add(1, Relaxed);
    }

    pub fn log_counts(&self) {
        let trapped = self.traps.load(Relaxed);
        let patched = self.calls.load(Relaxed).saturating_sub(trapped);
        tracing::debug!(patched, trapped, "syscalls: {patched} patched, {trapped} trapped");
    }

    /// Whether the process has yet to give this warning, and has not given too many.
    pub fn is_new_warning(&self, warning: String) -> bool {
        const REMEMBERED: usize = 256;
        let mut given = self.warnings.lock();
        (given.len() < REMEMBERED && !given.contains(&warning))
            .then(|| given.push(warning))
            .is_some()
    }
}

/// Each process and each program starts anew.
impl State for LogState {
    type Image = ();

    fn checkpoint(&self) {}

    fn restore((): ()) -> Self {
        Self::default()
    }

    fn forked(&self) {
        self.warnings.lock().clear();
        self.calls.store(0, Relaxed);
        self.traps.store(0, Relaxed);
    }

    fn executed(&self) {}

    fn save(&self, _: &mut schema::Process) -> Outcome<()> {
        Ok(())
    }

    fn load(_: &mut schema::Process, _: &mut HostFds) -> Outcome<()> {
        Ok(())
    }
}
