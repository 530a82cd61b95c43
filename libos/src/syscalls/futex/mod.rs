//! Futexes. Plain ones are the host's; those whose words hold thread ids are the LibOS's.

pub(crate) mod calls;
mod inherit;
mod owner;
pub(crate) mod robust;
pub(crate) mod sized;
