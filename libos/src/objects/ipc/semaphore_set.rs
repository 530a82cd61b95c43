//! The rules of a System V semaphore set.
//!
//! As on Linux, whoever changes a set also carries out the operations that were waiting for that,
//! in their order. So a waiter cannot miss a value that lasts only a moment.

use alloc::collections::BTreeMap;

use super::sysv::Body;
use super::{ProcessId, now};
use crate::base::prelude::*;
use crate::base::schema::{
    OperationFlags, Progress, Semaphore, SemaphoreOperation as Operation, SemaphoreSet as Set,
};
use crate::base::schema::{SemaphoreUndo as Undo, SemaphoreWaiter as Waiter};
use crate::process::Task;

pub(super) const HIGHEST_VALUE: i32 = 32767;

impl Body for Set {
    const KIND: &str = "sem";
    const MOST: usize = 32000;
}

impl Set {
    pub fn new(count: usize) -> Self {
        Self { semaphores: vec![Semaphore::default(); count], ..Self::default() }
    }

    /// Carries out all of `operations`, or none.
    pub fn attempt(&mut self, process: ProcessId, operations: &[Operation]) -> Progress {
        let undo = self.undos.iter().position(|undo| undo.process == process);
        let mut adjustments = undo.map(|at| self.undos[at].adjustments.clone()).unwrap_or_default();
        let mut values = BTreeMap::new();
        for &operation @ Operation { sem_num, sem_op, sem_flg } in operations {
            let Some(semaphore) = self.semaphores.get(usize::from(sem_num)) else {
                return Progress::Ended(Err(EFBIG));
            };
            let value = values.entry(sem_num).or_insert(i32::from(semaphore.value));
            *value += i32::from(sem_op);
            if *value < 0 || sem_op == 0 && *value != 0 {
                let waits = !sem_flg.contains(OperationFlags::IPC_NOWAIT);
                return if waits {
                    Progress::Blocked(operation)
                } else {
                    Progress::Ended(Err(EAGAIN))
                };
            }
            let adjustment = adjustments.entry(sem_num).or_default();
            let undone = if sem_flg.contains(OperationFlags::SEM_UNDO) { sem_op } else { 0 };
            match adjustment.checked_sub(undone) {
                Some(new) if *value <= HIGHEST_VALUE => *adjustment = new,
                _ => return Progress::Ended(Err(ERANGE)),
            }
        }
        for (number, value) in values {
            self.semaphores[usize::from(number)] =
                Semaphore { value: value as u16, last_user: process.pid };
        }
        adjustments.retain(|_, adjustment| *adjustment != 0);
        self.undos.retain(|undo| undo.process != process);
        self.undos.extend((!adjustments.is_empty()).then_some(Undo { process, adjustments }));
        self.operated = now();
        Progress::Ended(Ok(()))
    }

    /// `SETVAL`, which cancels what was to be undone.
    pub fn assign(&mut self, number: usize, value: u16, by: Pid) {
        self.semaphores[number] = Semaphore { value, last_user: by };
        self.undos.retain_mut(|undo| {
            undo.adjustments.remove(&(number as u16));
            !undo.adjustments.is_empty()
        });
    }

    /// Lets every waiter go on that can.
    pub fn serve_waiters(&mut self) {
        let mut waiters = core::mem::take(&mut self.waiters);
        // Those that wait for zero change nothing, and come first.
        waiters
            .sort_by_key(|waiter| waiter.operations.iter().any(|operation| operation.sem_op != 0));
        let mut serve = |waiter: &mut Waiter| {
            matches!(waiter.progress, Progress::Blocked(_)) && {
                waiter.progress = self.attempt(waiter.process, &waiter.operations);
                matches!(waiter.progress, Progress::Ended(Ok(())))
            }
        };
        while waiters.iter_mut().any(&mut serve) {}
        self.waiters = waiters;
    }

    /// Forgets the waiters that were killed, and undoes the operations of processes that have ended.
    /// Returns whether there were any.
    pub fn catch_up(&mut self, task: &Task) -> bool {
        let before = self.waiters.len() + self.undos.len();
        self.waiters.retain(|waiter| !waiter.process.has_ended(task));
        let ended: Vec<_> =
            self.undos.extract_if(.., |undo| undo.process.has_ended(task)).collect();
        let has_changed = self.waiters.len() + self.undos.len() < before;
        for Undo { process, adjustments } in ended {
            for (number, adjustment) in adjustments {
                if let Some(semaphore) = self.semaphores.get_mut(usize::from(number)) {
                    let value = (i32::from(semaphore.value) + i32::from(adjustment))
                        .clamp(0, HIGHEST_VALUE);
                    *semaphore = Semaphore { value: value as u16, last_user: process.pid };
                }
            }
            self.operated = now();
            self.serve_waiters();
        }
        has_changed
    }

    /// Whether the end of another process would change the set.
    pub fn depends_on_others(&self, task: &Task) -> bool {
        self.undos.iter().any(|undo| undo.process != ProcessId::of(task))
    }

    pub fn join(&mut self, task: &Task, operations: Vec<Operation>, progress: Progress) {
        self.leave(task);
        self.waiters.push(Waiter {
            process: ProcessId::of(task),
            tid: task.tid(),
            operations,
            progress,
        });
    }

    /// Whether `task` is among the waiters. It is at the start of its call only in a copy.
    pub fn has_waiter(&self, task: &Task) -> bool {
        self.waiters
            .iter()
            .any(|waiter| waiter.tid == task.tid() && waiter.process == ProcessId::of(task))
    }

    /// How the operations that `task` waits for have ended, if they have.
    pub fn outcome(&self, task: &Task) -> Option<Result<()>> {
        match self
            .waiters
            .iter()
            .find(|waiter| waiter.tid == task.tid())
            .map(|waiter| waiter.progress)
        {
            Some(Progress::Blocked(_)) => None,
            Some(Progress::Ended(result)) => Some(result),
            None => Some(Err(EIDRM)),
        }
    }

    pub fn leave(&mut self, task: &Task) {
        self.waiters.retain(|waiter| waiter.tid != task.tid());
    }

    /// How many wait for a semaphore to become zero, or else to grow.
    pub fn count_waiters(&self, number: usize, for_zero: bool) -> usize {
        let counts = |operation: Operation| {
            usize::from(operation.sem_num) == number && (operation.sem_op == 0) == for_zero
        };
        self.waiters
            .iter()
            .filter(|waiter| matches!(waiter.progress, Progress::Blocked(at) if counts(at)))
            .count()
    }
}
