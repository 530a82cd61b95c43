//! What may have seeded a random generator in an address space. `process::random` takes these notes.

use alloc::collections::{BTreeMap, BTreeSet};
use core::cell::Cell;
use core::ops::Range;

use sedge_pal::cpu;

use crate::base::prelude::*;
use crate::base::schema;

/// Further places that draw are noted as one, which nothing excuses.
pub(crate) const MOST_SITES: usize = 256;

/// How the generator behind a draw learns that it has been copied.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Notice {
    Never,
    ByPid,
    ByWipe,
    /// Nor does a pool of what another generator has given.
    Pool,
}

/// The draws from one place in the guest's code.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Draws {
    pub notice: Notice,
    /// Spans every buffer that they have filled.
    pub buffers: Range<u64>,
}

/// What may have seeded a generator in an address space.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Seeds {
    /// By the place in the code.
    pub draws: BTreeMap<u64, Draws>,
    /// The places that have made a check for a fork.
    pub checks: BTreeSet<u64>,
    /// What the guest has written to `/dev/sedge/reseeds`.
    pub reseeds: bool,
}

/// What code does just before it seeds a generator that can notice a fork.
#[derive(Clone, Copy)]
pub(crate) enum Preparation {
    /// It has put the pid at this address.
    Pid(u64),
    Wipe,
}

#[derive(Default)]
pub(crate) struct ThreadState {
    /// With the code that made it. It holds for the thread's next draw.
    pub preparation: Cell<Option<(u64, Preparation)>>,
    /// The last caller of `getpid` that had nothing to do with a generator.
    pub plain_caller: Cell<u64>,
    pub last_check: Cell<Option<Check>>,
}

/// A place that checks for a fork before each draw.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub caller: u64,
    /// The pid that the generator keeps.
    pub kept: Field,
    /// How many bytes it is asked for.
    pub asked: Option<Register>,
}

impl Seeds {
    pub fn save(&self) -> schema::Seeds {
        use schema::Notice as N;
        let save = |(&site, Draws { notice, buffers }): (&u64, &Draws)| {
            let notice = match notice {
                Notice::Never => N::Never,
                Notice::ByPid => N::ByPid,
                Notice::ByWipe => N::ByWipe,
                Notice::Pool => N::Pool,
            };
            (site, schema::Draws { notice, buffers: buffers.clone() })
        };
        schema::Seeds {
            draws: self.draws.iter().map(save).collect(),
            checks: self.checks.clone(),
            reseeds: self.reseeds,
        }
    }

    pub fn load(schema::Seeds { draws, checks, reseeds }: schema::Seeds) -> Self {
        use schema::Notice as N;
        let load = |(site, schema::Draws { notice, buffers })| {
            let notice = match notice {
                N::Never => Notice::Never,
                N::ByPid => Notice::ByPid,
                N::ByWipe => Notice::ByWipe,
                N::Pool => Notice::Pool,
            };
            (site, Draws { notice, buffers })
        };
        Self { draws: draws.into_iter().map(load).collect(), checks, reseeds }
    }

    /// A place's first draw says for all how its generator notices a copy.
    pub fn add(&mut self, site: u64, notice: Notice, buffer: Range<u64>) {
        let has_room = self.draws.len() < MOST_SITES || self.draws.contains_key(&site);
        let (site, notice) = if has_room { (site, notice) } else { (0, Notice::Never) };
        let Draws { buffers, .. } =
            self.draws.entry(site).or_insert(Draws { notice, buffers: buffer.clone() });
        *buffers = buffers.start.min(buffer.start)..buffers.end.max(buffer.end);
    }
}

/// One that outlives a call, by its number in an instruction.
#[derive(Clone, Copy)]
pub(crate) struct Register(pub u8);

impl Register {
    pub fn new(number: u8) -> Option<Self> {
        matches!(number, 3 | 5 | 12..=15).then_some(Self(number))
    }

    pub fn value(self) -> u64 {
        let all = cpu::registers();
        match self.0 {
            3 => all.rbx,
            5 => all.rbp,
            12 => all.r12,
            13 => all.r13,
            14 => all.r14,
            _ => all.r15,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub base: Register,
    pub offset: i32,
}

impl Field {
    pub fn address(self) -> u64 {
        self.base.value().wrapping_add_signed(self.offset.into())
    }
}
