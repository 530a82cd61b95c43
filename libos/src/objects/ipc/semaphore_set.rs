//! The rules of a System V semaphore set.
//!
//! As on Linux, whoever changes a set also carries out the operations that were waiting for that,
//! in their order. So a waiter cannot miss a value that lasts only a moment.

use alloc::collections::BTreeMap;

use super::sysv::Body;
use super::{ProcessId, now};
use crate::base::prelude::*;
use crate::base::schema::{
    self, OperationFlags, Progress, Semaphore, SemaphoreOperation as Operation,
};
use crate::base::schema::{SemaphoreUndo as Undo, SemaphoreWaiter as Waiter};
use crate::objects::store::{Value, Words};
use crate::process::Task;

pub(super) const HIGHEST_VALUE: i32 = 32767;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Set {
    count: u16,
    pub operated: i64,
    waiters: Vec<Waiter>,
    undos: Vec<Undo>,
    /// One for each semaphore.
    #[serde(skip)]
    words: Words,
}

impl Semaphore {
    fn pack(self) -> u64 {
        u64::from(self.last_user as u32) << 32 | u64::from(self.value)
    }

    fn unpack(word: u64) -> Self {
        Self { value: word as u16, last_user: (word >> 32) as Pid }
    }
}

impl Value for Set {
    fn words(&mut self) -> Option<&mut Words> {
        Some(&mut self.words)
    }
}

impl Body for Set {
    const KIND: &str = "sem";
    const MOST: usize = 32000;
    type Saved = schema::SemaphoreSet;

    fn save(&self) -> Result<Self::Saved> {
        let (waiters, undos) = (self.waiters.clone(), self.undos.clone());
        Ok(Self::Saved { semaphores: self.all()?, operated: self.operated, waiters, undos })
    }

    fn load(task: &Task, saved: Self::Saved) -> Result<Self> {
        let Self::Saved { semaphores, operated, mut waiters, mut undos } = saved;
        waiters.iter_mut().for_each(|waiter| waiter.process.follow_restore(task));
        undos.iter_mut().for_each(|undo| undo.process.follow_restore(task));
        let count = semaphores.len().try_into().or(Err(EINVAL))?;
        let words = Words::new(semaphores.into_iter().map(Semaphore::pack).collect());
        Ok(Self { count, operated, waiters, undos, words })
    }
}

impl Set {
    pub fn new(count: u16) -> Self {
        Self { count, words: Words::new(vec![0; count.into()]), ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.count.into()
    }

    pub fn get(&self, number: usize) -> Result<Option<Semaphore>> {
        (number < self.count()).then(|| self.words.get(number).map(Semaphore::unpack)).transpose()
    }

    pub fn all(&self) -> Result<Vec<Semaphore>> {
        Ok(self.words.many(0, self.count())?.into_iter().map(Semaphore::unpack).collect())
    }

    fn put(&mut self, number: u16, value: i32, last_user: Pid) -> Result<()> {
        self.words.set(number.into(), Semaphore { value: value as u16, last_user }.pack())
    }

    /// Carries out all of `operations`, or none. An error is the store's.
    pub fn attempt(&mut self, process: ProcessId, operations: &[Operation]) -> Result<Progress> {
        let undo = self.undos.iter().position(|undo| undo.process == process);
        // The new value and adjustment of each semaphore that is used.
        let mut changes = BTreeMap::new();
        for &operation @ Operation { sem_num, sem_op, sem_flg } in operations {
            let Some(semaphore) = self.get(sem_num.into())? else {
                return Ok(Progress::Ended(Err(EFBIG)));
            };
            let (value, adjustment) = changes.entry(sem_num).or_insert_with(|| {
                let adjustment = undo.and_then(|at| self.undos[at].adjustments.get(&sem_num));
                (i32::from(semaphore.value), adjustment.copied().unwrap_or(0))
            });
            *value += i32::from(sem_op);
            if *value < 0 || sem_op == 0 && *value != 0 {
                return Ok(match sem_flg.contains(OperationFlags::IPC_NOWAIT) {
                    true => Progress::Ended(Err(EAGAIN)),
                    false => Progress::Blocked(operation),
                });
            }
            let undone = if sem_flg.contains(OperationFlags::SEM_UNDO) { sem_op } else { 0 };
            match adjustment.checked_sub(undone) {
                Some(new) if *value <= HIGHEST_VALUE => *adjustment = new,
                _ => return Ok(Progress::Ended(Err(ERANGE))),
            }
        }
        let mut adjustments = undo.map(|at| self.undos.remove(at).adjustments).unwrap_or_default();
        for (number, (value, adjustment)) in changes {
            self.put(number, value, process.pid)?;
            match adjustment {
                0 => adjustments.remove(&number),
                _ => adjustments.insert(number, adjustment),
            };
        }
        self.undos.extend((!adjustments.is_empty()).then_some(Undo { process, adjustments }));
        self.operated = now();
        Ok(Progress::Ended(Ok(())))
    }

    /// `SETVAL` and `SETALL`, which cancel what was to be undone.
    pub fn assign(&mut self, first: usize, values: &[u16], last_user: Pid) -> Result<()> {
        let numbers = first..first + values.len();
        self.undos.retain_mut(|undo| {
            undo.adjustments.retain(|&number, _| !numbers.contains(&number.into()));
            !undo.adjustments.is_empty()
        });
        let words = values.iter().map(|&value| Semaphore { value, last_user }.pack());
        self.words.write(first, &Vec::from_iter(words))
    }

    /// Lets every waiter go on that can.
    pub fn serve_waiters(&mut self) -> Result<()> {
        let mut waiters = core::mem::take(&mut self.waiters);
        // Those that wait for zero change nothing, and come first.
        waiters
            .sort_by_key(|waiter| waiter.operations.iter().any(|operation| operation.sem_op != 0));
        let mut next = 0;
        while let Some(waiter) = waiters.get_mut(next) {
            next += 1;
            if let Progress::Blocked(_) = waiter.progress {
                waiter.progress = self.attempt(waiter.process, &waiter.operations)?;
                if let Progress::Ended(Ok(())) = waiter.progress {
                    next = 0;
                }
            }
        }
        self.waiters = waiters;
        Ok(())
    }

    /// Forgets the waiters that were killed, and undoes the operations of processes that have ended.
    /// Returns whether there were any.
    pub fn catch_up(&mut self, task: &Task) -> Result<bool> {
        let before = self.waiters.len() + self.undos.len();
        self.waiters.retain(|waiter| !waiter.process.has_ended(task));
        let ended: Vec<_> =
            self.undos.extract_if(.., |undo| undo.process.has_ended(task)).collect();
        let has_changed = self.waiters.len() + self.undos.len() < before;
        for Undo { process, adjustments } in ended {
            for (number, adjustment) in adjustments {
                if let Some(semaphore) = self.get(number.into())? {
                    let value = i32::from(semaphore.value) + i32::from(adjustment);
                    self.put(number, value.clamp(0, HIGHEST_VALUE), process.pid)?;
                }
            }
            self.operated = now();
            self.serve_waiters()?;
        }
        Ok(has_changed)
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
