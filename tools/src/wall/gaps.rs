//! Which layers are up, what the broker does in place of the others, and what gets through all the same.

use sedge_manifest::{Confinement, Net};
use sedge_pal::broker::Duties;

use super::openings::Access;
use super::{Policy, landlock};
use crate::output::Outcome;

/// Names layers to leave out, with commas between them.
pub const WITHOUT: &str = "SEDGE_WITHOUT";

/// The versions of Landlock that first guard each of these.
const TRUNCATION: u32 = 3;
const TCP_PORTS: u32 = 4;
const SIGNALS_AND_ABSTRACT_SOCKETS: u32 = 6;
const SOCKET_PATHS: u32 = 9;

/// An error says why a layer is missing.
pub struct Layers {
    pub privileges: Result<(), String>,
    pub namespaces: Result<(), String>,
    /// A pid namespace among those.
    pub pids: Result<(), String>,
    /// A network namespace for Unix sockets alone, where Landlock is too old to guard abstract names.
    pub spare_network: Result<(), String>,
    /// With the version of its ABI.
    pub landlock: Result<u32, String>,
    pub seccomp: Result<(), String>,
    /// The entrypoint runs without the LibOS.
    pub is_bare: bool,
}

impl Layers {
    /// The layers to try.
    pub fn wanted(confinement: Confinement) -> Outcome<Self> {
        const NAMES: [&str; 6] =
            ["privileges", "namespaces", "pids", "landlock", "seccomp", "libos"];
        let list = std::env::var_os(WITHOUT).unwrap_or_default();
        let list = list.to_string_lossy();
        let names: Vec<_> = list.split(',').filter(|name| !name.is_empty()).collect();
        let first_unused =
            |name: &str| name.strip_prefix("landlock-")?.parse().ok().filter(|&n: &u32| n > 2);
        if let Some(name) =
            names.iter().find(|it| !NAMES.contains(it) && first_unused(it).is_none())
        {
            let names = NAMES.join(", ");
            return Err(
                format!("{WITHOUT} names {name:?}; use {names}, or landlock-N from 3 up").into()
            );
        }
        let [privileges, namespaces, pids, landlock, seccomp, _] = NAMES.map(|name| {
            let is_on = confinement != Confinement::Off && !names.contains(&name);
            if is_on { Ok(()) } else { Err(format!("left out by {WITHOUT}")) }
        });
        let newest = names.iter().filter_map(|name| Some(first_unused(name)? - 1)).min();
        let landlock = landlock.and_then(|()| landlock::version());
        let landlock = landlock.map(|version| version.min(newest.unwrap_or(version)));
        let is_bare = names.contains(&"libos");
        Ok(Self { privileges, namespaces, pids, spare_network: Ok(()), landlock, seccomp, is_bare })
    }

    fn version(&self) -> u32 {
        *self.landlock.as_ref().unwrap_or(&0)
    }

    pub fn has_pid_namespace(&self) -> bool {
        self.namespaces.is_ok() && self.pids.is_ok()
    }

    pub fn guards_truncation(&self) -> bool {
        self.version() >= TRUNCATION
    }

    /// Whether a guest can find the host's socket files, and Landlock would let it connect.
    fn has_open_socket_paths(&self, policy: &Policy) -> bool {
        let holds_directory = policy.held.iter().any(|held| held.is_directory);
        (self.namespaces.is_err() || holds_directory) && self.version() < SOCKET_PATHS
    }

    /// Whether only a network namespace for them keeps Unix sockets from the host's abstract names.
    fn needs_spare_network(&self, policy: &Policy) -> bool {
        !self.has_open_socket_paths(policy)
            && self.version() < SIGNALS_AND_ABSTRACT_SOCKETS
            && policy.net != Net::None
    }

    pub fn duties(&self, policy: &Policy) -> Duties {
        let (version, has_tree) = (self.version(), self.namespaces.is_ok());
        let has_pids = self.has_pid_namespace();
        [
            (Duties::METADATA, !has_tree || policy.held.iter().any(|held| held.is_exposed)),
            (Duties::ENTRIES, !has_tree && version > 0 && !policy.pins.is_empty()),
            (Duties::TERMINALS, !has_tree && version > 0),
            (Duties::SCHEDULING, !has_pids),
            (Duties::SIGNALS, !has_pids && version < SIGNALS_AND_ABSTRACT_SOCKETS),
            (Duties::CONNECT, self.has_open_socket_paths(policy)),
            (Duties::SOCKETS, self.needs_spare_network(policy) && self.spare_network.is_ok()),
        ]
        .into_iter()
        .filter_map(|(duty, is_needed)| is_needed.then_some(duty))
        .collect()
    }

    /// Why there is no wall at all, if nothing keeps a guest from the user's files.
    pub fn absence(&self) -> Option<String> {
        let (Err(namespaces), Err(landlock)) = (&self.namespaces, &self.landlock) else {
            return None;
        };
        Some(format!(
            "there are no namespaces ({namespaces}) and there is no Landlock ({landlock})"
        ))
    }

    /// One phrase for each layer that is missing or too old, with what that leaves open under this policy.
    pub fn gaps(&self, policy: &Policy) -> Vec<String> {
        let (version, has_namespaces) = (self.version(), self.namespaces.is_ok());
        let has_ports = matches!(policy.net, Net::Ports { .. });
        let has_own_network = has_namespaces && policy.net == Net::None;
        let has_size = policy.openings.iter().any(|it| matches!(it.access, Access::Tmpfs(Some(_))));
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
        let holds_read_only = policy.held.iter().any(|held| held.is_read_only);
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
            is_bare: false,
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
        assert_eq!([duties(false, 9), duties(false, 6)], [always, always | Duties::CONNECT]);
        assert_eq!(duties(false, 4), always | Duties::CONNECT | Duties::SIGNALS);
    }
}
