//! The calls on processes and threads.

pub(crate) mod capabilities;
pub(crate) mod clone;
pub(crate) mod credentials;
pub(crate) mod exec;
pub(crate) mod exit;
pub(crate) mod groups;
pub(crate) mod limits;
pub(crate) mod prctl;
pub(crate) mod priority;
pub(crate) mod remote;
pub(crate) mod schedule;
pub(crate) mod thread;
pub(crate) mod unshare;
pub(crate) mod wait;
