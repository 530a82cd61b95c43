//! What a traced thread keeps for itself.

use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;

use super::abi::{CallStop, NO_CALL, Options, Request};
use super::debug_registers::DebugRegisters;
use crate::base::prelude::*;
use crate::base::registry::Tracee;
use crate::process::{Observers, Task};

pub(super) struct Local {
    /// The entry that it has noticed, with that entry's count of attachments.
    attachment: Cell<Option<(&'static Tracee, u32)>>,
    /// `orig_rax`.
    pub call: Cell<u64>,
    /// The trap flag is set for the tracer's sake, and not by the guest.
    pub has_forced_trap_flag: Cell<bool>,
    pub debug_registers: Cell<DebugRegisters>,
    /// The last stop of its process that it has told its tracer of.
    pub seen_stop: Cell<u32>,
    /// Of the stop that it is in.
    pub info: Cell<Option<SigInfo>>,
    pub message: Cell<u64>,
    pub call_stop: Cell<CallStop>,
    /// What it shows while it is stopped.
    pub shown: RefCell<Vec<u8>>,
    /// Its last answer, which the asker copies.
    pub answer: RefCell<Vec<u8>>,
}

impl Default for Local {
    fn default() -> Self {
        Self {
            attachment: Cell::default(),
            call: Cell::new(NO_CALL),
            has_forced_trap_flag: Cell::default(),
            debug_registers: Cell::default(),
            seen_stop: Cell::default(),
            info: Cell::default(),
            message: Cell::default(),
            call_stop: Cell::default(),
            shown: RefCell::default(),
            answer: RefCell::default(),
        }
    }
}

pub(super) fn local(task: &Task) -> &Local {
    task.ptrace_state()
}

/// The thread's entry, if the tracer that it has noticed is still there.
pub(super) fn attachment(task: &Task) -> Option<&'static Tracee> {
    let (tracee, count) = task.is_traced().then(|| local(task).attachment.get())??;
    (tracee.tracer().is_some() && tracee.attachment.load(SeqCst) == count).then_some(tracee)
}

pub(super) fn options(task: &Task) -> Options {
    Options(attachment(task).map_or(0, |tracee| tracee.options.load(SeqCst)))
}

pub(super) fn resumed_by(task: &Task) -> Request {
    attachment(task).map_or(Request::PTRACE_CONT, |it| Request(it.resumed_by.load(SeqCst).into()))
}

/// Notices that a tracer has come or gone. A traced thread's code is the program's own, unpatched.
pub(super) fn notice(task: &Task, tracee: Option<&'static Tracee>) {
    if tracee.is_some() != task.is_traced() {
        let mut space = task.memory().lock();
        space.patches.tracees =
            space.patches.tracees.saturating_add_signed(tracee.map_or(-1, |_| 1));
        if tracee.is_some() {
            space.unpatch(&(0..crate::memory::USER_END));
        }
        task.thread().set_observer(Observers::TRACER, tracee.is_some());
    } else if tracee.is_none() || attachment(task).is_some() {
        return;
    }
    let local = local(task);
    local.attachment.set(tracee.map(|it| (it, it.attachment.load(SeqCst))));
    local.seen_stop.take();
    local.debug_registers.take();
}
