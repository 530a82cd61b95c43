//! The contexts of native asynchronous I/O, which belong to an address space and not to a process.
//!
//! A context's id is the address of a page that starts with its index here. On Linux that page is a
//! ring of events. This one lacks the ring's magic number, so libaio makes the call instead.

use alloc::collections::BTreeMap;

use sedge_pal::file::aio::{self, Request};

use super::{AddressSpace, Content, MapFlags, PAGE, Placement, Protection};
use crate::base::prelude::*;

/// It and all that it holds lie in the heap that those who share the memory have in common.
pub(crate) struct Context {
    pub host: aio::Context,
    /// Each request under way, by its identity. No other lock is taken under this one.
    pub requests: Mutex<BTreeMap<u64, Submitted>>,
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
        let host = aio::Context::new(capacity)?;
        let index = self.contexts.iter().take_while(|slot| slot.is_some()).count();
        let (protection, flags) =
            (Protection::READ_WRITE, MapFlags::SHARED | MapFlags::MAP_ANONYMOUS);
        let id = self
            .map(Placement::ANYWHERE, PAGE, protection, flags, Content::Anonymous, None)
            .and_then(|id| Out::new(GuestAddr(id)).write(&(index as u32)).map(|()| id))
            .inspect_err(|_| _ = host.destroy())?;
        if index == self.contexts.len() {
            self.contexts.push(None);
        }
        self.contexts[index] = Some((id, Arc::new(Context { host, requests: Mutex::default() })));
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

    pub fn has_contexts(&self) -> bool {
        self.contexts.iter().any(Option::is_some)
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
