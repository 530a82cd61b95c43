//! The host's open file descriptions. Each is saved once, however many fds of however many processes
//! share it, and is built again under the same host numbers. Its kind saves what is behind it.

pub(super) mod restore;
pub(super) mod save;
