//! A process's fd numbers. They are not the host's: making them equal would cost every `open` a
//! `dup3` and a `close`, or a lock around each fd that Sedge opens for a moment.
//!
//! Using an fd locks only its own slot. The lock on the numbers comes before a slot's.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::race::OnceBox;
use zerocopy::{FromBytes, IntoBytes};

use super::file::File;
use super::label::{Label, LabelCell};
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::span::address_of;
use crate::base::state::{About, HostFds, Outcome, State};

/// Each chunk of slots is twice the size of the one before, and never moves.
const FIRST_CHUNK: usize = 16;
const CHUNKS: usize = 28;

#[derive(Default)]
#[repr(align(64))]
struct Slot(Mutex<Option<Descriptor>>, LabelCell);

impl Slot {
    /// Changes the entry, and the label by which other processes see it.
    #[inline]
    fn change<T>(&self, work: impl FnOnce(&mut Option<Descriptor>) -> T) -> T {
        let mut entry = self.0.lock();
        let result = work(&mut entry);
        let label = entry.as_ref().map(|entry| Label::of_file(&entry.file, entry.close_on_exec));
        self.1.set(label.unwrap_or_default());
        result
    }
}

struct Descriptor {
    file: Arc<File>,
    close_on_exec: bool,
}

/// An fd in a checkpoint. While this lives, its host fd stays open.
#[derive(Serialize, Deserialize)]
pub(crate) struct OpenFd {
    pub fd: Fd,
    pub file: Arc<File>,
    pub close_on_exec: bool,
}

/// The other processes that share a table, each of which has a copy of it.
pub(crate) trait Peers: Send + Sync {
    /// Returns whether none of them had the number.
    fn take(&self, number: usize) -> bool;

    fn free(&self, number: usize);
}

/// The numbers that are open or reserved.
#[derive(Default)]
struct Taken {
    bits: Vec<u64>,
    /// No word before this one has a free bit.
    first_free: usize,
    peers: Option<Arc<dyn Peers>>,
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
        self.peers.as_ref().inspect(|peers| peers.free(number));
        self.free_here(number);
    }

    fn free_here(&mut self, number: usize) {
        self.bits[number / 64] &= !(1 << (number % 64));
        self.first_free = self.first_free.min(number / 64);
    }
}

#[derive(Default)]
pub(crate) struct FdTable {
    chunks: [OnceBox<Box<[Slot]>>; CHUNKS],
    /// The address of each chunk, or 0.
    addresses: [AtomicU64; CHUNKS],
    /// The highest number that has been open. Other processes read it.
    highest: AtomicU64,
    taken: Mutex<Taken>,
    has_had_peers: AtomicBool,
    /// The fds through which signals were asked for, by their host fds. Either may have been closed.
    signalling: Mutex<BTreeMap<i32, Fd>>,
}

/// A table as one process uses it.
#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    pub table: &'a FdTable,
    /// The soft `RLIMIT_NOFILE`, which other processes can change.
    pub limit: &'a AtomicU64,
}

impl core::ops::Deref for Files<'_> {
    type Target = FdTable;

    #[inline]
    fn deref(&self) -> &FdTable {
        self.table
    }
}

/// A number that no other thread can take. It is freed again unless a file is installed.
pub(crate) struct Reserved<'a> {
    table: &'a FdTable,
    pub fd: Fd,
}

impl Reserved<'_> {
    pub fn install(self, file: File, close_on_exec: bool) -> Fd {
        self.install_shared(Arc::new(file), close_on_exec)
    }

    #[inline]
    pub fn install_shared(self, file: Arc<File>, close_on_exec: bool) -> Fd {
        let this = core::mem::ManuallyDrop::new(self);
        let entry = Descriptor { file, close_on_exec };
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
    /// `fd` is about to ask for signals, which name it for as long as its file stays open.
    pub fn note_signalling(&self, fd: Fd, file: &File) {
        self.signalling.lock().insert(file.host.number(), fd);
    }

    /// The guest's number for the host fd that a signal names.
    pub fn signalled_fd(&self, host: i32) -> Option<Fd> {
        let noted = self.signalling.lock().get(&host).copied();
        noted.or_else(|| Some(self.list().iter().find(|it| it.file.host.number() == host)?.fd))
    }

    /// Every open fd, in order, at one moment.
    pub fn list(&self) -> Vec<OpenFd> {
        let taken = self.taken.lock();
        let words = taken.bits.iter().enumerate().filter(|(_, word)| **word != 0);
        let numbers = words.flat_map(|(index, word)| {
            (0..64)
                .filter(move |bit| word >> bit & 1 == 1)
                .map(move |bit| Fd((index * 64 + bit) as i32))
        });
        let save = |fd| {
            let saved = |entry: &mut Descriptor| OpenFd {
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
        if fd.0 as u64 > self.highest.load(Relaxed) {
            self.highest.fetch_max(fd.0 as u64, Relaxed);
        }
        &slots[index]
    }

    #[inline]
    fn with_entry<T>(&self, fd: Fd, work: impl FnOnce(&mut Descriptor) -> T) -> Result<T> {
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
        let set = |entry: &mut Descriptor| entry.close_on_exec = close_on_exec;
        self.slot(fd)?.change(|slot| slot.as_mut().map(set)).ok_or(EBADF)
    }

    /// Frees the number. The host fd closes when the last call that uses the file has returned.
    pub fn remove(&self, fd: Fd) -> Result<Arc<File>> {
        let mut taken = self.taken.lock();
        let entry = self.slot(fd)?.change(Option::take).ok_or(EBADF)?;
        taken.free(fd.0 as usize);
        Ok(entry.file)
    }

    /// From now on, a new fd has a number that `peers` do not have either.
    pub fn share_with(&self, peers: Option<Arc<dyn Peers>>) {
        self.has_had_peers.fetch_or(peers.is_some(), Relaxed);
        self.taken.lock().peers = peers;
    }

    /// Makes an fd what it is in another table, and returns the file that it had. No peer is told.
    pub fn copy_in(&self, fd: Fd, new: Option<(Arc<File>, bool)>) -> Option<Arc<File>> {
        let (mut taken, number) = (self.taken.lock(), fd.0 as usize);
        taken.take(number);
        if new.is_none() {
            taken.free_here(number);
        }
        let new = new.map(|(file, close_on_exec)| Descriptor { file, close_on_exec });
        self.make_slot(fd).change(|slot| core::mem::replace(slot, new)).map(|old| old.file)
    }

    pub fn fill(&self, fds: Vec<OpenFd>) {
        for OpenFd { fd, file, close_on_exec } in fds {
            self.copy_in(fd, Some((file, close_on_exec)));
        }
    }

    /// Empties it, and returns the files.
    pub fn drain(&self) -> Vec<Arc<File>> {
        self.share_with(None);
        self.list().into_iter().filter_map(|open| self.copy_in(open.fd, None)).collect()
    }
}

impl<'a> Files<'a> {
    #[inline]
    pub fn limit(self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// Takes the lowest free number that is at least `min`.
    pub fn reserve_from(self, min: u32) -> Result<Reserved<'a>> {
        let mut taken = self.taken.lock();
        let mut number = taken.lowest_free(min as usize);
        while (number as u64) < self.limit()
            && taken.peers.as_ref().is_some_and(|it| !it.take(number))
        {
            number = taken.lowest_free(number + 1);
        }
        if number as u64 >= self.limit() {
            return Err(EMFILE.because("RLIMIT_NOFILE leaves no free fd"));
        }
        taken.take(number);
        Ok(Reserved { table: self.table, fd: Fd(number as i32) })
    }

    /// Reserve first, then open, then copy out, then install: a failure leaves nothing behind.
    pub fn reserve(self) -> Result<Reserved<'a>> {
        self.reserve_from(0)
    }

    pub fn install(self, file: File, close_on_exec: bool) -> Result<Fd> {
        Ok(self.reserve()?.install(file, close_on_exec))
    }

    /// Puts a file at `fd`, as `dup2` does, and returns the one that was there.
    pub fn replace(self, fd: Fd, file: File, close_on_exec: bool) -> Result<Option<Arc<File>>> {
        if u64::from(fd.0 as u32) >= self.limit() {
            return Err(EBADF);
        }
        let mut taken = self.taken.lock();
        taken.peers.as_ref().inspect(|peers| _ = peers.take(fd.0 as usize));
        self.make_slot(fd).change(|slot| {
            if !taken.take(fd.0 as usize) && slot.is_none() {
                return Err(EBUSY);
            }
            Ok(slot.replace(Descriptor { file: Arc::new(file), close_on_exec }).map(|old| old.file))
        })
    }
}

impl State for FdTable {
    type Image = Vec<OpenFd>;

    fn checkpoint(&self) -> Self::Image {
        self.list()
    }

    fn restore(fds: Self::Image) -> Self {
        let table = Self::default();
        table.fill(fds);
        table
    }

    fn forked(&self) {
        // Even taking a lock would be a write, and a page fault after each fork.
        if self.has_had_peers.load(Relaxed) {
            self.share_with(None);
        }
        // A child's table is as large as its fds need.
        if self.highest.load(Relaxed) >= 64 {
            let bits = &self.taken.lock().bits;
            self.highest
                .store(64 * bits.iter().rposition(|&it| it != 0).unwrap_or(0) as u64, Relaxed);
        }
    }

    fn executed(&self) {
        self.share_with(None);
        for open in self.list().into_iter().filter(|open| open.close_on_exec) {
            // The host closes in one go what the checkpoint does not name.
            core::mem::forget(self.remove(open.fd));
        }
    }

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        for OpenFd { fd, file, close_on_exec } in self.list() {
            let file = file.save().about(format_args!("fd {}", fd.0))?;
            to.files.push(schema::OpenFd { fd, file, close_on_exec });
        }
        Ok(())
    }

    fn load(from: &mut schema::Process, fds: &mut HostFds) -> Outcome<Self::Image> {
        let load = |schema::OpenFd { fd, file, close_on_exec }| {
            Ok(OpenFd { fd, file: File::load(file, fds)?, close_on_exec })
        };
        from.files.drain(..).map(load).collect()
    }
}

/// Reading a table from outside. `peek` copies from the memory of the process that has it.
impl FdTable {
    /// The address that a reader starts from.
    pub fn labels(&self) -> u64 {
        address_of(&self.addresses)
    }

    /// The address of the word that holds the highest number that has been open.
    pub fn highest_address(labels: u64) -> u64 {
        let table = labels.wrapping_sub(core::mem::offset_of!(Self, addresses) as u64);
        table.wrapping_add(core::mem::offset_of!(Self, highest) as u64)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_number_is_found_across_words() {
        let mut taken = Taken::default();
        assert!((0..130).all(|number| taken.take(number)) && !taken.take(64));
        assert_eq!((taken.lowest_free(0), taken.lowest_free(200)), (130, 200));
        taken.free(63);
        assert_eq!((taken.lowest_free(0), taken.lowest_free(64)), (63, 130));
    }

    #[test]
    fn each_chunk_is_twice_the_one_before() {
        let places = [0, 15, 16, 47, 48].map(|number| position(Fd(number)));
        assert_eq!(places, [(0, 0), (0, 15), (1, 0), (1, 31), (2, 0)]);
    }
}
