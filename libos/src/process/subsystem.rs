//! State that a higher layer keeps in a process, and the events that it hears of.
//!
//! A process has a subsystem only from its first use on, so one that is unused costs nothing.

use core::any::Any;
use core::ops::Range;

use once_cell::race::{OnceBox, OnceRef};
use sedge_pal::signal::SigInfo;
use serde::de::{self, DeserializeOwned};
use serde::{Deserializer, Serializer};

use super::clone_args::CloneFlags;
use crate::base::abi::signal::SigSet;
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State, decode, encode, refuse};

/// It is a [`State`] too, which says what fork, `execve` and snapshots do to it.
#[allow(unused_variables, reason = "the names say what an implementation is given")]
pub(crate) trait Subsystem: Any + Send + Sync {
    /// What checkpoints and snapshots know it by.
    fn name() -> &'static str
    where
        Self: Sized;

    /// For [`State::save`]: puts a type of [`schema`] under its name.
    fn store<T: Serialize>(to: &mut schema::Process, value: &T) -> Outcome<()>
    where
        Self: Sized,
    {
        to.subsystems.insert(Self::name().into(), encode(value));
        Ok(())
    }

    /// The reverse of [`Self::store`].
    fn stored<T: DeserializeOwned>(from: &schema::Process) -> Outcome<T>
    where
        Self: Sized,
    {
        decode(from.subsystems.get(Self::name()).ok_or(EIO)?)
    }

    /// Whether a signal from another process is a message for it, which the guest never sees.
    fn is_message(info: &SigInfo) -> bool
    where
        Self: Sized,
    {
        false
    }

    fn receive(&self, caller: &dyn Caller, message: &SigInfo) {}

    /// A forked child is about to run its first instruction.
    fn child_started(&self, caller: &dyn Caller, flags: CloneFlags) {}

    /// So is a new program.
    fn program_started(&self, caller: &dyn Caller) {}

    /// The process is about to end or to execute a program, and still has all its fds.
    fn leaving(&self, caller: &dyn Caller, how: Leaving) {}

    /// No thread uses the table whose labels are at this address any more. It is about to be emptied.
    fn table_abandoned(&self, caller: &dyn Caller, labels: u64) {}

    /// The signal queues have changed, and `added` has just been queued. No lock is held.
    fn signals_changed(&self, caller: &dyn Caller, added: SigSet) {}

    /// The guest has unmapped these pages.
    fn unmapped(&self, caller: &dyn Caller, pages: &Range<u64>) {}

    /// Loads those of `pages` that it has deferred, and returns whether there were any. No lock is held.
    fn load_pages(&self, caller: &dyn Caller, pages: &Range<u64>) -> Result<bool> {
        Ok(false)
    }

    /// The mapping at `address` may be about to show more of its file. No lock is held.
    fn remapping(&self, caller: &dyn Caller, address: u64) -> Result<()> {
        Ok(())
    }

    /// `msync`.
    fn sync_mappings(&self, caller: &dyn Caller, waits: bool) -> Result<()> {
        Ok(())
    }

    /// Holds the thread here for as long as it needs, and returns whether it has. No lock is held.
    fn pause(&self, caller: &dyn Caller, at: Halt) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leaving {
    Exec,
    Exit,
}

/// Where a thread is when it halts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Halt {
    BetweenCalls,
    InCall,
    /// In the read of `/dev/sedge/snapshot`.
    InSnapshotRead,
}

/// A subsystem together with its [`State`].
trait Erased: Subsystem {
    /// A copy that keeps what [`State::checkpoint`] keeps.
    fn detach(&self) -> Detached;
    fn encode(&self) -> (&'static str, Vec<u8>);
    fn fork(&self);
    fn exec(&self);
    fn save_to(&self, to: &mut schema::Process) -> Outcome<()>;
}

impl<S: Subsystem + State> Erased for S {
    fn detach(&self) -> Detached {
        Detached::new::<S>(self.checkpoint())
    }

    fn encode(&self) -> (&'static str, Vec<u8>) {
        (S::name(), encode(&self.checkpoint()))
    }

    fn fork(&self) {
        self.forked();
    }

    fn exec(&self) {
        self.executed();
    }

    fn save_to(&self, to: &mut schema::Process) -> Outcome<()> {
        self.save(to)
    }
}

/// A subsystem as a checkpoint holds it.
pub(crate) struct Detached(Box<dyn Erased>);

impl Detached {
    fn new<S: Subsystem + State>(image: S::Image) -> Self {
        Self(Box::new(S::restore(image)))
    }
}

impl Serialize for Detached {
    fn serialize<S: Serializer>(&self, to: S) -> core::result::Result<S::Ok, S::Error> {
        self.0.encode().serialize(to)
    }
}

impl<'de> Deserialize<'de> for Detached {
    fn deserialize<D: Deserializer<'de>>(from: D) -> core::result::Result<Self, D::Error> {
        let (name, image): (&str, &[u8]) = Deserialize::deserialize(from)?;
        find(name).and_then(|it| (it.decode)(image)).ok_or_else(|| de::Error::custom("subsystem"))
    }
}

/// A subsystem, as it is registered.
pub(crate) struct SubsystemType {
    name: fn() -> &'static str,
    decode: fn(&[u8]) -> Option<Detached>,
    load: fn(&mut schema::Process, &mut HostFds) -> Outcome<Detached>,
    claim: fn(&Subsystems, &dyn Caller, &SigInfo) -> bool,
}

impl SubsystemType {
    pub const fn of<S: Subsystem + State + Default>() -> Self {
        Self {
            name: S::name,
            decode: |image| postcard::from_bytes(image).ok().map(Detached::new::<S>),
            load: |from, fds| S::load(from, fds).map(Detached::new::<S>),
            claim: |all, caller, info| {
                S::is_message(info).then(|| all.get::<S>().receive(caller, info)).is_some()
            },
        }
    }
}

const MOST: usize = 16;
static TYPES: OnceRef<'static, &[SubsystemType]> = OnceRef::new();

pub(crate) fn register_subsystems(types: &'static &[SubsystemType]) {
    assert!(types.len() <= MOST);
    TYPES.get_or_init(|| types);
}

fn types() -> &'static [SubsystemType] {
    TYPES.get().copied().unwrap_or_default()
}

fn find(name: &str) -> Option<&'static SubsystemType> {
    types().iter().find(|known| (known.name)() == name)
}

/// A process's subsystems, in the order of their first use. It takes no lock.
#[derive(Default)]
pub(crate) struct Subsystems([OnceBox<Detached>; MOST]);

impl Subsystems {
    pub fn get<S: Subsystem + State + Default>(&self) -> &S {
        let new = || Box::new(Detached(Box::new(S::default())));
        let mut all = self.0.iter().map(|slot| &*slot.get_or_init(new).0 as &dyn Any);
        all.find_map(<dyn Any>::downcast_ref).expect("every subsystem is registered")
    }

    #[inline]
    fn erased(&self) -> impl Iterator<Item = &dyn Erased> {
        self.0.iter().map_while(OnceBox::get).map(|subsystem| &*subsystem.0)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &dyn Subsystem> {
        self.erased().map(|subsystem| subsystem as &dyn Subsystem)
    }

    /// Hands a signal to the subsystem whose message it is, if it is one.
    pub fn claim(&self, caller: &dyn Caller, info: &SigInfo) -> bool {
        types().iter().any(|known| (known.claim)(self, caller, info))
    }
}

impl State for Subsystems {
    type Image = Vec<Detached>;

    fn checkpoint(&self) -> Vec<Detached> {
        self.erased().map(Erased::detach).collect()
    }

    fn restore(image: Vec<Detached>) -> Self {
        let this = Self::default();
        this.0.iter().zip(image).for_each(|(slot, subsystem)| _ = slot.set(Box::new(subsystem)));
        this
    }

    fn forked(&self) {
        self.erased().for_each(Erased::fork);
    }

    fn executed(&self) {
        self.erased().for_each(Erased::exec);
    }

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        self.erased().try_for_each(|subsystem| subsystem.save_to(to))
    }

    fn load(from: &mut schema::Process, fds: &mut HostFds) -> Outcome<Vec<Detached>> {
        let names: Vec<_> = from.subsystems.keys().cloned().collect();
        let load = |name: &String| match find(name) {
            Some(known) => (known.load)(from, fds),
            None => refuse(format_args!("this Sedge knows no state of the kind {name:?}")),
        };
        names.iter().map(load).collect()
    }
}
