//! The contexts of native asynchronous I/O, which belong to an address space and not to a process.
//!
//! A context's id is the address of a page that starts with its index here. On Linux that page is a
//! ring of events. This one lacks the ring's magic number, so libaio makes the call instead.

use alloc::collections::{BTreeMap, VecDeque};

use sedge_pal::file::aio::{self, Request};
use sedge_pal::time::clock::Timespec;

use super::{AddressSpace, Content, MapFlags, PAGE, Placement, Protection};
use crate::base::prelude::*;
use crate::base::schema::AioContext;
use crate::base::state::{Outcome, refuse};

/// It and all that it holds lie in the heap that those who share the memory have in common.
pub(crate) struct Context {
    pub host: aio::Context,
    /// Each request under way, by its identity. No other lock is taken under this one.
    pub requests: Mutex<BTreeMap<u64, Submitted>>,
    /// The events that a snapshot has taken from the host, as the guest is to get them.
    pub finished: Mutex<VecDeque<[u64; 4]>>,
    capacity: u32,
}

impl Context {
    fn new(capacity: u32, finished: Vec<[u64; 4]>) -> Result<Arc<Self>> {
        let (host, requests) = (aio::Context::new(capacity)?, Mutex::default());
        Ok(Arc::new(Self { host, requests, finished: Mutex::new(finished.into()), capacity }))
    }

    /// Turns the host's event into the guest's.
    pub fn conclude(&self, [data, identity, result, second]: [u64; 4]) -> [u64; 4] {
        let request = self.requests.lock().remove(&identity);
        let (original, error) = request.map_or((0, None), |it| (it.original.0, it.error));
        [data, original, error.map_or(result, Errno::to_register), second]
    }

    /// Waits for the requests under way. Every thread has halted.
    fn save(&self, id: u64) -> Outcome<AioContext> {
        const PATIENCE: Timespec = Timespec { seconds: 2, nanoseconds: 0 };
        while !self.requests.lock().is_empty() {
            match self.host.next_event(&PATIENCE) {
                Ok(Some(event)) => {
                    let event = self.conclude(event);
                    self.finished.lock().push_back(event);
                }
                Ok(None) => {
                    return refuse(
                        "an AIO request that does not end, such as a poll, cannot be saved",
                    );
                }
                Err(EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(AioContext {
            id,
            capacity: self.capacity,
            events: self.finished.lock().iter().copied().collect(),
        })
    }
}

pub(crate) struct Submitted {
    pub request: Arc<Request>,
    /// Where the guest has it.
    pub original: GuestAddr,
    /// What its event says in the place of the host's result.
    pub error: Option<Errno>,
}

/// Each context with the address of its page.
pub(super) type Contexts = Vec<Option<(u64, Arc<Context>)>>;

impl AddressSpace {
    /// Returns the new context's id.
    pub fn add_context(&mut self, capacity: u32) -> Result<u64> {
        let context = Context::new(capacity, Vec::new())?;
        let index = self.contexts.iter().take_while(|slot| slot.is_some()).count();
        let (protection, flags) =
            (Protection::READ_WRITE, MapFlags::SHARED | MapFlags::MAP_ANONYMOUS);
        let id = self
            .map(Placement::ANYWHERE, PAGE, protection, flags, Content::Anonymous, None)
            .and_then(|id| Out::new(GuestAddr(id)).write(&(index as u32)).map(|()| id))
            .inspect_err(|_| _ = context.host.destroy())?;
        if index == self.contexts.len() {
            self.contexts.push(None);
        }
        self.contexts[index] = Some((id, context));
        Ok(id)
    }

    fn slot_of(&mut self, id: u64) -> Option<&mut Option<(u64, Arc<Context>)>> {
        let index = In::<u32>::new(GuestAddr(id)).read().ok()?;
        let slot = self.contexts.get_mut(index as usize)?;
        slot.as_ref().is_some_and(|(address, _)| *address == id).then_some(slot)
    }

    pub fn context(&mut self, id: u64) -> Result<Arc<Context>> {
        self.slot_of(id).and_then(|slot| Some(slot.as_ref()?.1.clone())).ok_or(EINVAL)
    }

    /// The caller destroys it, which may take long.
    pub fn take_context(&mut self, id: u64) -> Result<Arc<Context>> {
        let (_, context) = self.slot_of(id).and_then(Option::take).ok_or(EINVAL)?;
        // A sealed page stays.
        let _ = self.unmap(&(id..id + PAGE));
        Ok(context)
    }

    pub fn save_contexts(&self) -> Outcome<Vec<Option<AioContext>>> {
        self.contexts
            .iter()
            .map(|slot| slot.as_ref().map(|(id, context)| context.save(*id)).transpose())
            .collect()
    }

    /// Their pages come back with the rest of the memory.
    pub fn load_contexts(&mut self, saved: Vec<Option<AioContext>>) -> Result<()> {
        let load = |AioContext { id, capacity, events }| Ok((id, Context::new(capacity, events)?));
        self.contexts =
            saved.into_iter().map(|slot| slot.map(load).transpose()).collect::<Result<_>>()?;
        Ok(())
    }

    /// The index of the context whose page this is. One that was unmapped has left its address behind.
    pub(super) fn context_at(&self, page: u64) -> Option<usize> {
        let is_it = |slot: &Option<(u64, _)>| slot.as_ref().is_some_and(|it| it.0 == page);
        let index = self.contexts.iter().position(is_it)?;
        let area = self.areas.get(&page)?;
        (area.is_shared && area.content == Content::Anonymous).then_some(index)
    }

    /// The host may not see an `execve`, and a read under way would land in the next program.
    pub(super) fn destroy_contexts(&mut self) {
        for (_, context) in self.contexts.drain(..).flatten() {
            let _ = context.host.destroy();
        }
    }
}
