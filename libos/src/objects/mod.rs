//! The kinds of file that no file system makes, and System V IPC. Each has its own syscalls.

pub(crate) mod aio;
pub(crate) mod epoll;
pub(crate) mod eventfd;
pub(crate) mod host;
pub(crate) mod inotify;
pub(crate) mod ipc;
pub(crate) mod keys;
pub(crate) mod perf;
pub(crate) mod pidfd;
pub(crate) mod pipe;
pub(crate) mod pty;
pub(crate) mod random;
pub(crate) mod signalfd;
pub(crate) mod socket;
pub(crate) mod store;
pub(crate) mod timerfd;
