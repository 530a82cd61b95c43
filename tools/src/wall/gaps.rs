//! Which layers are up, and what gets through for want of the others.

use sedge_manifest::{Confinement, Net};

use super::openings::{self, Access};
use super::{Policy, landlock};
use crate::output::Outcome;

/// Names layers to leave out, with commas between them.
pub const WITHOUT: &str = "SEDGE_WITHOUT";

/// An error says why a layer is missing.
pub struct Layers {
    pub privileges: Result<(), String>,
    pub namespaces: Result<(), String>,
    /// With the version of its ABI.
    pub landlock: Result<u32, String>,
    pub seccomp: Result<(), String>,
    /// The entrypoint runs without the LibOS.
    pub is_bare: bool,
}

impl Layers {
    /// The layers to try.
    pub fn wanted(confinement: Confinement) -> Outcome<Self> {
        const NAMES: [&str; 5] = ["privileges", "namespaces", "landlock", "seccomp", "libos"];
        let list = std::env::var_os(WITHOUT).unwrap_or_default();
        let list = list.to_string_lossy();
        let names: Vec<_> = list.split(',').filter(|name| !name.is_empty()).collect();
        if let Some(name) = names.iter().find(|name| !NAMES.contains(name)) {
            return Err(format!("{WITHOUT} names {name:?}; use {}", NAMES.join(", ")).into());
        }
        let [privileges, namespaces, landlock, seccomp, _] = NAMES.map(|name| {
            let is_on = confinement != Confinement::Off && !names.contains(&name);
            if is_on { Ok(()) } else { Err(format!("left out by {WITHOUT}")) }
        });
        let landlock = landlock.and_then(|()| landlock::version());
        Ok(Self { privileges, namespaces, landlock, seccomp, is_bare: names.contains(&"libos") })
    }

    /// One phrase for each layer that is missing or too old, with what follows for this policy.
    pub fn gaps(&self, policy: &Policy) -> Vec<String> {
        let version = *self.landlock.as_ref().unwrap_or(&0);
        let (has_namespaces, openings) = (self.namespaces.is_ok(), &policy.openings);
        let has_ports = matches!(policy.net, Net::Ports { .. });
        let has_own_network = has_namespaces && policy.net == Net::None;
        let has_size = openings.iter().any(|opening| matches!(opening.access, Access::Tmpfs(_)));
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
            let effects = [
                (true, "the metadata of files outside the mounts"),
                (true, "your other terminals"),
                (version < 9, "Unix sockets outside the mounts"),
                (openings::has_nested_read_only(openings), "a read-only mount in a writable one"),
                (has_size, "the size of a tmpfs"),
            ];
            add(format!("there are no namespaces ({reason})"), &effects);
        }
        let cause = match &self.landlock {
            Ok(version) => format!("Landlock has only version {version}"),
            Err(reason) => format!("there is no Landlock ({reason})"),
        };
        let effects = [
            (version == 0 && !has_namespaces, "files outside the mounts"),
            (version == 2 && !has_namespaces, "files against truncation"),
            (version == 0, "other processes' memory"),
            (version < 4 && has_ports, "TCP ports"),
            (version < 6, "other processes against signals"),
            (version < 6 && !has_own_network, "abstract Unix sockets"),
        ];
        add(cause, &effects);
        if let Err(reason) = &self.seccomp {
            let effects = [
                (true, "the host's other syscalls"),
                (true, "the terminal's input"),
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

    fn gaps(version: u32, net: Net) -> Vec<String> {
        let (privileges, namespaces, seccomp) = (Ok(()), Ok(()), Ok(()));
        let layers =
            Layers { privileges, namespaces, landlock: Ok(version), seccomp, is_bare: false };
        layers.gaps(&Policy { net, ..Policy::default() })
    }

    #[test]
    fn an_old_landlock_is_blamed_only_for_what_the_policy_needs() {
        assert!(gaps(6, Net::Host).is_empty());
        let signals =
            "Landlock has only version 3, so nothing guards other processes against signals";
        assert_eq!(gaps(3, Net::None), [signals]);
        let ports = Net::Ports { bind: vec![], connect: vec![], udp: false };
        assert!(gaps(3, ports.clone())[0].contains("TCP ports"));
        assert!(!gaps(4, ports)[0].contains("TCP ports"));
    }
}
