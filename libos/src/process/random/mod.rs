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

pub(crate) use self::fork_check::getpid;
use super::task::Task;
use crate::base::abi::{Buffers, Plain};
use crate::base::prelude::*;
use crate::base::state::quoted;
use crate::memory::image::{self, Mapping, Traits};
use crate::memory::seeds::{Draws, Notice, Preparation};
use crate::memory::{AddressSpace, Protection};

/// A draw of up to this many bytes is a hash key, a name or the like. The standards ask for more
/// to seed a generator of keys.
const LONGEST_HARMLESS: usize = 16;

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
    let caller = caller::find(&task.memory().lock());
    task.random_state().preparation.set(Some((caller, Preparation::Wipe)));
}

#[cold]
fn note(task: &Task, to: Buffers, is_passed_on: fn(&AddressSpace) -> bool) {
    let mut space = task.memory().lock();
    let buffer = match to {
        Buffers::One(start, len) if purpose::is_no_seed(&space, start.0, len as u64) => return,
        _ if is_passed_on(&space) => return,
        Buffers::One(start, len) => start.0..start.0.saturating_add(len as u64),
        Buffers::Many(..) => 0..u64::MAX,
    };
    let (site, prepared) = (caller::find(&space), task.random_state().preparation.take());
    let is_generator = |pid| fork_check::find_parameters(&space, pid).is_some();
    let notice = match prepared.filter(|&(by, _)| caller::are_together(&space, by, site)) {
        Some((_, Preparation::Pid(at))) if is_generator(at) => Notice::ByPid,
        Some((_, Preparation::Wipe)) => Notice::ByWipe,
        _ => Notice::Never,
    };
    space.seeds.add(site, notice, buffer);
}

/// Says which code in the calling process has a seed that copies would share, if any has.
pub(crate) fn shared_seeder(task: &Task) -> Result<Option<String>> {
    let space = task.memory().lock();
    if task.config().share_random_state
        || space.seeds.reseeds
        || shared_draws(&space).next().is_none()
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
    Ok(shared_draws(&space).find(|(_, draws)| !is_wiped(draws)).map(describe))
}

/// The places whose draws copies would go on from.
fn shared_draws(space: &AddressSpace) -> impl Iterator<Item = (u64, &Draws)> {
    let is_checked =
        |site| space.seeds.checks.iter().any(|&check| caller::are_together(space, check, site));
    let all = space.seeds.draws.iter().map(|(&site, draws)| (site, draws));
    all.filter(move |&(site, draws)| match draws.notice {
        Notice::Never | Notice::Pool => true,
        Notice::ByPid => !is_checked(site),
        Notice::ByWipe => false,
    })
}
