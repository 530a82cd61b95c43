//! The calls on files and directories.

pub(crate) mod access;
pub(crate) mod descriptors;
pub(crate) mod entries;
pub(crate) mod fcntl;
pub(crate) mod filesystem;
pub(crate) mod io;
pub(crate) mod ioctl;
pub(crate) mod listing;
pub(crate) mod locks;
pub(crate) mod metadata;
pub(crate) mod open;
pub(crate) mod relay;
pub(crate) mod splice;
pub(crate) mod status;
pub(crate) mod storage;
pub(crate) mod target;
pub(crate) mod working_directory;
pub(crate) mod xattr;
