//! Which addresses a guest may reach, and what it has been refused.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sedge_manifest::{Exit, Host};

use crate::ending::Refusal;

/// A guest can make up any number of names and addresses.
const MOST_REFUSALS: usize = 256;
const MOST_ADDRESSES: usize = 1 << 16;
const MOST_NAMES: usize = 64;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Refusals {
    all: Mutex<Vec<Refusal>>,
    /// Is given each the first time.
    tell: Box<dyn Fn(&Refusal) + Send + Sync>,
}

impl Refusals {
    pub fn new(tell: impl Fn(&Refusal) + Send + Sync + 'static) -> Self {
        Self { all: Mutex::default(), tell: Box::new(tell) }
    }

    pub fn list(&self) -> Vec<Refusal> {
        lock(&self.all).clone()
    }

    fn add(&self, what: String, allow: String) {
        let mut all = lock(&self.all);
        if let Some(known) = all.iter_mut().find(|known| known.what == what) {
            known.count += 1;
        } else if all.len() < MOST_REFUSALS {
            let new = Refusal { what, allow, count: 1 };
            all.push(new.clone());
            drop(all);
            (self.tell)(&new);
        }
    }
}

/// How close to the host an address is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Loopback,
    /// Clouds hand out a machine's credentials there.
    Link,
    Private,
    Public,
}

fn scope(address: IpAddr) -> Scope {
    match address.to_canonical() {
        IpAddr::V4(address) => match address.octets() {
            [0 | 127, ..] => Scope::Loopback,
            [169, 254, ..] => Scope::Link,
            [10 | 224.., ..] | [172, 16..32, ..] | [192, 168, ..] | [192, 0, 0, _] => {
                Scope::Private
            }
            [100, 64..128, ..] | [198, 18..20, ..] => Scope::Private,
            _ => Scope::Public,
        },
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Scope::Loopback,
            [0xfe80..0xfec0, ..] => Scope::Link,
            // NAT64 leads to the IPv4 address at the end.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                scope(Ipv4Addr::from(address.to_bits() as u32).into())
            }
            [0x2000..0x4000, ..] => Scope::Public,
            _ => Scope::Private,
        },
    }
}

/// Whether an allowed name may lead to `address` when that is not allowed itself.
pub fn is_public(address: IpAddr) -> bool {
    scope(address) == Scope::Public
}

/// Whether `host` stands for `address` by its number. A range such as `0.0.0.0/0` is meant for other machines.
fn names_address(host: &Host, address: IpAddr) -> bool {
    match (host, scope(address)) {
        (Host::Any, scope) => scope == Scope::Public,
        (Host::Range(range), Scope::Public | Scope::Private) => range.contains(&address),
        (Host::Range(range), near) => {
            range.contains(&address) && [range.network(), range.broadcast()].map(scope) == [near; 2]
        }
        _ => false,
    }
}

pub struct Exits {
    allowed: Vec<Exit>,
    /// The names that the guest has been given each address for.
    answered: Mutex<BTreeMap<IpAddr, BTreeSet<String>>>,
    refusals: Arc<Refusals>,
}

impl Exits {
    pub fn new(allowed: Vec<Exit>, refusals: Arc<Refusals>) -> Self {
        Self { allowed, answered: Mutex::default(), refusals }
    }

    pub fn allows(&self, to: SocketAddr) -> bool {
        let answered = lock(&self.answered);
        let names = answered.get(&to.ip()).filter(|_| is_public(to.ip()));
        let leads_there = |host: &Host| {
            names_address(host, to.ip())
                || names.is_some_and(|names| names.iter().any(|name| host.has_name(name)))
        };
        self.allowed.iter().any(|exit| exit.ports.contains(&to.port()) && leads_there(&exit.host))
    }

    /// Like [`Self::allows`], and notes a refusal.
    pub fn admit(&self, to: SocketAddr) -> bool {
        let is_allowed = self.allows(to);
        if !is_allowed {
            let name = lock(&self.answered).get(&to.ip()).and_then(|names| names.first().cloned());
            let named = name.map_or(to.to_string(), |name| format!("{name}:{}", to.port()));
            let allow = if is_public(to.ip()) { named.clone() } else { to.to_string() };
            self.refusals.add(format!("a connection to {named}"), allow);
        }
        is_allowed
    }

    /// Whether the guest may look `name` up. A refusal is noted, with the likeliest port.
    pub fn admit_name(&self, name: &str) -> bool {
        let is_allowed = self.allowed.iter().any(|exit| exit.host.has_name(name));
        if !is_allowed {
            self.refusals.add(format!("the name {name}"), format!("{name}:443"));
        }
        is_allowed
    }

    /// Those of an allowed name's addresses that the guest is told, and may then reach.
    pub fn admit_addresses(&self, name: &str, found: &[IpAddr]) -> Vec<IpAddr> {
        let is_allowed = |&address: &IpAddr| {
            is_public(address) || self.allowed.iter().any(|exit| names_address(&exit.host, address))
        };
        let given: Vec<_> = found.iter().map(IpAddr::to_canonical).filter(is_allowed).collect();
        let exit = self.allowed.iter().find(|exit| exit.host.has_name(name));
        if let ([], [address, ..], Some(exit)) = (&given[..], found, exit) {
            let port = if exit.ports.contains(&443) { 443 } else { *exit.ports.start() };
            let what = format!("the name {name}, since its address {address} is not public");
            self.refusals.add(what, SocketAddr::from((*address, port)).to_string());
        }
        let mut answered = lock(&self.answered);
        if answered.len() >= MOST_ADDRESSES {
            answered.clear();
        }
        for &address in &given {
            let names = answered.entry(address).or_default();
            if names.len() >= MOST_NAMES {
                names.pop_last();
            }
            names.insert(name.into());
        }
        given
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exits(allowed: &[&str]) -> Exits {
        Exits::new(
            allowed.iter().map(|exit| exit.parse().unwrap()).collect(),
            Arc::new(Refusals::new(|_| ())),
        )
    }

    fn reaches<const N: usize>(exits: &Exits, all: [&str; N]) -> [bool; N] {
        all.map(|to| exits.admit(to.parse().unwrap()))
    }

    #[test]
    fn a_name_opens_its_own_ports_at_its_public_addresses() {
        let exits = exits(&["a.test:443", "b.test:80"]);
        assert_eq!(reaches(&exits, ["192.0.2.1:443"]), [false]);
        let found = [
            "192.0.2.1",
            "10.0.0.1",
            "127.0.0.1",
            "169.254.1.1",
            "::ffff:127.0.0.1",
            "64:ff9b::a00:1",
            "fd00::1",
        ];
        assert_eq!(exits.admit_addresses("a.test", &found.map(|it| it.parse().unwrap())).len(), 1);
        assert_eq!(
            reaches(&exits, ["192.0.2.1:443", "192.0.2.1:80", "10.0.0.1:443"]),
            [true, false, false]
        );
        let needed: Vec<_> = exits.refusals.list().into_iter().map(|it| it.allow).collect();
        assert_eq!(needed, ["192.0.2.1:443", "a.test:80", "10.0.0.1:443"]);
    }

    #[test]
    fn the_host_and_its_link_are_reached_only_when_they_are_named() {
        let all = ["192.0.2.1:1", "10.0.0.1:1", "127.0.0.1:1", "169.254.1.1:1", "[::1]:1"];
        assert_eq!(reaches(&exits(&["*:*"]), all), [true, false, false, false, false]);
        assert_eq!(
            reaches(&exits(&["0.0.0.0/0:*", "[::/0]:*"]), all),
            [true, true, false, false, false]
        );
        assert_eq!(
            reaches(&exits(&["127.0.0.0/8:1", "169.254.1.1:1"]), all),
            [false, false, true, true, false]
        );
    }
}
