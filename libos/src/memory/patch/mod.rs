//! Turns syscall sites that trap into jumps. Nothing depends on it: any site may stay as it is.
//!
//! Only private, read-only mappings of files are patched, since a JIT may copy or edit its code at
//! any time. A patch is taken out before its page becomes writable or moves. While code is changed
//! its pages are not executable, so another thread either runs the old bytes, or faults, waits for
//! the memory lock and runs the new ones.

pub(crate) mod children;
pub(crate) mod loader;
mod plan;

use alloc::collections::BTreeMap;
use core::cell::Cell;
use core::ops::Range;

use sedge_pal::cpu::{self, Registers};
use sedge_pal::signal::Fault;
use x86_64::registers::rflags::RFlags;

use self::plan::{JUMP_LEN, Moved, SYSCALL};
use super::{AddressSpace, Content, GuestPages, Memory, PAGE, Placement, Protection, page_floor};
use crate::base::prelude::*;
use crate::base::registry::Registry;
use crate::base::schema;

/// A patch costs about as much as this many traps, and many sites run only once.
const TRAPS_BEFORE_PATCH: u8 = 6;
/// The first patch costs far more, and a short program ends before this many traps in all.
const TRAPS_BEFORE_ANY_PATCH: u8 = 48;
/// A patch is taken out when the guest has jumped into its middle this often.
const JUMPS_TOLERATED: u8 = 16;
const SLOT: u64 = 64;
/// Large enough for any second byte of a jump's distance.
pub(crate) const POOL: u64 = 64 << 10;
const MAX_POOLS: usize = 64;
const REACH: u64 = (1 << 31) - (1 << 20);

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Site {
    Trapped(u8),
    Patched { slot: u64, jumps_into: u8 },
    Unsuitable,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Patch {
    site: u64,
    moved: Moved,
    original: [u8; JUMP_LEN],
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Patches {
    sites: BTreeMap<u64, Site>,
    /// By trampoline. One is never reused, since a thread may still return to it.
    slots: BTreeMap<u64, Patch>,
    pub pools: Vec<u64>,
    early_traps: u8,
    /// Where the dynamic loader lies, if its sites are to be [remembered](loader).
    loader: Range<u64>,
    /// How often code has been changed.
    generation: u64,
    /// How many threads are traced. While any is, nothing is patched.
    #[serde(skip)]
    pub tracees: u32,
}

impl Patches {
    pub fn save(&self) -> schema::Patches {
        let site = |site: &Site| match *site {
            Site::Trapped(count) => schema::Site::Trapped(count),
            Site::Patched { slot, jumps_into } => schema::Site::Patched { slot, jumps_into },
            Site::Unsuitable => schema::Site::Unsuitable,
        };
        let patch = |&Patch { site, moved, original }: &Patch| match moved {
            Moved::Before(len) => {
                schema::Patch { site, moved: schema::Moved::Before(len), original }
            }
            Moved::After(len) => schema::Patch { site, moved: schema::Moved::After(len), original },
        };
        schema::Patches {
            sites: self.sites.iter().map(|(&at, it)| (at, site(it))).collect(),
            slots: self.slots.iter().map(|(&at, it)| (at, patch(it))).collect(),
            pools: self.pools.clone(),
            early_traps: self.early_traps,
            generation: self.generation,
        }
    }

    pub fn load(
        schema::Patches { sites, slots, pools, early_traps, generation }: schema::Patches,
    ) -> Self {
        let site = |site| match site {
            schema::Site::Trapped(count) => Site::Trapped(count),
            schema::Site::Patched { slot, jumps_into } => Site::Patched { slot, jumps_into },
            schema::Site::Unsuitable => Site::Unsuitable,
        };
        let patch = |schema::Patch { site, moved, original }| match moved {
            schema::Moved::Before(len) => Patch { site, moved: Moved::Before(len), original },
            schema::Moved::After(len) => Patch { site, moved: Moved::After(len), original },
        };
        let sites = sites.into_iter().map(|(at, it)| (at, site(it))).collect();
        let slots = slots.into_iter().map(|(at, it)| (at, patch(it))).collect();
        Self { sites, slots, pools, early_traps, generation, ..Self::default() }
    }

    /// Forgets the sites in memory that has been replaced.
    pub fn forget(&mut self, range: &Range<u64>) {
        self.sites.extract_if(range.clone(), |_, _| true).for_each(drop);
    }

    /// The patches that cover any of `range`, with their slots.
    fn touching(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, Patch)> {
        let Range { start, end } = *range;
        let near =
            self.sites.range(start.saturating_sub(plan::AFTER)..end.saturating_add(plan::AFTER));
        near.filter_map(move |(_, site)| {
            let &Site::Patched { slot, .. } = site else { return None };
            let patch = *self.slots.get(&slot)?;
            let covered = patch.moved.covered(patch.site);
            (covered.start < end && start < covered.end).then_some((slot, patch))
        })
    }
}

/// Counts a trap of call `number` at `site`, and patches the site when that pays. Gives the address
/// at which the call then goes on, if the patch has covered the next instruction.
pub(crate) fn trapped(memory: &Memory, registry: &Registry, site: u64, number: u32) -> Option<u64> {
    // A call that has nothing to do with memory must not wait for another thread's `mmap`.
    let mut space = memory.try_lock()?;
    let loader = Some(space.patches.loader.clone()).filter(|it| it.contains(&site));
    if space.patches.tracees > 0 {
        return None;
    } else if loader.is_none() && space.patches.early_traps < TRAPS_BEFORE_ANY_PATCH {
        space.patches.early_traps += 1;
        return None;
    }
    let area = space.patchable_area(site)?;
    let Site::Trapped(count) = space.patches.sites.entry(site).or_insert(Site::Trapped(0)) else {
        return None;
    };
    *count += 1;
    if *count < TRAPS_BEFORE_PATCH && loader.is_none() {
        return None;
    }
    space.patches.sites.insert(site, Site::Unsuitable);
    let code = space.code_around(site, &area)?;
    let moved = code.plan(number);
    loader.inspect(|loader| loader::remember(registry, site - loader.start, &code, moved));
    moved?.tail(space.patch(&code, moved?, AddressSpace::change_code)?)
}

/// Whether the fault is that of a trampoline's guard. The registers are then as after `syscall`.
pub(crate) fn is_guard(memory: &Memory) -> bool {
    let registers = cpu::registers();
    let slot = registers.rip & !(SLOT - 1);
    let patch = cpu::gs_base().and_then(|_| memory.lock().patches.slots.get(&slot).copied());
    let at_site = |it: &Patch| it.moved.guest_address(it.site, registers.rip - slot) == it.site;
    let Some(Patch { site, moved, .. }) = patch.filter(at_site) else { return false };
    let (rip, rflags) = (site + 2, registers.rflags & !RFlags::RESUME_FLAG.bits());
    cpu::set_registers(&Registers { rip, rcx: rip, rflags, r11: rflags, ..registers });
    moved.tail(slot).inspect(|&tail| cpu::resume_at(GuestAddr(tail)));
    true
}

/// Whether a patch, and not the guest, caused this fault. The thread is then set to go on.
pub(crate) fn explains(memory: &Memory, retried_at: &Cell<u64>, fault: &Fault) -> bool {
    const INSTRUCTION_FETCH: u64 = 1 << 4;
    let is_about_code = match fault.info.signal {
        libc::SIGSEGV => {
            fault.info.code == libc::SI_KERNEL || fault.error_code & INSTRUCTION_FETCH != 0
        }
        signal => signal == libc::SIGILL,
    };
    if !is_about_code {
        return false;
    }
    let mut space = memory.lock();
    let Registers { rip, rcx, .. } = cpu::registers();
    let site = rip.wrapping_sub(2);
    let Patches { sites, slots, generation, .. } = &mut space.patches;
    if let Some(Site::Patched { slot, jumps_into }) = sites.get_mut(&site)
        && let Some(tail) = slots.get(slot).and_then(|patch| patch.moved.tail(*slot))
    {
        // A thread that comes back from the syscall by way of a signal handler did not jump here.
        *jumps_into = jumps_into.saturating_add(u8::from(rcx != rip));
        if *jumps_into == JUMPS_TOLERATED {
            space.unpatch(&(site..rip));
            space.patches.sites.insert(site, Site::Unsuitable);
        }
        cpu::resume_at(GuestAddr(tail));
        return true;
    }
    retried_at.replace(*generation) != *generation
}

/// Moves a thread that is in a trampoline to the same point in the guest's own code.
pub(crate) fn leave_trampoline(memory: &Memory, registers: &mut Registers) {
    let is_at_syscall = registers.rcx == registers.rip;
    if !is_at_syscall {
        let slot = registers.rip & !(SLOT - 1);
        if let Some(patch) = memory.lock().patches.slots.get(&slot) {
            registers.rip = patch.moved.guest_address(patch.site, registers.rip - slot);
        }
    }
}

/// The program's own bytes around a site.
struct Code {
    site: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Code {
    fn at(&self, range: Range<u64>) -> Option<&[u8]> {
        self.bytes
            .get(range.start.checked_sub(self.start)? as usize..(range.end - self.start) as usize)
    }

    /// `number` is the call that is being made there.
    fn plan(&self, number: u32) -> Option<Moved> {
        let (before, rest) = self.bytes.split_at((self.site - self.start) as usize);
        plan::choose(before, rest.strip_prefix(&SYSCALL)?, number)
    }
}

impl AddressSpace {
    fn patchable_area(&self, address: u64) -> Option<Range<u64>> {
        let (range, area) = self.areas.get_key_value(&address)?;
        let is_fixed = matches!(area.content, Content::File | Content::Vdso) && !area.is_shared;
        (is_fixed && area.protection == Protection::READ_EXECUTE).then(|| range.clone())
    }

    fn code_around(&self, site: u64, area: &Range<u64>) -> Option<Code> {
        let window =
            site.saturating_sub(plan::BEFORE).max(area.start)..(site + plan::AFTER).min(area.end);
        let mut bytes = vec![0; (window.end - window.start) as usize];
        pal::guest::read(GuestAddr(window.start), &mut bytes).ok()?;
        for (_, other) in self.patches.touching(&window) {
            for (address, byte) in (other.moved.covered(other.site).start..).zip(other.original) {
                if window.contains(&address) {
                    bytes[(address - window.start) as usize] = byte;
                }
            }
        }
        Some(Code { site, start: window.start, bytes })
    }

    /// Has `write` put the jump at an address, and gives the trampoline's.
    fn patch(
        &mut self,
        code: &Code,
        moved: Moved,
        write: fn(&mut Self, u64, &[u8]) -> Result<()>,
    ) -> Option<u64> {
        let (site, covered) = (code.site, moved.covered(code.site));
        if self.patches.touching(&covered).next().is_some() {
            return None;
        }
        let original = code.at(covered.clone())?;
        let patch = Patch { site, moved, original: *original.first_chunk()? };
        let (slot, jump) = self.find_slot(site, moved)?;
        pal::guest::write(GuestAddr(slot), &moved.trampoline(site, slot, original)?).ok()?;
        write(self, covered.start, &jump).ok()?;
        self.patches.slots.insert(slot, patch);
        self.patches.sites.insert(site, Site::Patched { slot, jumps_into: 0 });
        Some(slot)
    }

    fn find_slot(&mut self, site: u64, moved: Moved) -> Option<(u64, [u8; JUMP_LEN])> {
        let in_pool = |patches: &Patches, pool: u64| {
            let mut taken = patches.slots.range(pool..).map(|(&slot, _)| slot).peekable();
            let mut free = (pool..pool + POOL)
                .step_by(SLOT as usize)
                .filter(|slot| taken.next_if_eq(slot).is_none());
            free.find_map(|slot| Some((slot, moved.jump_to(site, slot)?)))
        };
        let mut near = self.patches.pools.iter().filter(|pool| pool.abs_diff(site) < REACH);
        if let Some(found) = near.find_map(|&pool| in_pool(&self.patches, pool)) {
            return Some(found);
        }
        if self.patches.pools.len() == MAX_POOLS {
            return None;
        }
        // Above all mappings, a pool is in no program's way. Otherwise it goes below the site,
        // where a heap cannot grow into it.
        let top = self.layout.mappings_top + 4 * POOL;
        let place = Placement::Between(
            site.saturating_sub(REACH),
            if top.abs_diff(site) < REACH { top } else { site },
        );
        let protection = Protection::READ_WRITE | Protection::PROT_EXEC;
        let pool = self.map_zeros(place, POOL, protection, Content::Trampolines).ok()?;
        self.patches.pools.push(pool);
        in_pool(&self.patches, pool)
    }

    fn change_code(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // Every fork would pay for a split mapping. Once all of one has been writable, the host joins
        // its parts again.
        const SMALL: u64 = 4 << 20;
        let (area, state) = self.areas.get_key_value(&address).ok_or(EFAULT)?;
        let touched = page_floor(address)..page_floor(address + bytes.len() as u64 - 1) + PAGE;
        let is_whole = area.end - area.start <= SMALL
            && touched.end <= area.end
            && self.patches.touching(area).next().is_none();
        let (pages, protection) =
            (GuestPages::new(if is_whole { area.clone() } else { touched })?, state.protection);
        self.patches.generation += 1;
        let written = pages
            .protect(Protection::READ_WRITE.0)
            .and_then(|()| pal::guest::write(GuestAddr(address), bytes));
        pages.protect(protection.0).and(written)
    }

    /// Writes as a debugger may: also to pages that are not writable, if they are private. Returns
    /// how many bytes there were before the first that cannot be written.
    pub fn write_by_force(&mut self, start: u64, bytes: &[u8]) -> usize {
        let mut done = 0;
        while done < bytes.len() {
            let address = start.wrapping_add(done as u64);
            let part = &bytes[done..bytes.len().min(done + (PAGE - address % PAGE) as usize)];
            let area = self.areas.get(&address).cloned();
            let written = match area {
                Some(area) if area.content == Content::Trampolines => Err(EFAULT),
                Some(area)
                    if !area.is_shared && !area.protection.contains(Protection::PROT_WRITE) =>
                {
                    self.unpatch(&(address..address + part.len() as u64));
                    self.change_code(address, part)
                }
                _ => pal::guest::write(GuestAddr(address), part),
            };
            if written.is_err() {
                break;
            }
            done += part.len();
        }
        done
    }

    /// Gives the guest its own code back in `range`.
    pub fn unpatch(&mut self, range: &Range<u64>) {
        for (_, patch) in self.patches.touching(range).collect::<Vec<_>>() {
            self.take_out(&patch);
        }
        self.patches.forget(range);
    }

    fn take_out(&mut self, patch: &Patch) {
        let _ = self.change_code(patch.moved.covered(patch.site).start, &patch.original);
        self.patches.sites.remove(&patch.site);
    }

    /// Makes way for a mapping that the guest wants where trampolines are.
    pub fn evict_trampolines(&mut self, range: &Range<u64>) {
        let overlaps = |pool: &mut u64| *pool < range.end && range.start < *pool + POOL;
        for pool in self.patches.pools.extract_if(.., overlaps).collect::<Vec<_>>() {
            let pool = pool..pool + POOL;
            for (slot, patch) in
                self.patches.slots.extract_if(pool.clone(), |_, _| true).collect::<Vec<_>>()
            {
                if matches!(self.patches.sites.get(&patch.site), Some(&Site::Patched { slot: live, .. }) if live == slot)
                {
                    self.take_out(&patch);
                }
            }
            self.update(&pool, |area| area.content = Content::Anonymous);
            let _ = self.unmap(&pool);
        }
    }
}
