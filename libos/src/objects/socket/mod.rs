//! Sockets. Each is a host socket; the LibOS translates the names and ids that cross it.

mod address;
pub(crate) mod calls;
mod control;
pub(super) mod cookies;
mod credentials;
pub(crate) mod file;
pub(crate) mod interfaces;
mod message;
pub(crate) mod netlink;
mod option_names;
pub(crate) mod options;
pub(crate) mod receive;
mod saving;
pub(crate) mod send;
mod translate;
pub(crate) mod unix;
