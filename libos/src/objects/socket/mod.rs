//! Sockets. Each is a host socket; the LibOS translates the names and ids that cross it.

mod address;
mod answered;
pub(crate) mod calls;
mod control;
pub(super) mod cookies;
mod credentials;
mod diag;
mod diag_filter;
pub(crate) mod file;
pub(crate) mod gateway;
pub(crate) mod interfaces;
pub(crate) mod links;
mod message;
pub(crate) mod netlink;
mod netlink_format;
mod option_names;
pub(crate) mod options;
pub(crate) mod receive;
mod saving;
pub(crate) mod send;
mod settings;
pub(crate) mod tables;
mod translate;
pub(crate) mod unix;
