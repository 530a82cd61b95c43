//! What sets a container apart from other instances. An OCI runtime has made its namespaces and mounts.

use std::path::PathBuf;

use rustix::thread::CapabilitySet;
use sedge_libos::config::{self, MountSpec, Setup};
use serde::{Deserialize, Serialize};

use crate::host::path_bytes;
use crate::wall::ContainerPolicy;

/// For an instance that is launched inside a container's namespaces, with the right to make more.
///
/// Its files have their owners on the host, so the manifest's ids must be the launcher's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Container {
    /// The state of its first process.
    pub process: Setup,
    /// The capabilities that the container has anyway, by their bits. Its processes keep those
    /// over files and low ports on the host.
    pub capabilities: u64,
    /// In place of `/proc`, `/dev` and `/sys`, in order.
    pub kernel_mounts: Vec<KernelMount>,
    /// What not even the LibOS may read in the host's `/proc` and `/sys`.
    pub masked_paths: Vec<PathBuf>,
    /// The keys and values that its terminals' file system is mounted with.
    pub devpts_options: Vec<(String, String)>,
    /// Whether mounts propagate from the host to those sources that are slaves.
    pub receives_mounts: bool,
}

/// A file system that the LibOS makes up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelMount {
    /// How many of the manifest's mounts come before it, the root included.
    pub position: usize,
    /// Where the guest sees it.
    pub path: PathBuf,
    /// `proc`, `sys`, `devpts` or `mqueue`.
    pub filesystem: String,
    /// The guest cannot change anything in it.
    pub read_only: bool,
}

impl Container {
    /// The capabilities that the host processes of a container with these keep.
    pub fn on_host(capabilities: u64) -> u64 {
        let over_files = CapabilitySet::CHOWN
            | CapabilitySet::DAC_OVERRIDE
            | CapabilitySet::FOWNER
            | CapabilitySet::FSETID;
        let mut own = CapabilitySet::from_bits_retain(capabilities);
        // Who can become any user can use any file, and the LibOS changes no id on the host.
        if own.contains(CapabilitySet::SETUID) {
            own |= over_files;
        }
        // The one allows all that is left of the other.
        if own.contains(CapabilitySet::DAC_OVERRIDE) {
            own -= CapabilitySet::DAC_READ_SEARCH;
        }
        (own & (over_files | CapabilitySet::DAC_READ_SEARCH | CapabilitySet::NET_BIND_SERVICE))
            .bits()
    }

    pub(super) fn policy(&self) -> ContainerPolicy {
        ContainerPolicy {
            capabilities: Self::on_host(self.capabilities),
            masked_paths: self.masked_paths.clone(),
            devpts_options: self.devpts_options.clone(),
            receives_mounts: self.receives_mounts,
        }
    }

    /// The launcher is in the container's namespaces and cgroup, so its own files tell of them.
    pub(super) fn config(&self) -> config::Container {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let first_open_port = read("/proc/sys/net/ipv4/ip_unprivileged_port_start");
        config::Container {
            has_capabilities: Self::on_host(self.capabilities) != 0,
            first_open_port: first_open_port.trim().parse().unwrap_or(1024),
            domainname: rustix::system::uname().domainname().to_bytes().to_vec(),
            cgroup: read("/proc/self/cgroup"),
            controllers: read("/proc/cgroups"),
            uid_map: read("/proc/self/uid_map"),
            gid_map: read("/proc/self/gid_map"),
        }
    }

    pub(super) fn add_kernel_mounts(&self, specs: &mut Vec<MountSpec>) {
        for KernelMount { position, path, filesystem, read_only } in self.kernel_mounts.iter().rev()
        {
            let spec = MountSpec::new(path_bytes(path), filesystem, None);
            specs.insert(
                (*position).clamp(1, specs.len()),
                MountSpec { read_only: *read_only, ..spec },
            );
        }
    }
}
