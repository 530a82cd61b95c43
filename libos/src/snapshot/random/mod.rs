//! Keeps copies from drawing the same keys.
//!
//! A generator is seeded from the host, so each draw of the host's entropy is noted with the code
//! that made it. A draw counts as a seed that copies would share, unless its [`purpose`] is plainly
//! another, or its generator will notice a copy as it would a fork: by memory that has been wiped,
//! or by a [`fork_check`].

mod caller;
mod fork_check;
mod operands;
mod purpose;

use alloc::collections::{BTreeMap, BTreeSet};
use core::cell::Cell;
use core::ops::Range;

pub(crate) use fork_check::getpid;

use super::quoted;
use crate::abi::Plain;
use crate::file::Buffers;
use crate::memory::image::{self, Mapping, Traits};
use crate::memory::{AddressSpace, Protection};
use crate::prelude::*;
use crate::pseudo::Item;

/// A draw of up to this many bytes is a hash key, a name or the like. The standards ask for more
/// to seed a generator of keys.
const LONGEST_HARMLESS: usize = 16;
/// Further places that draw are noted as one, which nothing excuses.
const MOST_SITES: usize = 256;

/// How the generator behind a draw learns that it has been copied.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Notice {
    Never,
    ByPid,
    ByWipe,
    /// Nor does a pool of what another generator has given.
    Pool,
}

/// The draws from one place in the guest's code.
#[derive(Clone, Serialize, Deserialize)]
struct Draws {
    notice: Notice,
    /// Spans every buffer that they have filled.
    buffers: Range<u64>,
}

/// What may have seeded a generator in an address space.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Seeds {
    /// By [`caller::find`].
    draws: BTreeMap<u64, Draws>,
    /// The places that have made a [`fork_check`].
    checks: BTreeSet<u64>,
    /// What the guest has written to `/dev/sedge/reseeds`.
    reseeds: bool,
}

/// What code does just before it seeds a generator that can notice a fork.
#[derive(Clone, Copy)]
enum Preparation {
    /// It has put the pid at this address.
    Pid(u64),
    Wipe,
}

#[derive(Default)]
pub(crate) struct ThreadState {
    /// With the code that made it. It holds for the thread's next draw.
    preparation: Cell<Option<(u64, Preparation)>>,
    /// The last caller of `getpid` that had nothing to do with a generator.
    plain_caller: Cell<u64>,
    last_check: Cell<Option<fork_check::Check>>,
}

fn word(address: u64) -> Option<u64> {
    In::new(GuestAddr(address)).read().ok()
}

/// Follows what may be no pointer. A fault would be slow, and would stop a debugger.
fn peek<T: Plain>(space: &AddressSpace, address: u64) -> Option<T> {
    let is_readable = |at| {
        space.areas.get(&at).is_some_and(|area| area.protection.contains(Protection::PROT_READ))
    };
    let last = address.checked_add(size_of::<T>() as u64 - 1)?;
    (is_readable(address) && is_readable(last)).then(|| In::new(GuestAddr(address)).read().ok())?
}

/// Notes a call of `getrandom`.
#[inline]
pub(crate) fn note_getrandom(task: &Task, buffer: GuestAddr, len: usize, flags: u32) {
    if len > LONGEST_HARMLESS && !purpose::is_not_for_keys(len, flags) {
        note(task, Buffers::One(buffer, len), purpose::is_in_goroutine);
    }
}

/// Notes a read of `/dev/random` or `/dev/urandom`. Go makes those through a buffer.
#[cold]
pub(crate) fn note_read(task: &Task, to: Buffers) {
    if to.exceeds(LONGEST_HARMLESS) {
        note(task, to, |_| false);
    }
}

/// Notes a request for `MADV_WIPEONFORK`.
#[cold]
pub(crate) fn note_wipe(task: &Task) {
    let caller = caller::find(&task.process.memory.lock());
    task.snapshot.random.preparation.set(Some((caller, Preparation::Wipe)));
}

#[cold]
fn note(task: &Task, to: Buffers, is_passed_on: fn(&AddressSpace) -> bool) {
    let mut space = task.process.memory.lock();
    let buffer = match to {
        Buffers::One(start, len) if purpose::is_no_seed(&space, start.0, len as u64) => return,
        _ if is_passed_on(&space) => return,
        Buffers::One(start, len) => start.0..start.0.saturating_add(len as u64),
        Buffers::Many(..) => 0..u64::MAX,
    };
    let (site, prepared) = (caller::find(&space), task.snapshot.random.preparation.take());
    let is_generator = |pid| fork_check::find_parameters(&space, pid).is_some();
    let notice = match prepared.filter(|&(by, _)| caller::are_together(&space, by, site)) {
        Some((_, Preparation::Pid(at))) if is_generator(at) => Notice::ByPid,
        Some((_, Preparation::Wipe)) => Notice::ByWipe,
        _ => Notice::Never,
    };
    space.seeds.add(site, notice, buffer);
}

impl Seeds {
    /// A place's first draw says for all how its generator notices a copy.
    fn add(&mut self, site: u64, notice: Notice, buffer: Range<u64>) {
        let has_room = self.draws.len() < MOST_SITES || self.draws.contains_key(&site);
        let (site, notice) = if has_room { (site, notice) } else { (0, Notice::Never) };
        let Draws { buffers, .. } =
            self.draws.entry(site).or_insert(Draws { notice, buffers: buffer.clone() });
        *buffers = buffers.start.min(buffer.start)..buffers.end.max(buffer.end);
    }
}

/// `/dev/sedge/reseeds`.
pub(super) fn declaration(task: &Task) -> Item<'_> {
    let read = || Ok(if task.process.memory.lock().seeds.reseeds { "1\n" } else { "0\n" });
    let write = |text: &[u8]| {
        task.process.memory.lock().seeds.reseeds = match text.trim_ascii() {
            b"0" => false,
            b"1" => true,
            _ => return Err(EINVAL),
        };
        Ok(text.len())
    };
    Item::text(read).with_writer(write).with_permissions(0o666)
}

impl AddressSpace {
    /// The places whose draws copies would go on from.
    fn shared_draws(&self) -> impl Iterator<Item = (u64, &Draws)> {
        let is_checked =
            |site| self.seeds.checks.iter().any(|&check| caller::are_together(self, check, site));
        let all = self.seeds.draws.iter().map(|(&site, draws)| (site, draws));
        all.filter(move |&(site, draws)| match draws.notice {
            Notice::Never | Notice::Pool => true,
            Notice::ByPid => !is_checked(site),
            Notice::ByWipe => false,
        })
    }
}

/// Says which code in the calling process has a seed that copies would share, if any has.
pub(super) fn shared_seeder(task: &Task) -> Result<Option<String>> {
    let space = task.process.memory.lock();
    if task.config().share_random_state
        || space.seeds.reseeds
        || space.shared_draws().next().is_none()
    {
        return Ok(None);
    }
    let mappings = image::mappings(true)?;
    let holding = |address| mappings.iter().find(|mapping| mapping.range.contains(&address));
    let is_wiped = |Draws { buffers, .. }: &Draws| {
        holding(buffers.start).is_some_and(|Mapping { range, traits, .. }| {
            traits.contains(Traits::WIPED_ON_FORK) && buffers.end <= range.end
        })
    };
    let describe = |(site, draws): (u64, &Draws)| {
        let file = holding(site).filter(|mapping| !mapping.name.is_empty());
        let code = file.map_or("code without a file".into(), |mapping| quoted(&mapping.name));
        match draws.notice {
            Notice::Pool => format!("{code} has filled a pool of random bytes for later use"),
            _ => format!("{code} has seeded a random generator that cannot notice a copy"),
        }
    };
    Ok(space.shared_draws().find(|(_, draws)| !is_wiped(draws)).map(describe))
}
