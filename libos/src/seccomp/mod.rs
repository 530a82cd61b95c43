//! A guest's own seccomp filters. The LibOS runs them, so they see the guest's calls and none of its own.

mod action;
mod bpf;
pub(crate) mod install;
pub(crate) mod notify;

pub(crate) use self::action::{Verdict, judge};
