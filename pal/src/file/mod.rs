//! Host files: finding, changing, controlling and waiting for them.

pub mod aio;
pub mod directory;
pub mod fcntl;
pub mod ioctl;
pub mod metadata;
pub mod path;
pub mod poll;
pub mod terminal;
pub mod transfer;
