//! The file systems. Each implements [`crate::vfs::FileSystem`].

pub(crate) mod dev;
pub(crate) mod encrypted;
pub(crate) mod host;
pub(crate) mod kernfs;
pub(crate) mod mqueue;
pub mod overlay;
pub(crate) mod proc;
pub(crate) mod synthetic;
pub(crate) mod sys;
pub(crate) mod tmpfs;
pub(crate) mod trusted;
