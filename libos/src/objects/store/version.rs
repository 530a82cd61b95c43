//! The bytes under one name, and how they are replaced.
//!
//! A file starts plain, and a plain file never changes. A writer makes a draft and renames it over the
//! file that it has read, if that is still there. Bytes that have changed once are likely to change
//! again, so that draft has [`Slots`], as has any with [`Words`]. Such a file is frozen before another
//! takes its name, and so a mapping of one that is not frozen is up to date.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::file::directory::Name;
use sedge_pal::file::path;
use sedge_pal::guest::Sink;
use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use sedge_pal::memory::PAGE;
use zerocopy::IntoBytes;

use super::gate::{Gate, draft_name};
use super::mapped::MappedValues;
use super::slots::{Head, Slots};
use super::words::{CONFLICT, Words};
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;

/// More than any value needs. A guest can write anything to the file.
const LONGEST: usize = 256 << 20;

enum Source {
    Missing,
    /// It is plain, or frozen.
    Fixed(HostFd),
    Slots(Arc<Slots>, Head),
}

/// What a name held at one moment.
pub(super) struct Version {
    source: Source,
    pub name: String,
    digest: u64,
    gate: Gate,
    /// The gate's count of changes, from before the bytes were read.
    seen: u32,
    bytes: Vec<u8>,
}

impl Version {
    /// A name that is not there has no bytes.
    pub fn read(task: &Task, name: String) -> Result<(Self, Words)> {
        let digest = digest(name.as_bytes());
        let gate = Gate::of(task, digest);
        let seen = gate.changes.load(SeqCst);
        let mut this =
            Self { source: Source::Missing, name, digest, gate, seen, bytes: Vec::new() };
        let mapped = task.subsystem::<MappedValues>().get(digest, &this.name);
        let words = match mapped.map(|slots| this.read_slots(slots)) {
            Some((words, false)) => words,
            _ => this.read_file(task)?,
        };
        Ok((this, words))
    }

    /// Also returns whether they are frozen.
    fn read_slots(&mut self, slots: Arc<Slots>) -> (Words, bool) {
        let (head, bytes, patches) = slots.read();
        let words = Words::in_file(&slots, head, patches);
        (self.source, self.bytes) = (Source::Slots(slots, head), bytes);
        (words, head.is_frozen())
    }

    #[inline(never)]
    fn read_file(&mut self, task: &Task) -> Result<Words> {
        (self.source, self.bytes) = (Source::Missing, Vec::new());
        let file = match task.rundir().open(self.name.as_bytes(), libc::O_RDWR) {
            Err(ENOENT) => return Ok(Words::default()),
            file => file?,
        };
        let len = file.stat()?.size as usize;
        self.read_start(&file, len.min(PAGE as usize))?;
        let Some(slots) = Slots::map(&self.name, &file, &self.bytes, len)? else {
            if len > self.bytes.len() {
                self.read_start(&file, len)?;
            }
            self.source = Source::Fixed(file);
            return Ok(Words::default());
        };
        let (words, is_frozen) = self.read_slots(slots.clone());
        match is_frozen {
            true => self.source = Source::Fixed(file),
            false => self.keep(task, Some(slots)),
        }
        Ok(words)
    }

    fn read_start(&mut self, file: &HostFd, len: usize) -> Result<()> {
        self.bytes.resize(Some(len).filter(|&len| len <= LONGEST).ok_or(EIO)?, 0);
        file.read_at(Sink::own(&mut self.bytes), 0).map(drop)
    }

    fn keep(&self, task: &Task, slots: Option<Arc<Slots>>) {
        task.subsystem::<MappedValues>().set(self.digest, &self.name, slots);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_current(&self, task: &Task) -> Result<bool> {
        Ok(match &self.source {
            Source::Missing => path::stat_entry(&task.rundir().0, self.name.as_bytes()).is_err(),
            Source::Fixed(file) => file.stat()?.links > 0,
            Source::Slots(slots, head) => slots.head().is_like(*head),
        })
    }

    /// Fails with [`CONFLICT`] unless this is still what the name holds.
    pub fn replace(&mut self, task: &Task, bytes: Vec<u8>, words: &mut Words) -> Result<()> {
        if !self.replace_in_place(task, &bytes, words)? {
            self.replace_file(task, &bytes, words)?;
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Returns whether there was a slot for it.
    fn replace_in_place(&mut self, task: &Task, bytes: &[u8], words: &mut Words) -> Result<bool> {
        let Self { source: Source::Slots(slots, head), gate, seen, .. } = self else {
            return Ok(false);
        };
        let Some(patches) = words.patches_for(slots) else { return Ok(false) };
        let Some(mut draft) = slots.draft(bytes, patches) else { return Ok(false) };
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
                drop(draft);
                slots.fold(new, patches);
                words.advance(new);
                *head = new;
                return Ok(true);
            }
        }
    }

    #[inline(never)]
    fn replace_file(&mut self, task: &Task, bytes: &[u8], words: &mut Words) -> Result<()> {
        if bytes.len() > LONGEST {
            return Err(ENOMEM);
        }
        let is_change = !bytes.is_empty() && !matches!(self.source, Source::Missing);
        let array = words.all()?;
        let with_slots = (is_change || !array.is_empty())
            .then(|| Slots::file_for(bytes, &array, words.patches_len()))
            .flatten();
        let content = with_slots.as_ref().map_or(bytes, |words| words.as_bytes());
        let (gate, directory, number) = (self.gate, &task.rundir().0, self.gate.next_number());
        let draft = Name { directory, name: &draft_name(number) };
        let file = task
            .rundir()
            .create(draft.name, libc::O_EXCL)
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
            let slots =
                Slots::map(&self.name, &file, content, content.len())?.map(|it| (it.head(), it));
            gate.in_turn(task, number, publish).map(|seen| (seen, slots))
        };
        let (seen, slots) = write().inspect_err(|_| task.rundir().remove(draft.name))?;
        if slots.is_some() || matches!(self.source, Source::Slots(..)) {
            self.keep(task, slots.as_ref().map(|(_, slots)| slots.clone()));
        }
        *words = (slots.as_ref())
            .map_or_else(Words::default, |(head, slots)| Words::in_file(slots, *head, Vec::new()));
        self.source = slots.map_or(Source::Fixed(file), |(head, it)| Source::Slots(it, head));
        self.seen = seen;
        Ok(())
    }

    /// Removes the name, whatever it holds by now. It must not be used again soon.
    pub fn remove(self, task: &Task) {
        if let Source::Slots(slots, _) = &self.source {
            while !slots.freeze(slots.head()) {}
            self.keep(task, None);
        }
        task.rundir().remove(self.name.as_bytes());
    }

    /// Sleeps until the bytes may have changed, or fails with `ETIMEDOUT`.
    pub fn wait_for_change(self, task: &Task, timeout: Option<&Timeout>) -> Result<()> {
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
