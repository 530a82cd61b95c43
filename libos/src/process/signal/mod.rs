//! What a process does with signals.
//!
//! A signal is queued by [`route`], taken by [`deliver`] on a thread's way back to the guest, and
//! becomes a call of the guest's handler in [`frame`].

pub(crate) mod deliver;
pub(crate) mod frame;
pub(crate) mod interrupt;
pub(crate) mod kill;
pub(crate) mod mask;
pub(crate) mod poll;
pub(crate) mod route;
