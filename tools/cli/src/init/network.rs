//! The ports that a traced run used.

use std::collections::{BTreeSet, HashSet};

use crate::trace::{Call, Phase};

#[derive(Default)]
pub(super) struct Network {
    bind: BTreeSet<u16>,
    connect: BTreeSet<u16>,
    uses_udp: bool,
    /// Whether it listened on a port that the host picked, which no list can name.
    listens_anywhere: bool,
    /// By pid and fd.
    datagram_sockets: HashSet<(i32, Option<i64>)>,
    unnumbered_sockets: HashSet<(i32, Option<i64>)>,
}

impl Network {
    pub fn add(&mut self, pid: i32, call: &Call) {
        let socket = || (pid, call.args["fd"].as_i64());
        if call.phase == Phase::Entry {
            return;
        }
        if call.name == "socket" && call.error.is_none() {
            let socket = (pid, call.result);
            self.datagram_sockets.remove(&socket);
            self.unnumbered_sockets.remove(&socket);
            match (call.makes_ip_socket(), call.has("SOCK_DGRAM")) {
                (true, true) => self.datagram_sockets.insert(socket),
                (true, false) => self.unnumbered_sockets.insert(socket),
                (false, _) => false,
            };
        } else if call.name == "listen" {
            self.listens_anywhere |= self.unnumbered_sockets.contains(&socket());
        } else if let Some((_, port)) = call.endpoint() {
            if self.datagram_sockets.contains(&socket()) {
                self.uses_udp = true;
            } else if call.name != "bind" {
                self.connect.insert(port);
            } else {
                self.bind.insert(port);
                if port != 0 {
                    self.unnumbered_sockets.remove(&socket());
                }
            }
        }
    }

    /// The manifest's lines.
    pub fn lines(&self) -> String {
        let list = |key, ports: &BTreeSet<u16>| {
            (!ports.is_empty()).then(|| format!("{key} = {:?}", Vec::from_iter(ports)))
        };
        let rules = [
            list("bind", &self.bind),
            list("connect", &self.connect),
            self.uses_udp.then(|| "udp = true".into()),
        ];
        let rules: Vec<_> = rules.into_iter().flatten().collect();
        if self.listens_anywhere {
            "# It listened on a port that the host picked, so no list of ports will do.\nsedge.net = \"host\"\n".into()
        } else if rules.is_empty() {
            "# It used no network.\nsedge.net = \"none\"\n".into()
        } else {
            format!("# The ports that it used.\nsedge.net = {{ {} }}\n", rules.join(", "))
        }
    }
}
