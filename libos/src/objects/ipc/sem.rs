//! The calls on System V semaphores.

use core::fmt::{self, Formatter};

use sedge_pal::ipc::futex::Timeout;
use sedge_pal::time::clock::{self, Timespec};
use zerocopy::FromZeros;

use super::permissions::{Permissions, READ, WRITE};
use super::semaphore_set::{HIGHEST_VALUE, Set};
use super::sysv::{Body, ControlArg, GetFlags, Object};
use super::table::Key;
use super::{ProcessId, now, without_restart};
use crate::base::abi::{Arg, Call, Show, show_list};
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::base::schema::{Progress, SemaphoreOperation as Operation};
use crate::objects::store::{Stored, retry};
use crate::process::Task;

syscalls! { Ipc:
    semget(key: Key, count: i32, flags: GetFlags);
    semop(id: i32, operations: Operations, count: u32), blocking;
    semtimedop(id: i32, operations: Operations, count: u32, timeout: Option<In<Timespec>>), blocking;
    semctl(id: i32, number: i32, command: Command, argument: Control);
}

/// Linux's defaults in `kernel.sem`.
const LARGEST_SET: usize = 32000;
const MOST_OPERATIONS: u32 = 500;
pub(super) const LIMITS: super::Limits = &[(
    "kernel/sem",
    &[
        LARGEST_SET as u64,
        (Set::MOST * LARGEST_SET) as u64,
        MOST_OPERATIONS as u64,
        Set::MOST as u64,
    ],
)];
/// How often, in nanoseconds, a waiter looks whether a process with something to undo has ended.
const UNDO_CHECK: i64 = 20_000_000;

constants! {
    Command: i32 {
        IPC_RMID, IPC_SET, IPC_STAT, IPC_INFO, GETPID = 11, GETVAL = 12, GETALL = 13, GETNCNT = 14,
        GETZCNT = 15, SETVAL = 16, SETALL = 17, SEM_STAT = 18, SEM_INFO = 19, SEM_STAT_ANY = 20,
    }
}

type Control = ControlArg<Status, { Command::SEM_STAT.0 }, { Command::SEM_STAT_ANY.0 }>;

abi_struct! {
    /// Linux's `struct semid64_ds`.
    Status {
        permissions: Permissions,
        operated: i64,
        _operated_high: u64,
        changed: i64,
        _changed_high: u64,
        count: usize,
        _unused: [u64; 2],
    }
}

/// An array whose length is the next argument.
#[derive(Clone, Copy)]
struct Operations(In<Operation>);

impl Arg for Operations {
    fn from_register(register: u64) -> Self {
        Self(Arg::from_register(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.read().is_err() {
            return self.0.0.show(f);
        }
        let indexes = 0..call.neighbour::<u32>(1) as usize;
        show_list(f, indexes.map(|index| fmt::from_fn(move |f| self.0.at(index).show_in(call, f))))
    }
}

type StoredSet = Stored<Object<Set>>;

/// Brings a set up to date with the processes that have ended.
fn caught_up(task: &Task, mut set: StoredSet) -> Result<StoredSet> {
    if set.body.catch_up(task)? {
        set.commit(task)?;
    }
    Ok(set)
}

fn semget(task: &Task, key: Key, count: i32, flags: GetFlags) -> Result<i32> {
    let count = usize::try_from(count).ok().filter(|&count| count <= LARGEST_SET).ok_or(EINVAL)?;
    let make = || if count == 0 { Err(EINVAL) } else { Ok(Set::new(count as u16)) };
    Object::get(task, key, flags, |set: &Set| count <= set.count(), make)
}

fn semop(task: &Task, id: i32, operations: Operations, count: u32) -> Result<()> {
    semtimedop(task, id, operations, count, None)
}

fn semtimedop(
    task: &Task,
    id: i32,
    list: Operations,
    count: u32,
    timeout: Option<In<Timespec>>,
) -> Result<()> {
    let timeout = timeout.map(In::read).transpose()?;
    let mut operations = match count {
        0 => return Err(EINVAL),
        1..=MOST_OPERATIONS => vec![Operation::new_zeroed(); count as usize],
        _ => return Err(E2BIG),
    };
    list.0.read_into(&mut operations)?;
    let deadline = timeout.map_or(Ok(Deadline::Never), Deadline::after)?;

    let waiting = retry(|| begin(task, id, &operations))?;
    waiting.map_or(Ok(()), |set| wait_for_turn(task, set, deadline))
}

/// Carries out the operations, or else returns the set, whose waiters the caller has joined.
fn begin(task: &Task, id: i32, operations: &[Operation]) -> Result<Option<StoredSet>> {
    let mut set = caught_up(task, Object::read(task, id)?)?;
    if set.body.has_waiter(task) {
        let Some(result) = set.body.outcome(task) else { return Ok(Some(set)) };
        set.body.leave(task);
        return set.commit(task).and(result).map(|()| None);
    }
    if operations.iter().any(|operation| usize::from(operation.sem_num) >= set.body.count()) {
        return Err(EFBIG);
    }
    let alters = operations.iter().any(|operation| operation.sem_op != 0);
    set.permissions.check(task, if alters { WRITE } else { READ })?;
    match set.body.attempt(ProcessId::of(task), operations)? {
        Progress::Ended(result) => {
            result?;
            set.body.serve_waiters()?;
            set.commit(task).map(|()| None)
        }
        blocked => {
            set.body.join(task, operations.to_vec(), blocked);
            set.commit(task).map(|()| Some(set))
        }
    }
}

fn wait_for_turn(task: &Task, mut set: StoredSet, deadline: Deadline) -> Result<()> {
    let id = set.id;
    loop {
        let next_check = set.body.depends_on_others(task).then(|| clock::monotonic() + UNDO_CHECK);
        let wake_at = [deadline.instant(), next_check].into_iter().flatten().min();
        let timeout =
            wake_at.map(|at| Timeout { at: Timespec::from_nanoseconds(at), realtime: false });
        let cause = match set.wait_for_change(task, timeout.as_ref()) {
            Ok(()) | Err(ETIMEDOUT) => deadline.has_passed().then_some(EAGAIN),
            Err(error) => Some(without_restart(error)),
        };
        let (latest, ending) = retry(|| {
            let mut set = caught_up(task, Object::read_again(task, id)?)?;
            let ending = set.body.outcome(task).or(cause.map(Err));
            if ending.is_some() {
                set.body.leave(task);
                set.commit(task)?;
            }
            Ok((set, ending))
        })?;
        match ending {
            Some(result) => return result,
            None => set = latest,
        }
    }
}

fn semctl(task: &Task, id: i32, number: i32, command: Command, argument: Control) -> Result<i32> {
    retry(|| control(task, id, number, command, argument))
}

fn control(task: &Task, id: i32, number: i32, command: Command, argument: Control) -> Result<i32> {
    let (status, argument) = (argument.0, argument.0.0);
    let read_for = |rights| caught_up(task, Object::read_for(task, id, rights)?);
    let report = |set: &StoredSet| {
        let (permissions, changed, count) = (set.permissions, set.changed, set.body.count());
        status.write(&Status {
            permissions,
            operated: set.body.operated,
            changed,
            count,
            ..Status::new_zeroed()
        })
    };
    match command {
        _ if id < 0 => Err(EINVAL),
        Command::IPC_RMID => Object::<Set>::remove(task, id).map(|()| 0),
        Command::IPC_STAT => report(&read_for(READ)?).map(|()| 0),
        Command::SEM_STAT | Command::SEM_STAT_ANY => {
            let set = Object::read_at(task, id, command == Command::SEM_STAT_ANY)?;
            report(&set).map(|()| set.id)
        }
        Command::IPC_SET => {
            let (new, mut set) = (status.read()?, read_for(0)?);
            set.change(task, &new.permissions)?;
            set.commit(task).map(|()| 0)
        }
        Command::IPC_INFO | Command::SEM_INFO => report_limits(task, Out::new(argument), command),
        Command::GETVAL | Command::GETPID | Command::GETNCNT | Command::GETZCNT => {
            let set = read_for(READ)?;
            let semaphore = set.body.get(number as usize)?.ok_or(EINVAL)?;
            Ok(match command {
                Command::GETVAL => semaphore.value.into(),
                Command::GETPID => semaphore.last_user,
                _ => set.body.count_waiters(number as usize, command == Command::GETZCNT) as i32,
            })
        }
        Command::GETALL => {
            let values: Vec<_> =
                read_for(READ)?.body.all()?.iter().map(|semaphore| semaphore.value).collect();
            Out::new(argument).write_all(&values).map(|()| 0)
        }
        Command::SETVAL => {
            let value = u16::try_from(argument.0 as i32).map_err(|_| ERANGE)?;
            assign(task, read_for(WRITE)?, number as usize, &[value])
        }
        Command::SETALL => {
            let set = read_for(WRITE)?;
            let mut values = vec![0; set.body.count()];
            In::new(argument).read_into(&mut values)?;
            assign(task, set, 0, &values)
        }
        _ => Err(EINVAL),
    }
}

fn assign(task: &Task, mut set: StoredSet, first: usize, values: &[u16]) -> Result<i32> {
    if values.iter().any(|&value| i32::from(value) > HIGHEST_VALUE) {
        return Err(ERANGE);
    }
    if first >= set.body.count() {
        return Err(EINVAL);
    }
    set.body.assign(first, values, task.pid())?;
    set.body.serve_waiters()?;
    set.changed = now();
    set.commit(task).map(|()| 0)
}

/// Fills a `struct seminfo`. `SEM_INFO` puts what is in use in place of two limits.
fn report_limits(task: &Task, to: Out<[i32; 10]>, command: Command) -> Result<i32> {
    const UNDO_SIZE: i32 = 20;
    let mut used = (0, 0);
    let highest =
        Object::<Set>::for_each(task, |set| used = (used.0 + 1, used.1 + set.body.count() as i32))?;
    let (sets, largest, operations) =
        (Set::MOST as i32, LARGEST_SET as i32, MOST_OPERATIONS as i32);
    let last = if command == Command::SEM_INFO { used } else { (UNDO_SIZE, HIGHEST_VALUE) };
    let all = sets * largest;
    to.write(&[
        all,
        sets,
        all,
        all,
        largest,
        operations,
        operations,
        last.0,
        HIGHEST_VALUE,
        last.1,
    ])?;
    Ok(highest)
}

/// `/proc/sysvipc/sem`.
pub(crate) fn listing(task: &Task) -> Result<String> {
    const HEADING: &str =
        "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime";
    Object::<Set>::listing(task, HEADING, |set| {
        [format!("{:10}", set.body.count()), format!("{:10} {:10}", set.body.operated, set.changed)]
    })
}
