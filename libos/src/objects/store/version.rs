//! The bytes under one name, and how they are replaced.
//!
//! A file starts plain, and a plain file never changes. A writer makes a draft and renames it over the
//! file that it has read, if that is still there. Bytes that have changed once are likely to change
//! again, so that draft has [`Slots`]. Such a file is frozen before another takes its name, and so a
//! mapping of one that is not frozen is up to date.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Sink;
use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use zerocopy::IntoBytes;

use super::gate::{Gate, draft_name};
use super::slots::{Head, MappedValues, Slots};
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;

/// More than any value needs. A guest can write anything to the file.
const LONGEST: usize = 256 << 20;

/// Another process has changed the value since it was read. It never gets past [`super::retry`].
pub(crate) const CONFLICT: Errno = ESTALE;

enum Source {
    Missing,
    /// It is plain, or frozen.
    Fixed(HostFd),
    Slots(Arc<Slots>, Head),
}

/// What a name held at one moment.
pub(crate) struct Version {
    source: Source,
    pub(super) name: String,
    digest: u64,
    gate: Gate,
    /// The gate's count of changes, from before the bytes were read.
    seen: u32,
    bytes: Vec<u8>,
}

impl Version {
    /// A name that is not there has no bytes.
    pub fn read(task: &Task, name: String) -> Result<Self> {
        let digest = digest(name.as_bytes());
        let gate = Gate::of(task, digest);
        let seen = gate.changes.load(SeqCst);
        let mut this =
            Self { source: Source::Missing, name, digest, gate, seen, bytes: Vec::new() };
        let mapped = task.subsystem::<MappedValues>().get(digest, &this.name);
        if !mapped.is_some_and(|slots| this.read_slots(slots)) {
            this.read_file(task)?;
        }
        Ok(this)
    }

    /// Returns whether they can still change.
    fn read_slots(&mut self, slots: Arc<Slots>) -> bool {
        let (head, bytes) = slots.read();
        (self.source, self.bytes) = (Source::Slots(slots, head), bytes);
        !head.is_frozen()
    }

    #[inline(never)]
    fn read_file(&mut self, task: &Task) -> Result<()> {
        (self.source, self.bytes) = (Source::Missing, Vec::new());
        let file = match task.rundir().open(self.name.as_bytes(), libc::O_RDWR) {
            Err(ENOENT) => return Ok(()),
            file => file?,
        };
        let len = usize::try_from(file.stat()?.size).ok().filter(|&len| len <= LONGEST);
        self.bytes.resize(len.ok_or(EIO)?, 0);
        file.read_at(Sink::own(&mut self.bytes), 0)?;
        match Slots::map(&self.name, &file, &self.bytes)? {
            Some(slots) if self.read_slots(slots.clone()) => self.keep(task, Some(slots)),
            _ => self.source = Source::Fixed(file),
        }
        Ok(())
    }

    fn keep(&self, task: &Task, slots: Option<Arc<Slots>>) {
        task.subsystem::<MappedValues>().set(self.digest, slots);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn is_current(&self, task: &Task) -> Result<bool> {
        Ok(match &self.source {
            Source::Missing => path::stat_entry(&task.rundir().0, self.name.as_bytes()).is_err(),
            Source::Fixed(file) => file.stat()?.links > 0,
            Source::Slots(slots, head) => slots.head().is_like(*head),
        })
    }

    /// Fails with [`CONFLICT`] unless this is still what the name holds.
    pub fn replace(&mut self, task: &Task, bytes: Vec<u8>) -> Result<()> {
        if bytes.is_empty() || !self.replace_in_place(task, &bytes)? {
            self.replace_file(task, &bytes)?;
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Returns whether there was a slot for it.
    fn replace_in_place(&mut self, task: &Task, bytes: &[u8]) -> Result<bool> {
        let Self { source: Source::Slots(slots, head), gate, seen, .. } = self else {
            return Ok(false);
        };
        let Some(mut draft) = slots.draft(bytes) else { return Ok(false) };
        loop {
            let published = match slots.head() {
                now if !now.is_like(*head) => return Err(CONFLICT),
                now if now.has_sleepers() => gate.in_turn(task, gate.next_number(), || {
                    *seen = gate.announce();
                    draft.publish(now)
                }),
                now => draft.publish(now),
            };
            if let Some(new) = published {
                *head = new;
                return Ok(true);
            }
        }
    }

    #[inline(never)]
    fn replace_file(&mut self, task: &Task, bytes: &[u8]) -> Result<()> {
        const OWN: u32 = 0o600;
        if bytes.len() > LONGEST {
            return Err(ENOMEM);
        }
        let is_change = !bytes.is_empty() && !matches!(self.source, Source::Missing);
        let words = is_change.then(|| Slots::file_for(bytes)).flatten();
        let content = words.as_ref().map_or(bytes, |words| words.as_bytes());
        let (gate, directory, number) = (self.gate, &task.rundir().0, self.gate.next_number());
        let draft = Name { directory, name: &draft_name(number) };
        let how = OpenHow::new(libc::O_RDWR | libc::O_CREAT | libc::O_EXCL);
        let file = path::open_own_at(directory, draft.name, OpenHow { mode: OWN.into(), ..how })
            .map_err(|error| if error == EEXIST { CONFLICT } else { error })?;
        let publish = || {
            let is_current = match &self.source {
                Source::Slots(slots, head) => slots.freeze(*head),
                _ => self.is_current(task)?,
            };
            let seen = is_current.then(|| gate.announce()).ok_or(CONFLICT)?;
            match draft.rename(Name { directory, name: self.name.as_bytes() }, 0) {
                Err(ENOENT) => Err(CONFLICT),
                result => result.map(|()| seen),
            }
        };
        let write = || {
            file.write_all(content).or(Err(ENOMEM))?;
            // The guest's umask is the host's, and must not lock Sedge out.
            if file.stat()?.mode & OWN != OWN {
                file.set_mode(OWN)?;
            }
            let slots = Slots::map(&self.name, &file, content)?.map(|it| (it.head(), it));
            gate.in_turn(task, number, publish).map(|seen| (seen, slots))
        };
        let (seen, slots) = write().inspect_err(|_| task.rundir().remove(draft.name))?;
        if slots.is_some() || matches!(self.source, Source::Slots(..)) {
            self.keep(task, slots.as_ref().map(|(_, slots)| slots.clone()));
        }
        self.source = slots.map_or(Source::Fixed(file), |(head, it)| Source::Slots(it, head));
        self.seen = seen;
        Ok(())
    }

    /// Removes the name, whatever it holds by now. It must not be used again soon.
    pub(super) fn remove(self, task: &Task) {
        if let Source::Slots(slots, _) = &self.source {
            while !slots.freeze(slots.head()) {}
        }
        task.rundir().remove(self.name.as_bytes());
    }

    /// Sleeps until the bytes may have changed, or fails with `ETIMEDOUT`.
    pub(super) fn wait_for_change(self, task: &Task, timeout: Option<&Timeout>) -> Result<()> {
        let Self { gate, seen, .. } = self;
        gate.settle(task);
        let may_sleep = match &self.source {
            Source::Slots(slots, head) => slots.note_sleeper(*head),
            _ => self.is_current(task)?,
        };
        drop(self);
        if may_sleep {
            match task.block(|| Futex::own(gate.changes, false).wait(seen, ANY_BIT, timeout)) {
                Ok(()) | Err(EAGAIN) => gate.settle(task),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
