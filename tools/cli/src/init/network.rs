//! The hosts and ports that a traced run used.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use sedge_manifest::is_host_name;
use simple_dns::Packet;
use simple_dns::rdata::RData;

use crate::trace::{Call, Phase};

const DNS: u16 = 53;

#[derive(Default)]
pub(super) struct Network {
    bind: BTreeSet<u16>,
    /// Each with the name that had last led to its address.
    connect: BTreeSet<(SocketAddr, Option<String>)>,
    names: BTreeMap<IpAddr, String>,
    lookups: BTreeSet<(String, IpAddr)>,
    /// Whether it sent datagrams to another machine, besides those that look names up. No exit carries them.
    sends_datagrams: bool,
    /// Whether it listened on a port that the host picked, which no list can name.
    listens_anywhere: bool,
    /// By pid and fd.
    sockets: HashMap<(i32, Option<i64>), Socket>,
}

#[derive(Default)]
struct Socket {
    is_datagram: bool,
    has_port: bool,
    /// Whether it is connected to another machine, and not to a name server.
    leads_out: bool,
}

fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified()
}

impl Network {
    pub fn add(&mut self, pid: i32, call: &Call) {
        if call.phase == Phase::Entry {
            return;
        } else if call.name == "socket" && call.makes_ip_socket() {
            self.sockets.insert(
                (pid, call.result),
                Socket { is_datagram: call.has("SOCK_DGRAM"), ..Socket::default() },
            );
            return;
        }
        let key = (pid, call.args["fd"].as_i64());
        let mut unknown = Socket { has_port: true, ..Socket::default() };
        let socket = self.sockets.get_mut(&key).unwrap_or(&mut unknown);
        let endpoint = call.endpoint().and_then(|(host, port)| {
            Some(SocketAddr::new(host.parse::<IpAddr>().ok()?.to_canonical(), port))
        });
        let leads_out =
            endpoint.map_or(socket.leads_out, |to| to.port() != DNS && !is_local(to.ip()));
        match (&*call.name, endpoint) {
            ("close", _) => _ = self.sockets.remove(&key),
            ("listen", _) => self.listens_anywhere |= !socket.has_port,
            // The C library connects one to each address of a name, to sort those.
            ("connect", _) if socket.is_datagram => socket.leads_out = leads_out,
            ("sendto" | "sendmsg" | "sendmmsg" | "write", _) if socket.is_datagram => {
                self.sends_datagrams |= leads_out
            }
            ("bind", Some(own)) if !socket.is_datagram && own.port() != 0 => {
                socket.has_port = true;
                self.bind.insert(own.port());
            }
            ("connect" | "sendto", Some(to)) if to.port() != DNS && to.port() != 0 => {
                self.connect.insert((to, self.names.get(&to.ip()).cloned()));
            }
            _ => {}
        }
    }

    pub fn add_lookup(&mut self, message: &[u8]) {
        let Ok(packet) = Packet::parse(message) else { return };
        let name = packet
            .questions
            .first()
            .map(|question| question.qname.to_string().to_ascii_lowercase());
        let Some(name) = name.filter(|name| is_host_name(name)) else { return };
        for answer in &packet.answers {
            let address = match &answer.rdata {
                RData::A(record) => Ipv4Addr::from(record.address).into(),
                RData::AAAA(record) => Ipv6Addr::from(record.address).into(),
                _ => continue,
            };
            self.names.insert(address, name.clone());
            self.lookups.insert((name.clone(), address));
        }
    }

    fn exits(&self) -> BTreeSet<String> {
        let mut exits = BTreeSet::new();
        for (to, name) in &self.connect {
            if is_local(to.ip())
                && (self.bind.contains(&to.port()) || self.listens_anywhere && to.port() >= 32768)
            {
                continue;
            }
            exits.extend(name.iter().map(|name| format!("{name}:{}", to.port())));
            if name.is_none() || !sedge_runtime::is_public(to.ip()) {
                exits.insert(if to.ip().is_unspecified() {
                    format!("localhost:{}", to.port())
                } else {
                    to.to_string()
                });
            }
        }
        let is_used = |name| self.connect.iter().any(|(_, used)| used.as_ref() == Some(name));
        for (name, address) in self.lookups.iter().filter(|(name, _)| !is_used(name)) {
            exits.insert(format!("{name}:0"));
            let near = Some(*address).filter(|&it| !sedge_runtime::is_public(it));
            exits.extend(near.map(|address| SocketAddr::new(address, 0).to_string()));
        }
        exits
    }

    /// The manifest's lines.
    pub fn lines(&self) -> String {
        if self.sends_datagrams && self.listens_anywhere {
            return "# It used UDP, and listened on a port that the host picked.\nsedge.net = \"host\"\n".into();
        } else if self.sends_datagrams {
            let (bind, connect) = (
                Vec::from_iter(&self.bind),
                BTreeSet::from_iter(self.connect.iter().map(|(to, _)| to.port())),
            );
            let connect = Vec::from_iter(connect);
            return format!(
                "# It used UDP, which takes the host's network.\nsedge.net = {{ bind = {bind:?}, connect = {connect:?}, udp = true }}\n"
            );
        }
        let (exits, mut text) = (Vec::from_iter(self.exits()), String::new());
        if !exits.is_empty() {
            text = format!(
                "# It has a private network, with the exits that it used.\nsedge.allow = {exits:?}\n"
            );
        }
        if !self.bind.is_empty() {
            let ports = Vec::from_iter(self.bind.iter().map(|port| format!("{port}:{port}")));
            text += &format!(
                "# The host reaches these ports on its loopback. For other machines, put 0.0.0.0: before one.\nsedge.publish = {ports:?}\n"
            );
        }
        match self.listens_anywhere {
            true => {
                text + "# It listened on a port that the host picked, which only its own processes can reach.\nsedge.net = \"none\"\n"
            }
            false if text.is_empty() => "# It used no network.\nsedge.net = \"none\"\n".into(),
            false => text,
        }
    }
}
