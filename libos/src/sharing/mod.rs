//! Processes that share an fd table, a working directory or signal actions.
//!
//! Those lie in each process's own memory, and its host fds are its own. So each keeps a copy: it
//! takes over the others' changes before a call, and hands on its own after one. That costs time
//! only for as long as two processes share.

mod replica;
mod store;

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;

use self::replica::Replica;
use self::store::Store;
use crate::base::abi::signal::plain_info;
use crate::base::caller::Caller;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::registry::{Member, Table};
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State, refuse};
use crate::process::clone_args::CloneFlags;
use crate::process::{Leaving, Observers, Subsystem, Task};
use crate::vfs::Peers;

/// The code of the signal that has a process look at once, so that what is closed is closed in all.
const CHANGED: i32 = -0x5e_d613;
const NO_CALL: u64 = u64::MAX;

/// This process's part in sharing one table.
struct Share {
    store: Arc<Store>,
    /// `None` in a process that has yet to start.
    copy: Option<Copy>,
}

struct Copy {
    /// Tells the table from those that some of the process's threads may have for themselves.
    labels: u64,
    /// That of the state which it has.
    stamp: u64,
    replica: Box<dyn Replica>,
}

fn labels(task: &Task, table: Table) -> u64 {
    match table {
        Table::Files => task.fd_table().labels(),
        Table::Fs => task.fs_context().labels(),
        Table::Actions => 0,
    }
}

fn peers(task: &Task, table: Table) -> impl Iterator<Item = Member> {
    let (registry, own) = (task.registry(), task.member());
    let share = registry.share(&own, table);
    registry
        .born_and_unborn()
        .filter(move |it| it.pid != own.pid && registry.share(it, table) == share)
}

impl Copy {
    fn new(task: &Task, table: Table, store: &Arc<Store>) -> Self {
        if table == Table::Files {
            task.fd_table().share_with(Some(store.clone()));
        }
        task.threads().values().for_each(|thread| thread.set_observer(Observers::PEERS, true));
        Self { labels: labels(task, table), stamp: 0, replica: replica::new(task, table) }
    }

    fn pull(&mut self, task: &Task, store: &Store) -> Result<()> {
        if store.stamp() != self.stamp {
            let (stamp, state) = store.latest()?;
            self.replica.import(task, &state)?;
            self.stamp = stamp;
        }
        Ok(())
    }

    fn push(&mut self, task: &Task, table: Table, store: &Store) -> Result<()> {
        self.stamp =
            store.replace(|| self.pull(task, store).and_then(|()| self.replica.export(task)))?;
        for peer in peers(task, table).filter(|it| it.host.is_some()) {
            let _ = pal::signal::send(peer.host, None, &plain_info(libc::SIGSYS, CHANGED));
        }
        Ok(())
    }
}

/// Its lock comes before every other.
#[derive(Default)]
pub(crate) struct Shared {
    /// By [`Table`].
    shares: Mutex<[Option<Share>; Table::ALL.len()]>,
    /// How many threads are making a process to share with.
    cloning: AtomicU32,
}

impl Shared {
    /// Runs `work` on each table that the thread shares with other processes.
    fn each(&self, task: &Task, work: impl Fn(&mut Copy, Table, &Store) -> Result<()>) {
        for (table, share) in Table::ALL.into_iter().zip(&mut *self.shares.lock()) {
            let Some(Share { store, copy }) = share else { continue };
            let copy = copy.get_or_insert_with(|| Copy::new(task, table, store));
            if let Some(Err(error)) =
                (copy.labels == labels(task, table)).then(|| work(copy, table, store))
            {
                tracing::warn!(
                    "a table that is shared with another process may differ from that one's: {error}"
                );
            }
        }
    }

    fn pull(&self, task: &Task) {
        self.each(task, |copy, _, store| copy.pull(task, store));
    }

    fn leave(&self, task: &Task, leaves: impl Fn(Table, &Share) -> bool) {
        let mut shares = self.shares.lock();
        for (table, share) in Table::ALL.into_iter().zip(&mut *shares) {
            let Some(left) = share.take_if(|share| leaves(table, share)) else { continue };
            task.registry().set_share(&task.member(), table, 0);
            if table == Table::Files && left.copy.is_some_and(|it| it.labels == labels(task, table))
            {
                task.fd_table().share_with(None);
            }
        }
        let is_sharing = shares.iter().any(Option::is_some);
        task.threads()
            .values()
            .for_each(|thread| thread.set_observer(Observers::PEERS, is_sharing));
    }

    /// Makes the thread's table one that a child can share.
    fn offer(&self, task: &Task, table: Table) -> Result<()> {
        let slot = &mut self.shares.lock()[table as usize];
        if let Some(Share { store, copy: Some(copy) }) = slot {
            return match copy.labels == labels(task, table) {
                true => copy.push(task, table, store),
                false => Err(unsupported(
                    format_args!("sharing of two threads' tables with other processes"),
                    EINVAL,
                )),
            };
        }
        let store = Arc::new(Store::new()?);
        task.registry().set_share(&task.member(), table, store::random()? as u32);
        let mut copy = Copy::new(task, table, &store);
        if table == Table::Files {
            task.files().list().iter().for_each(|open| _ = store.take(open.fd.0 as usize));
        }
        let pushed = copy.push(task, table, &store);
        *slot = Some(Share { store, copy: Some(copy) });
        pushed
    }
}

/// Makes the call `number` of a thread whose process shares a table.
pub(crate) fn around(task: &Task, number: u64, call: impl FnOnce() -> Result<u64>) -> Result<u64> {
    let shared = task.subsystem::<Shared>();
    // Whoever has left before this has also made its last change.
    let is_alone = Table::ALL.map(|table| peers(task, table).next().is_none());
    shared.pull(task);
    if is_alone.contains(&true) {
        shared.leave(task, |table, share| {
            is_alone[table as usize]
                && shared.cloning.load(SeqCst) == 0
                && peers(task, table).next().is_none()
                && share.copy.as_ref().is_some_and(|it| it.stamp == share.store.stamp())
        });
    }
    let result = call();
    if !task.is_exiting() {
        push_changes(task, number);
    }
    result
}

fn push_changes(task: &Task, number: u64) {
    task.subsystem::<Shared>().each(task, |copy, table, store| {
        match copy.replica.is_changed(task, number) {
            true => copy.push(task, table, store),
            false => Ok(()),
        }
    });
}

/// Runs `clone`, which makes a process that shares what `flags` say.
pub(crate) fn with_child(
    task: &Task,
    flags: CloneFlags,
    clone: impl FnOnce() -> Result<Pid>,
) -> Result<Pid> {
    let shared = task.subsystem::<Shared>();
    shared.cloning.fetch_add(1, SeqCst);
    let offered = Table::ALL
        .into_iter()
        .filter(|&it| flags.shares(it))
        .try_for_each(|it| shared.offer(task, it));
    let child = offered
        .map_err(|error| if error == EINVAL { error } else { ENOMEM })
        .and_then(|()| clone());
    shared.cloning.fetch_sub(1, SeqCst);
    push_changes(task, NO_CALL);
    child
}

impl State for Shared {
    type Image = Image;

    fn checkpoint(&self) -> Image {
        Image(self.shares.lock().each_ref().map(|share| share.as_ref().map(|it| it.store.clone())))
    }

    fn restore(Image(stores): Image) -> Self {
        let shares = stores.map(|store| store.map(|store| Share { store, copy: None }));
        Self { shares: Mutex::new(shares), cloning: AtomicU32::new(0) }
    }

    fn forked(&self) {
        self.cloning.store(0, SeqCst);
        self.shares.lock().iter_mut().flatten().for_each(|share| share.copy = None);
    }

    fn executed(&self) {}

    fn save(&self, _: &mut schema::Process) -> Outcome<()> {
        match self.shares.lock().iter().any(Option::is_some) {
            true => refuse("it shares its fds, directory or signal actions with another process"),
            false => Ok(()),
        }
    }

    fn load(_: &mut schema::Process, _: &mut HostFds) -> Outcome<Image> {
        Ok(Image::default())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Image([Option<Arc<Store>>; Table::ALL.len()]);

impl Subsystem for Shared {
    fn name() -> &'static str {
        "shared tables"
    }

    fn is_message(info: &SigInfo) -> bool {
        (info.signal, info.code) == (libc::SIGSYS, CHANGED)
    }

    fn receive(&self, caller: &dyn Caller, _: &SigInfo) {
        self.pull(Task::of(caller));
    }

    fn child_started(&self, caller: &dyn Caller, flags: CloneFlags) {
        let task = Task::of(caller);
        self.leave(task, |table, _| !flags.shares(table));
        // Another thread may have changed the table since it was offered.
        if flags.shares(Table::Files) {
            task.fd_table().drain();
        }
        self.pull(task);
    }

    fn program_started(&self, caller: &dyn Caller) {
        self.pull(Task::of(caller));
    }

    /// As on Linux, a new program goes on sharing its directory.
    fn leaving(&self, caller: &dyn Caller, how: Leaving) {
        self.leave(Task::of(caller), |table, _| how == Leaving::Exit || table != Table::Fs);
    }

    fn table_abandoned(&self, caller: &dyn Caller, labels: u64) {
        self.leave(Task::of(caller), |_, share| {
            share.copy.as_ref().is_some_and(|it| it.labels == labels)
        });
    }
}
