//! A process's fd numbers. Using an fd locks only its own slot.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use zerocopy::{FromBytes, IntoBytes};

use super::label::{Label, LabelCell};
use crate::prelude::*;
use crate::process::exhibit::address_of;

/// Each chunk of slots is twice the size of the one before, and never moves.
const FIRST_CHUNK: usize = 16;
const CHUNKS: usize = 28;

#[derive(Default)]
#[repr(align(64))]
struct Slot(Mutex<Option<Entry>>, LabelCell);

impl Slot {
    /// Changes the entry, and the label by which other processes see it.
    #[inline]
    fn change<T>(&self, work: impl FnOnce(&mut Option<Entry>) -> T) -> T {
        let mut entry = self.0.lock();
        let result = work(&mut entry);
        let label = entry.as_ref().map(|entry| Label::of_file(&entry.file, entry.close_on_exec));
        self.1.set(label.unwrap_or_default());
        result
    }
}

struct Entry {
    file: Arc<File>,
    close_on_exec: bool,
}

/// An fd in a checkpoint. While this lives, its host fd stays open.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFd {
    pub fd: Fd,
    pub file: Arc<File>,
    pub close_on_exec: bool,
}

/// The numbers that are open or reserved.
#[derive(Default)]
struct Taken {
    bits: Vec<u64>,
    /// No word before this one has a free bit.
    first_free: usize,
}

impl Taken {
    fn lowest_free(&mut self, min: usize) -> usize {
        while self.bits.get(self.first_free) == Some(&u64::MAX) {
            self.first_free += 1;
        }
        let mut number = min.max(self.first_free * 64);
        while let Some(word) = self.bits.get(number / 64) {
            let run = (word >> (number % 64)).trailing_ones() as usize;
            if run == 0 {
                break;
            }
            number += run;
        }
        number
    }

    /// Returns whether it was free.
    fn take(&mut self, number: usize) -> bool {
        if self.bits.len() <= number / 64 {
            self.bits.resize(number / 64 + 1, 0);
        }
        let (word, bit) = (&mut self.bits[number / 64], 1 << (number % 64));
        core::mem::replace(word, *word | bit) & bit == 0
    }

    fn free(&mut self, number: usize) {
        self.bits[number / 64] &= !(1 << (number % 64));
        self.first_free = self.first_free.min(number / 64);
    }
}

pub(crate) struct FdTable {
    chunks: [OnceBox<Box<[Slot]>>; CHUNKS],
    /// The address of each chunk, or 0.
    addresses: [AtomicU64; CHUNKS],
    taken: Mutex<Taken>,
    /// The soft `RLIMIT_NOFILE`.
    pub limit: &'static AtomicU64,
}

/// A number that no other thread can take. It is freed again unless a file is installed.
pub(crate) struct Reserved<'a> {
    table: &'a FdTable,
    pub fd: Fd,
}

impl Reserved<'_> {
    pub fn install(self, file: File, close_on_exec: bool) -> Fd {
        let this = core::mem::ManuallyDrop::new(self);
        let entry = Entry { file: Arc::new(file), close_on_exec };
        this.table.make_slot(this.fd).change(|slot| *slot = Some(entry));
        this.fd
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.table.taken.lock().free(self.fd.0 as usize);
    }
}

fn position(fd: Fd) -> (usize, usize) {
    let chunk = (fd.0 as u32 as usize / FIRST_CHUNK + 1).ilog2() as usize;
    (chunk, fd.0 as u32 as usize - FIRST_CHUNK * ((1 << chunk) - 1))
}

impl FdTable {
    pub fn restore(fds: Vec<SavedFd>, limit: &'static AtomicU64) -> Self {
        let table = Self {
            chunks: Default::default(),
            addresses: Default::default(),
            taken: Mutex::default(),
            limit,
        };
        for SavedFd { fd, file, close_on_exec } in fds {
            table.taken.lock().take(fd.0 as usize);
            table.make_slot(fd).change(|slot| *slot = Some(Entry { file, close_on_exec }));
        }
        table
    }

    /// Every open fd, in order, at one moment.
    pub fn list(&self) -> Vec<SavedFd> {
        let taken = self.taken.lock();
        let words = taken.bits.iter().enumerate().filter(|(_, word)| **word != 0);
        let numbers = words.flat_map(|(index, word)| {
            (0..64)
                .filter(move |bit| word >> bit & 1 == 1)
                .map(move |bit| Fd((index * 64 + bit) as i32))
        });
        let save = |fd| {
            let saved = |entry: &mut Entry| SavedFd {
                fd,
                file: entry.file.clone(),
                close_on_exec: entry.close_on_exec,
            };
            self.with_entry(fd, saved).ok()
        };
        numbers.filter_map(save).collect()
    }

    /// One more than the highest number that has ever been taken, rounded up.
    pub fn capacity(&self) -> usize {
        self.taken.lock().bits.len().max(1) * 64
    }

    #[inline]
    fn slot(&self, fd: Fd) -> Result<&Slot> {
        let (chunk, index) = position(fd);
        self.chunks.get(chunk).and_then(OnceBox::get).map(|slots| &slots[index]).ok_or(EBADF)
    }

    fn make_slot(&self, fd: Fd) -> &Slot {
        let (chunk, index) = position(fd);
        let make = || Box::new((0..FIRST_CHUNK << chunk).map(|_| Slot::default()).collect());
        let slots = self.chunks[chunk].get_or_init(make);
        if self.addresses[chunk].load(Relaxed) == 0 {
            self.addresses[chunk].store(address_of(&slots[0]), Relaxed);
        }
        &slots[index]
    }

    #[inline]
    fn with_entry<T>(&self, fd: Fd, work: impl FnOnce(&mut Entry) -> T) -> Result<T> {
        self.slot(fd)?.0.lock().as_mut().map(work).ok_or(EBADF)
    }

    #[inline]
    pub fn get(&self, fd: Fd) -> Result<Arc<File>> {
        self.with_entry(fd, |entry| entry.file.clone())
    }

    pub fn close_on_exec(&self, fd: Fd) -> Result<bool> {
        self.with_entry(fd, |entry| entry.close_on_exec)
    }

    pub fn set_close_on_exec(&self, fd: Fd, close_on_exec: bool) -> Result<()> {
        let set = |entry: &mut Entry| entry.close_on_exec = close_on_exec;
        self.slot(fd)?.change(|slot| slot.as_mut().map(set)).ok_or(EBADF)
    }

    /// Takes the lowest free number that is at least `min`.
    pub fn reserve_from(&self, min: u32) -> Result<Reserved<'_>> {
        let mut taken = self.taken.lock();
        let number = taken.lowest_free(min as usize);
        if number as u64 >= self.limit.load(Relaxed) {
            return Err(EMFILE);
        }
        taken.take(number);
        Ok(Reserved { table: self, fd: Fd(number as i32) })
    }

    /// Reserve first, then open, then copy out, then install: a failure leaves nothing behind.
    pub fn reserve(&self) -> Result<Reserved<'_>> {
        self.reserve_from(0)
    }

    pub fn install(&self, file: File, close_on_exec: bool) -> Result<Fd> {
        Ok(self.reserve()?.install(file, close_on_exec))
    }

    /// Puts a file at `fd`, as `dup2` does, and returns the one that was there.
    pub fn replace(&self, fd: Fd, file: File, close_on_exec: bool) -> Result<Option<Arc<File>>> {
        if u64::from(fd.0 as u32) >= self.limit.load(Relaxed) {
            return Err(EBADF);
        }
        let mut taken = self.taken.lock();
        self.make_slot(fd).change(|slot| {
            if !taken.take(fd.0 as usize) && slot.is_none() {
                return Err(EBUSY);
            }
            Ok(slot.replace(Entry { file: Arc::new(file), close_on_exec }).map(|old| old.file))
        })
    }

    /// Frees the number. The host fd closes when the last call that uses the file has returned.
    pub fn remove(&self, fd: Fd) -> Result<Arc<File>> {
        let mut taken = self.taken.lock();
        let entry = self.slot(fd)?.change(Option::take).ok_or(EBADF)?;
        taken.free(fd.0 as usize);
        Ok(entry.file)
    }
}

/// Reading a table from outside. `peek` copies from the memory of the process that has it.
impl FdTable {
    /// The address that a reader starts from.
    pub fn labels(&self) -> u64 {
        address_of(&self.addresses)
    }

    pub fn read_label(
        labels: u64,
        fd: Fd,
        peek: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Label> {
        let (mut addresses, mut label) = ([0u64; CHUNKS], Label::default());
        peek(labels, addresses.as_mut_bytes())?;
        let (chunk, index) = position(fd);
        let slots = addresses.get(chunk).filter(|&&slots| slots != 0).ok_or(ENOENT)?;
        let offset = index * size_of::<Slot>() + core::mem::offset_of!(Slot, 1);
        peek(slots.wrapping_add(offset as u64), label.as_mut_bytes())?;
        if label.is_set() { Ok(label) } else { Err(ENOENT) }
    }

    pub fn read_labels(
        labels: u64,
        peek: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Vec<(Fd, Label)>> {
        let (mut addresses, mut found) = ([0u64; CHUNKS], Vec::new());
        peek(labels, addresses.as_mut_bytes())?;
        for (chunk, &address) in addresses.iter().enumerate().filter(|(_, address)| **address != 0)
        {
            for first in (0..FIRST_CHUNK << chunk).step_by(FIRST_CHUNK) {
                let mut slots = [[0u8; size_of::<Slot>()]; FIRST_CHUNK];
                peek(
                    address.wrapping_add((first * size_of::<Slot>()) as u64),
                    slots.as_mut_bytes(),
                )?;
                for (number, slot) in (FIRST_CHUNK * ((1 << chunk) - 1) + first..).zip(&slots) {
                    let label =
                        Label::read_from_prefix(&slot[core::mem::offset_of!(Slot, 1)..]).ok();
                    let label = label.map(|(label, _)| label).filter(Label::is_set);
                    found.extend(label.map(|label| (Fd(number as i32), label)));
                }
            }
        }
        Ok(found)
    }
}
