//! A thread's credentials: how they change, and how others learn of them.
//!
//! The thread reads its own without a lock. The registry shows those of each first thread, which
//! outlast it in a zombie, and has the address of any other thread's.

use alloc::collections::BTreeMap;
use core::cell::Ref;
use core::mem::take;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use zerocopy::IntoBytes;

use super::task::Task;
use crate::base::accessor;
use crate::base::credentials::Credentials;
use crate::base::credentials::shown::Shown;
use crate::base::prelude::*;
use crate::base::registry::{Member, Role};
use crate::base::schema::{self, Keyrings};
use crate::base::seccomp::Seccomp;
use crate::base::state::{Outcome, damaged, decode, encode};

/// Where a snapshot has the threads whose credentials are not the first thread's.
const SAVED_THREADS: &str = "credentials of threads";
/// Where it has those that have seccomp filters.
const SAVED_FILTERS: &str = "seccomp of threads";
/// And those that have keyrings.
const SAVED_KEYRINGS: &str = "keyrings of threads";

impl Task {
    #[inline]
    pub fn credentials(&self) -> Ref<'_, Credentials> {
        self.credentials.borrow()
    }

    #[inline]
    pub fn with_credentials<T>(&self, look: impl FnOnce(&Credentials) -> T) -> T {
        look(&self.credentials())
    }

    /// Nothing changes if `edit` fails.
    pub fn change_credentials<T>(
        &self,
        edit: impl FnOnce(&mut Credentials) -> Result<T>,
    ) -> Result<T> {
        let mut new = self.credentials().clone();
        edit(&mut new).inspect(|_| self.commit_credentials(new))
    }

    /// Linux's `commit_creds`.
    pub(super) fn commit_credentials(&self, new: Credentials) {
        if new == *self.credentials() {
            return;
        }
        self.note_credentials(&new);
        if new.is_another_actor_than(&self.credentials()) {
            self.set_dumpable(false);
            self.set_parent_death_signal(0);
        }
        let (thread, record) = (&self.thread, self.member().record);
        if self.tid() != self.pid() || self.has_other_threads() {
            record.has_unlike_threads.store(1, SeqCst);
        }
        thread.shown.set(new.shown());
        if self.tid() == self.pid() {
            record.credentials.set(new.shown());
        }
        self.note_role(Role::Sender, (new.uid.real, new.gid.real));
        *thread.credentials.lock() = new.clone();
        self.credentials.replace(new);
    }

    /// Tells the instance of credentials that a thread is about to use.
    pub(super) fn note_credentials(&self, credentials: &Credentials) {
        let (config, Credentials { uid, gid, .. }) = (self.config(), credentials);
        accessor::note_credentials(&self.registry().ownership, config, credentials);
        if [uid.real, uid.effective, gid.real, gid.effective]
            != [config.uid, config.uid, config.gid, config.gid]
        {
            self.registry().note_other_ids();
        }
    }

    /// Remembers the user and group as which the process acts in this role.
    #[inline]
    pub fn note_role(&self, role: Role, ids: (u32, u32)) {
        if self.registry().has_other_ids() {
            self.registry().set_role(&self.member(), role, Some(ids));
        }
    }

    /// Whether other processes of its user may look into the process.
    pub fn is_dumpable(&self) -> bool {
        self.member().record.is_undumpable.load(Relaxed) == 0
    }

    pub fn set_dumpable(&self, is_dumpable: bool) {
        self.member().record.is_undumpable.store((!is_dumpable).into(), Relaxed);
    }

    /// Those of the thread `tid` in `process`. One that has just ended counts as the first.
    pub fn credentials_of(&self, process: &Member, tid: Pid) -> Shown {
        let own = || {
            if process.pid == self.pid() {
                return self.threads().get(&tid).map(|thread| thread.shown.get());
            }
            let address = self.thread_info(process, tid).ok()?.credentials;
            self.peek(process, tid, address).ok()
        };
        (tid != process.pid).then(own).flatten().unwrap_or_else(|| process.record.credentials.get())
    }

    /// The supplementary groups of a thread, or none if it has ended.
    pub fn groups_of(&self, process: &Member, tid: Pid) -> Vec<u32> {
        if process.pid == self.pid() {
            let own = self.threads().get(&tid).map(|it| it.credentials.lock().groups.to_vec());
            return own.unwrap_or_default();
        }
        let span = self.credentials_of(process, tid).groups;
        let count = span.end.saturating_sub(span.start) as usize / size_of::<u32>();
        let mut groups = vec![0; count.min(Credentials::MOST_GROUPS)];
        let peek = |(_, host)| pal::process::remote::peek(host, span.start, groups.as_mut_bytes());
        self.registry().thread(tid).and_then(peek).map(|()| groups).unwrap_or_default()
    }

    /// Gives a new child's record what it inherits of the caller's credentials.
    pub(super) fn bequeath_credentials(&self, child: &Member) {
        let (own, registry) = (self.credentials(), self.registry());
        child.record.credentials.set(own.shown());
        child.record.is_undumpable.store((!self.is_dumpable()).into(), Relaxed);
        if registry.has_other_ids() {
            Role::ALL.into_iter().for_each(|role| registry.set_role(child, role, None));
            registry.set_role(child, Role::Sender, Some((own.uid.real, own.gid.real)));
        }
    }

    /// The process's threads have halted.
    pub(super) fn save_credentials(&self, to: &mut schema::Process) -> Outcome<()> {
        let of = |thread: &Arc<super::thread::Thread>| thread.credentials.lock().clone();
        let mut all = BTreeMap::from_iter(self.threads().iter().map(|(&tid, it)| (tid, of(it))));
        let keyrings = all.iter_mut().map(|(&tid, own)| (tid, take(&mut own.keyrings)));
        let keyrings = Vec::from_iter(keyrings.filter(|(_, own)| *own != Keyrings::default()));
        if !keyrings.is_empty() {
            to.subsystems.insert(SAVED_KEYRINGS.into(), encode(&keyrings));
        }
        let first = all.remove(&self.pid()).ok_or(ESRCH)?;
        let unlike = all.into_iter().filter(|(_, own)| *own != first);
        let unlike = Vec::from_iter(unlike.map(|(tid, own)| (tid, own.save(false))));
        if !unlike.is_empty() {
            to.subsystems.insert(SAVED_THREADS.into(), encode(&unlike));
        }
        let filtered = Vec::from_iter(self.threads().iter().map(|(&tid, it)| (tid, it.seccomp())));
        let filtered = filtered.iter().filter(|(_, seccomp)| seccomp.mode() != 0);
        let filtered: Vec<_> =
            filtered.map(|(tid, it)| Ok((*tid, it.save()?))).collect::<Outcome<_>>()?;
        if !filtered.is_empty() {
            to.subsystems.insert(SAVED_FILTERS.into(), encode(&filtered));
        }
        to.credentials = first.save(!self.is_dumpable());
        Ok(())
    }
}

/// The credentials and filters of a process's threads, on their way out of a snapshot.
#[derive(Serialize, Deserialize)]
pub(crate) struct RestoredCredentials {
    first: Credentials,
    unlike: Vec<(Pid, Credentials)>,
    filtered: Vec<(Pid, Seccomp)>,
    keyrings: Vec<(Pid, Keyrings)>,
    is_undumpable: bool,
}

impl RestoredCredentials {
    pub fn take(from: &mut schema::Process) -> Outcome<Self> {
        let unlike: Vec<(Pid, schema::Credentials)> =
            from.subsystems.remove(SAVED_THREADS).map_or(Ok(Vec::new()), |it| decode(&it))?;
        let all = unlike.iter().map(|(_, own)| own).chain([&from.credentials]);
        if all.into_iter().any(|own| own.groups.len() > Credentials::MOST_GROUPS) {
            return Err(damaged());
        }
        let filtered: Vec<(Pid, schema::Seccomp)> =
            from.subsystems.remove(SAVED_FILTERS).map_or(Ok(Vec::new()), |it| decode(&it))?;
        let keyrings =
            from.subsystems.remove(SAVED_KEYRINGS).map_or(Ok(Vec::new()), |it| decode(&it))?;
        Ok(Self {
            keyrings,
            filtered: filtered.into_iter().map(|(tid, it)| (tid, Seccomp::load(it))).collect(),
            is_undumpable: from.credentials.is_undumpable,
            first: Credentials::load(take(&mut from.credentials)),
            unlike: unlike.into_iter().map(|(tid, own)| (tid, Credentials::load(own))).collect(),
        })
    }

    pub fn of(&self, tid: Pid) -> (Credentials, Seccomp) {
        let own = self.unlike.iter().find(|(id, _)| *id == tid).map_or(&self.first, |(_, own)| own);
        let seccomp = self.filtered.iter().find(|(id, _)| *id == tid).map(|(_, it)| it.clone());
        let keyrings = self.keyrings.iter().find(|(id, _)| *id == tid).map(|&(_, it)| it);
        let own = Credentials { keyrings: keyrings.unwrap_or_default(), ..own.clone() };
        (own, seccomp.unwrap_or_default())
    }

    /// Shows them to the instance. `task` is the process's first thread.
    pub fn publish(&self, task: &Task) {
        let Self { first, unlike, is_undumpable, .. } = self;
        task.set_dumpable(!is_undumpable);
        task.member().record.has_unlike_threads.store((!unlike.is_empty()).into(), SeqCst);
        unlike.iter().map(|(_, own)| own).chain([first]).for_each(|it| task.note_credentials(it));
        Role::ALL.into_iter().for_each(|role| task.note_role(role, role.ids_of(first)));
    }
}
