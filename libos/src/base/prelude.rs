//! What nearly every handler needs.

pub(crate) use alloc::boxed::Box;
pub(crate) use alloc::format;
pub(crate) use alloc::string::String;
pub(crate) use alloc::sync::Arc;
pub(crate) use alloc::vec;
pub(crate) use alloc::vec::Vec;

pub(crate) use sedge_pal as pal;
pub(crate) use sedge_pal::errno::*;
pub(crate) use sedge_pal::sync::Mutex;
pub(crate) use sedge_pal::{GuestAddr, HostFd, HostPid};
pub(crate) use serde::{Deserialize, Serialize};

pub(crate) use super::abi::{Fd, In, InOut, Out, PathArg, Pid};
pub(crate) use super::error::Because;
