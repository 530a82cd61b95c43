//! Sockets. Each is a host socket; the LibOS translates the names and ids that cross it.

mod address;
pub(crate) mod calls;
mod control;
pub(crate) mod cookies;
mod credentials;
pub(crate) mod file;
pub(crate) mod interfaces;
mod message;
pub(crate) mod netlink;
mod option_names;
pub(crate) mod options;
pub(crate) mod receive;
pub(crate) mod send;
pub(crate) mod translate;
pub(crate) mod unix;
