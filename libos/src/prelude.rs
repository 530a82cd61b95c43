//! What nearly every handler needs.

pub(crate) use alloc::boxed::Box;
pub(crate) use alloc::string::String;
pub(crate) use alloc::sync::Arc;
pub(crate) use alloc::vec::Vec;
pub(crate) use alloc::{format, vec};

pub(crate) use sedge_pal as pal;
pub(crate) use sedge_pal::errno::*;
pub(crate) use sedge_pal::sync::Mutex;
pub(crate) use sedge_pal::{GuestAddr, HostFd, HostPid};
pub(crate) use serde::{Deserialize, Serialize};

pub(crate) use crate::abi::{In, InOut, Out, PathArg};
pub(crate) use crate::fd::{Fd, File};
pub(crate) use crate::registry::Pid;
pub(crate) use crate::task::Task;
