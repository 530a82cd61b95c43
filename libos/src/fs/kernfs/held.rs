//! A host fd that an open file needs besides its own.

use serde::Deserializer;

use crate::base::prelude::*;

/// A process that only looks at another's fds, or copies one with `pidfd_getfd`, does not get it.
#[derive(Clone, Default, Serialize)]
pub(super) struct Held(Option<Arc<HostFd>>);

impl Held {
    pub fn new(host: HostFd) -> Self {
        Self(Some(Arc::new(host)))
    }

    pub fn of(host: Option<&Arc<HostFd>>) -> Self {
        Self(host.cloned())
    }

    pub fn get(&self) -> Option<&Arc<HostFd>> {
        self.0.as_ref()
    }
}

impl<'de> Deserialize<'de> for Held {
    fn deserialize<D: Deserializer<'de>>(from: D) -> core::result::Result<Self, D::Error> {
        Ok(Self(Option::deserialize(from).ok().flatten()))
    }
}
