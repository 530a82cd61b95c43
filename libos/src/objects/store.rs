//! A value that the instance's processes share, in a file. Any of them may be stopped or killed at
//! any point, and holds up no other.
//!
//! A file never changes once it has its name, so a reader takes no lock. A writer makes a draft and
//! renames it over the file that it has read, if that is still there, and otherwise starts again.
//! Those two steps are taken in turns. Whoever waits too long for a turn removes its holder's draft,
//! whose rename then fails.
//!
//! Sleepers are woken before the rename, and wait for the end of the turn. So they cannot miss a
//! change whose author gets no further.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Sink;
use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use sedge_pal::time::clock::{self, Timespec};
use serde::de::DeserializeOwned;
use zerocopy::{FromBytes, IntoBytes};

use crate::base::prelude::*;
use crate::base::schema::StoreHead as Head;
use crate::base::text::digest;
use crate::process::Task;

/// More than any value needs. A guest can write anything to the file.
const LONGEST: usize = 256 << 20;
/// How long a turn may last, in nanoseconds.
const PATIENCE: i64 = 10_000_000;
/// Set beside the number of a turn's draft if someone waits for its end.
const AWAITED: u32 = 1;

/// Another process has changed the value since it was read. It never gets past [`retry`].
pub(crate) const CONFLICT: Errno = ESTALE;

/// Repeats `attempt` until it meets no [`CONFLICT`]. Until it has committed, it must do nothing that
/// cannot be done again.
pub(crate) fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(CONFLICT) => {}
            result => return result,
        }
    }
}

fn wake_all(word: &AtomicU32) {
    let _ = Futex::own(word, false).wake(i32::MAX as u32, ANY_BIT);
}

fn draft_name(number: u32) -> Vec<u8> {
    format!("draft.{number}").into_bytes()
}

/// The words in the registry that serve a name, and others with the same digest.
#[derive(Clone, Copy)]
struct Gate {
    /// Numbers the drafts of the whole instance.
    drafts: &'static AtomicU32,
    /// The number of the draft whose turn it is, or 0.
    turn: &'static AtomicU32,
    changes: &'static AtomicU32,
}

impl Gate {
    fn of(task: &Task, name: &str) -> Self {
        let [drafts, rest @ ..] = &task.registry().ipc_futexes;
        let (pairs, _) = rest.as_chunks();
        let [turn, changes] = &pairs[digest(name.as_bytes()) as usize % pairs.len()];
        Self { drafts, turn, changes }
    }

    fn next_number(self) -> u32 {
        (self.drafts.fetch_add(1, SeqCst) % (u32::MAX / 2) + 1) * 2
    }

    fn end_turn(self, number: u32) {
        let end = |word| (word & !AWAITED == number).then_some(0);
        if self.turn.fetch_update(SeqCst, SeqCst, end).is_ok_and(|word| word & AWAITED != 0) {
            wake_all(self.turn);
        }
    }

    /// Returns when the turn that is being taken has ended, or has been taken away.
    fn settle(self, task: &Task) {
        let word = self.turn.load(SeqCst);
        if word == 0 {
            return;
        }
        let (number, awaited) = (word & !AWAITED, word | AWAITED);
        let _ = self.turn.compare_exchange(word, awaited, SeqCst, SeqCst);
        let end = clock::monotonic() + PATIENCE;
        let timeout = Timeout { at: Timespec::from_nanoseconds(end), realtime: false };
        while self.turn.load(SeqCst) == awaited {
            if clock::monotonic() >= end {
                task.rundir().remove(&draft_name(number));
                return self.end_turn(number);
            }
            let slept = Futex::own(self.turn, false).wait(awaited, ANY_BIT, Some(&timeout));
            // The signal stays due until the call returns, and ends each sleep at once.
            if slept.is_err_and(|error| error.is_interruption()) {
                pal::thread::yield_now();
            }
        }
    }

    fn in_turn<T>(self, task: &Task, number: u32, work: impl FnOnce() -> T) -> T {
        while self.turn.compare_exchange(0, number, SeqCst, SeqCst).is_err() {
            self.settle(task);
        }
        let result = work();
        self.end_turn(number);
        result
    }
}

/// What a name held at one moment.
pub(crate) struct Version {
    /// `None` if there was no such name.
    file: Option<HostFd>,
    name: String,
    gate: Gate,
    /// The gate's count of changes, from before the file was opened.
    seen: u32,
    bytes: Vec<u8>,
}

impl Version {
    /// A name that is not there has no bytes.
    pub fn read(task: &Task, name: String) -> Result<Self> {
        let gate = Gate::of(task, &name);
        let (seen, mut bytes) = (gate.changes.load(SeqCst), Vec::new());
        let file = match task.rundir().open(name.as_bytes(), libc::O_RDONLY) {
            Err(ENOENT) => None,
            file => Some(file?),
        };
        if let Some(file) = &file {
            let len = usize::try_from(file.stat()?.size).ok().filter(|&len| len <= LONGEST);
            bytes.resize(len.ok_or(EIO)?, 0);
            file.read_at(Sink::own(&mut bytes), 0)?;
        }
        Ok(Self { file, name, gate, seen, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn is_current(&self, task: &Task) -> Result<bool> {
        match &self.file {
            Some(file) => Ok(file.stat()?.links > 0),
            None => Ok(path::stat_entry(&task.rundir().0, self.name.as_bytes()).is_err()),
        }
    }

    /// Fails with [`CONFLICT`] unless this is still what the name holds.
    pub fn replace(&mut self, task: &Task, bytes: Vec<u8>) -> Result<()> {
        const OWN: u32 = 0o600;
        if bytes.len() > LONGEST {
            return Err(ENOMEM);
        }
        let (gate, directory, number) = (self.gate, &task.rundir().0, self.gate.next_number());
        let draft = Name { directory, name: &draft_name(number) };
        let how = OpenHow::new(libc::O_RDWR | libc::O_CREAT | libc::O_EXCL);
        let file = path::open_own_at(directory, draft.name, OpenHow { mode: OWN.into(), ..how })
            .map_err(|error| if error == EEXIST { CONFLICT } else { error })?;
        let publish = || {
            if !self.is_current(task)? {
                return Err(CONFLICT);
            }
            let seen = gate.changes.fetch_add(1, SeqCst).wrapping_add(1);
            wake_all(gate.changes);
            match draft.rename(Name { directory, name: self.name.as_bytes() }, 0) {
                Err(ENOENT) => Err(CONFLICT),
                result => result.map(|()| seen),
            }
        };
        // The guest's umask is the host's, and must not lock Sedge out.
        let unmask = || if file.stat()?.mode & OWN == OWN { Ok(()) } else { file.set_mode(OWN) };
        let seen = (file.write_all(&bytes).or(Err(ENOMEM)).and_then(|()| unmask()))
            .and_then(|()| gate.in_turn(task, number, publish))
            .inspect_err(|_| task.rundir().remove(draft.name))?;
        (self.file, self.bytes, self.seen) = (Some(file), bytes, seen);
        Ok(())
    }

    /// The encoded value that the file's head points to.
    fn body(&self) -> Option<&[u8]> {
        let (head, _) = Head::read_from_prefix(&self.bytes).ok()?;
        self.bytes.get(head.offset as usize..)?.get(..head.len as usize)
    }
}

/// A copy of a shared value. Changes are lost unless committed.
pub(crate) struct Stored<T> {
    version: Version,
    value: T,
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    /// A value that is not there gives `EINVAL`.
    pub fn open(task: &Task, name: String) -> Result<Self> {
        let version = Version::read(task, name)?;
        let value = version.body().and_then(|body| postcard::from_bytes(body).ok());
        Ok(Self { value: value.ok_or(EINVAL)?, version })
    }

    pub fn reopen(self, task: &Task) -> Result<Self> {
        Self::open(task, self.version.name)
    }

    /// Takes the place of whatever has this name, once it is committed.
    pub fn create(task: &Task, name: String, value: T) -> Result<Self> {
        Ok(Self { version: Version::read(task, name)?, value })
    }

    pub fn open_or_default(task: &Task, name: String) -> Result<Self>
    where
        T: Default,
    {
        let version = Version::read(task, name)?;
        let value = version.body().and_then(|body| postcard::from_bytes(body).ok());
        Ok(Self { value: value.unwrap_or_default(), version })
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let body = postcard::to_allocvec(&self.value).or(Err(ENOMEM))?;
        let head = Head { offset: size_of::<Head>() as u64, len: body.len() as u64 };
        Ok([head.as_bytes(), &body].concat())
    }

    /// Stores the value if it has changed. It may fail with [`CONFLICT`].
    pub fn commit(&mut self, task: &Task) -> Result<()> {
        let bytes = self.encode()?;
        if bytes == self.version.bytes { Ok(()) } else { self.version.replace(task, bytes) }
    }

    /// Stores it even if it has not changed, so that all who have read it must start again.
    pub fn rewrite(&mut self, task: &Task) -> Result<()> {
        self.version.replace(task, self.encode()?)
    }

    /// It may fail with [`CONFLICT`]. The name must not be used again soon.
    pub fn destroy(mut self, task: &Task) -> Result<()> {
        self.version.replace(task, Vec::new())?;
        task.rundir().remove(self.version.name.as_bytes());
        Ok(())
    }

    /// Whether nobody has changed it since it was read or committed.
    pub fn is_current(&self, task: &Task) -> Result<bool> {
        self.version.is_current(task)
    }

    /// Sleeps until the value may have changed, or fails with `ETIMEDOUT`.
    pub fn wait_for_change(self, task: &Task, timeout: Option<&Timeout>) -> Result<()> {
        let Version { gate, seen, .. } = self.version;
        gate.settle(task);
        if !self.is_current(task)? {
            return Ok(());
        }
        drop(self);
        match task.block(|| Futex::own(gate.changes, false).wait(seen, ANY_BIT, timeout)) {
            Ok(()) | Err(EAGAIN) => gate.settle(task),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// The futex gives `EINTR` when it has a timeout, but this one is absolute, so the call can restart.
pub(super) fn with_restart(error: Errno) -> Errno {
    if error == EINTR { Errno::ERESTARTSYS } else { error }
}
