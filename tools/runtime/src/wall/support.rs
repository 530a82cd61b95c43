//! What this host offers: a child puts up a wall around nothing, and tells how that went.

use std::io::{self, Read};
use std::path::PathBuf;

use rustix::process::WaitOptions;
use sedge_manifest::{Confinement, Net};
use sedge_pal::broker::Duties;
use serde::{Deserialize, Serialize};

use super::paths::{self, Access, AllowedPath};
use super::{Forked, Layers, Policy, Wall, Without};
use crate::error::{Result, failed_to};

/// What `sedge doctor` tells.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostSupport {
    /// No guest can run without Syscall User Dispatch.
    pub has_user_dispatch: bool,
    /// Nor without XSAVE.
    pub has_xsave: bool,
    /// How each layer went.
    pub layers: Layers,
    /// Whether the namespaces took a user namespace.
    pub has_user_namespace: bool,
    /// Whether anything keeps a guest from the user's files.
    pub has_wall: bool,
    /// Those of a manifest that asks for everything.
    pub gaps: Vec<String>,
    /// Whether the wall has to refuse Unix datagram sockets.
    pub refuses_unix_datagrams: bool,
    /// The path of this executable, if that still leads to it.
    #[serde(skip)]
    pub binary: Option<PathBuf>,
}

/// Whether the processor has XSAVE and the kernel uses it. Signal frames need it.
pub fn has_xsave() -> bool {
    const OSXSAVE: u32 = 1 << 27;
    std::arch::x86_64::__cpuid(1).ecx & OSXSAVE != 0
}

fn has_user_dispatch() -> bool {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    // SAFETY: turns off what is off already.
    unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0u64, 0u64, 0u64, 0u64) == 0 }
}

/// Tries each layer.
///
/// # Safety
/// The process has one thread.
pub unsafe fn examine_host(without: Without) -> Result<HostSupport> {
    let mut paths = paths::of_kernel();
    paths.sort();
    let policy = Policy { paths, shared: "/".into(), net: Net::None, ..Policy::default() };
    let mut wall = Wall::around(policy, Confinement::BestEffort, without);
    let (mut reader, writer) = io::pipe().map_err(failed_to("make a pipe"))?;
    let Forked::Parent(child, ..) = wall.fork().map_err(failed_to("start a process"))? else {
        let _ = serde_json::to_writer(writer, &examine(wall));
        sedge_pal::process::exit(0)
    };
    drop(writer);
    let mut answer = Vec::new();
    reader.read_to_end(&mut answer).map_err(failed_to("examine the host"))?;
    let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
    let found: Result<HostSupport> =
        serde_json::from_slice(&answer).map_err(failed_to("examine the host"))?;
    Ok(HostSupport { binary: super::binary_path(), ..found? })
}

fn examine(mut wall: Wall) -> Result<HostSupport> {
    wall.restrict(&[])?;
    let access = Access::Tmpfs(Some(1));
    let sized = AllowedPath { path: "/a".into(), access, follows_links: false };
    let net = Net::Ports { bind: Vec::new(), connect: Vec::new(), udp: false };
    let policy = Policy { paths: vec![sized], net, ..Policy::default() };
    Ok(HostSupport {
        has_user_dispatch: has_user_dispatch(),
        has_xsave: has_xsave(),
        has_user_namespace: wall.inner_ids.is_some(),
        has_wall: wall.layers.absence().is_none(),
        gaps: wall.layers.gaps(&policy),
        refuses_unix_datagrams: wall.layers.duties(&policy).contains(Duties::NO_DATAGRAMS),
        layers: wall.layers,
        binary: None,
    })
}
