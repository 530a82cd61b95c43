//! Which layers are up, what the broker does in place of the others, and what gets through all the same.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use sedge_manifest::{Confinement, Net};
use sedge_pal::broker::Duties;
use serde::{Deserialize, Serialize};

use super::paths::Access;
use super::without::Without;
use super::{Policy, landlock};

/// The versions of Landlock that first guard each of these.
const TRUNCATION: u32 = 3;
const TCP_PORTS: u32 = 4;
const SIGNALS_AND_ABSTRACT_SOCKETS: u32 = 6;
const SOCKET_PATHS: u32 = 9;

/// The layers of a wall. An error says why one is missing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Layers {
    /// Capabilities are dropped.
    pub privileges: Result<(), String>,
    /// The user, mount and network namespaces.
    pub namespaces: Result<(), String>,
    /// A pid namespace among those.
    pub pids: Result<(), String>,
    /// A network namespace for Unix sockets alone, where Landlock is too old to guard abstract names.
    pub(super) spare_network: Result<(), String>,
    /// With the version of its ABI.
    pub landlock: Result<u32, String>,
    /// The allow-list of host calls.
    pub seccomp: Result<(), String>,
}

impl Layers {
    /// The layers to try.
    pub(super) fn wanted(confinement: Confinement, without: Without) -> Self {
        let layer = |is_left_out: bool| match is_left_out || confinement == Confinement::Off {
            true => Err(String::from("left out by --insecure-without")),
            false => Ok(()),
        };
        let newest = without.newest_landlock.unwrap_or(u32::MAX);
        Self {
            privileges: layer(without.privileges),
            namespaces: layer(without.namespaces),
            pids: layer(without.pids),
            spare_network: Ok(()),
            landlock: layer(without.landlock).and_then(|()| Ok(landlock::version()?.min(newest))),
            seccomp: layer(without.seccomp),
        }
    }

    fn version(&self) -> u32 {
        *self.landlock.as_ref().unwrap_or(&0)
    }

    pub(super) fn has_pid_namespace(&self) -> bool {
        self.namespaces.is_ok() && self.pids.is_ok()
    }

    pub(super) fn guards_truncation(&self) -> bool {
        self.version() >= TRUNCATION
    }

    /// Whether Landlock is to judge reading and truncation, for which it walks up from each file that is
    /// opened. The tree holds nothing that must not be read, and its read-only mounts stop truncation.
    /// So that is needed only where something leads out of the tree.
    pub(super) fn checks_every_open(&self, policy: &Policy) -> bool {
        let is_socket = |path: &Path| path.metadata().is_ok_and(|it| it.file_type().is_socket());
        // A capability may lead out of the tree.
        !self.has_pid_namespace()
            || self.privileges.is_err()
            || policy.container.is_some()
            || policy.inherited.iter().any(|inherited| inherited.needs_path_checks)
            || policy.paths.iter().any(|allowed| allowed.is_mount() && is_socket(&allowed.path))
    }

    /// Whether a guest can find the host's socket files, and Landlock would let it connect.
    fn has_open_socket_paths(&self, policy: &Policy) -> bool {
        let holds_directory = policy.inherited.iter().any(|inherited| inherited.is_directory);
        (self.namespaces.is_err() || holds_directory) && self.version() < SOCKET_PATHS
    }

    /// Whether only a network namespace for them keeps Unix sockets from the host's abstract names.
    fn needs_spare_network(&self, policy: &Policy) -> bool {
        !self.has_open_socket_paths(policy)
            && self.version() < SIGNALS_AND_ABSTRACT_SOCKETS
            && policy.net != Net::None
    }

    pub(super) fn duties(&self, policy: &Policy) -> Duties {
        let (version, has_tree) = (self.version(), self.namespaces.is_ok());
        let (has_pids, is_private) = (self.has_pid_namespace(), policy.net == Net::None);
        let has_gateway = is_private && (policy.wants_gateway || !has_tree);
        let has_open_ports = has_gateway && version < TCP_PORTS;
        [
            (
                Duties::METADATA,
                !has_tree || policy.inherited.iter().any(|inherited| inherited.is_exposed),
            ),
            (Duties::ENTRIES, !has_tree && version > 0 && !policy.pins.is_empty()),
            (Duties::TERMINALS, !has_tree && version > 0),
            (Duties::SCHEDULING, !has_pids),
            (Duties::SIGNALS, !has_pids && version < SIGNALS_AND_ABSTRACT_SOCKETS),
            (Duties::CONNECT | Duties::NO_DATAGRAMS, self.has_open_socket_paths(policy)),
            (Duties::GATEWAY, has_gateway),
            (Duties::CONNECT | Duties::EVERY_CONNECT, has_open_ports),
            (Duties::LOOPBACK, is_private && !has_tree),
            (Duties::SOCKETS, self.needs_spare_network(policy) && self.spare_network.is_ok()),
        ]
        .into_iter()
        .filter_map(|(duty, is_needed)| is_needed.then_some(duty))
        .collect()
    }

    /// Why there is no wall at all, if nothing keeps a guest from the user's files.
    pub(super) fn absence(&self) -> Option<String> {
        let (Err(namespaces), Err(landlock)) = (&self.namespaces, &self.landlock) else {
            return None;
        };
        Some(format!(
            "there are no namespaces ({namespaces}) and there is no Landlock ({landlock})"
        ))
    }

    /// One phrase for each layer that is missing or too old, with what that leaves open under this policy.
    pub(super) fn gaps(&self, policy: &Policy) -> Vec<String> {
        let (version, has_namespaces) = (self.version(), self.namespaces.is_ok());
        let has_ports = matches!(policy.net, Net::Ports { .. });
        let has_own_network = has_namespaces && policy.net == Net::None && !policy.wants_gateway;
        let has_size = policy.paths.iter().any(|it| matches!(it.access, Access::Tmpfs(Some(_))));
        let mut gaps = Vec::new();
        let mut add = |cause: String, effects: &[(bool, &str)]| {
            let effects: Vec<_> = effects.iter().filter(|e| e.0).map(|e| e.1).collect();
            if !effects.is_empty() {
                gaps.push(format!("{cause}, so nothing guards {}", effects.join(", ")));
            }
        };
        if let Err(reason) = &self.privileges {
            add(format!("capabilities are kept ({reason})"), &[(true, "what they allow")]);
        }
        if let Err(reason) = &self.namespaces {
            let on_disk =
                "a tmpfs against lying on disk, until SEDGE_RUNTIME_DIR names a place in memory";
            let effects = [(has_size, "the size of a tmpfs"), (policy.is_on_disk, on_disk)];
            add(format!("there are no namespaces ({reason})"), &effects);
        }
        let cause = match &self.landlock {
            Ok(version) => format!("Landlock has only version {version}"),
            Err(reason) => format!("there is no Landlock ({reason})"),
        };
        let holds_read_only = policy.inherited.iter().any(|inherited| inherited.is_read_only);
        let truncation =
            "files against truncation, until you allow user namespaces or use Linux 6.2";
        let effects = [
            (version == 0 && !has_namespaces, "files outside the mounts"),
            (version == 2 && !has_namespaces, truncation),
            (
                version < TRUNCATION && has_namespaces && holds_read_only,
                "what an inherited fd leads to",
            ),
            (version == 0 && !self.has_pid_namespace(), "other processes' memory"),
            (version < TCP_PORTS && has_ports, "TCP ports"),
            (
                self.needs_spare_network(policy) && self.spare_network.is_err(),
                "abstract Unix sockets",
            ),
        ];
        add(cause, &effects);
        if let Err(reason) = &self.seccomp {
            let effects = [
                (true, "the host's other syscalls"),
                (true, "the terminal's input"),
                (true, "your other processes"),
                (policy.net != Net::Host && !has_own_network, "the network"),
            ];
            add(format!("there is no seccomp ({reason})"), &effects);
        }
        gaps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layers(has_namespaces: bool, version: u32) -> Layers {
        Layers {
            privileges: Ok(()),
            namespaces: if has_namespaces { Ok(()) } else { Err("refused".into()) },
            pids: Ok(()),
            spare_network: Ok(()),
            landlock: Ok(version),
            seccomp: Ok(()),
        }
    }

    #[test]
    fn an_old_landlock_is_blamed_only_for_what_the_policy_needs() {
        let gaps = |version, net| layers(true, version).gaps(&Policy { net, ..Policy::default() });
        assert!(gaps(2, Net::Host).is_empty() && gaps(2, Net::None).is_empty());
        let ports = Net::Ports { bind: vec![], connect: vec![], udp: false };
        assert_eq!(
            gaps(3, ports.clone()),
            ["Landlock has only version 3, so nothing guards TCP ports"]
        );
        assert!(gaps(4, ports).is_empty());
    }

    #[test]
    fn the_broker_does_only_what_no_layer_does() {
        let duties =
            |has_namespaces, version| layers(has_namespaces, version).duties(&Policy::default());
        assert_eq!([duties(true, 6), duties(true, 5)], [Duties::empty(), Duties::SOCKETS]);
        let always = Duties::METADATA | Duties::TERMINALS | Duties::SCHEDULING;
        let unix = Duties::CONNECT | Duties::NO_DATAGRAMS;
        assert_eq!([duties(false, 9), duties(false, 6)], [always, always | unix]);
        assert_eq!(duties(false, 4), always | unix | Duties::SIGNALS);
    }
}
