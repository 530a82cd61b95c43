//! The ways out of a private network, and into it: `sedge.allow` and `sedge.publish`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// What is wrong with a value, and what to write instead.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct BadValue {
    pub problem: String,
    pub fix: String,
}

pub(crate) fn bad<T>(problem: impl Into<String>, fix: impl Into<String>) -> Result<T, BadValue> {
    Err(BadValue { problem: problem.into(), fix: fix.into() })
}

/// `HOST:PORT`: where the guest may connect to by TCP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub host: Host,
    pub ports: RangeInclusive<u16>,
}

/// Names are in lower case, and have no final dot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    /// `*`: every name, and every public address.
    Any,
    Name(String),
    /// `*.domain`: the names below it, at any depth.
    Below(String),
    /// An address or a range. `localhost` stands for `127.0.0.1`.
    Range(IpNet),
}

/// Whether DNS could hold this name, and it reads the same everywhere.
pub fn is_host_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_label = |label: &str| (1..64).contains(&label.len()) && label.bytes().all(is_plain);
    name.len() < 254 && name.split('.').all(is_label)
}

impl Host {
    /// `name` is in lower case.
    pub fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Name(own) => own == name,
            Self::Below(domain) => name.strip_suffix(domain).is_some_and(|it| it.ends_with('.')),
            Self::Range(_) => false,
        }
    }
}

impl FromStr for Host {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_numeric = bare.contains(['/', ':'])
            || !bare.is_empty() && bare.bytes().all(|it| it.is_ascii_digit() || it == b'.');
        match (bare.parse::<IpAddr>(), bare.parse::<IpNet>()) {
            (Ok(address), _) => Ok(Self::Range(address.to_canonical().into())),
            (_, Ok(range)) => Ok(Self::Range(range.trunc())),
            _ if is_numeric => bad(
                format!("{text:?} is no address or range"),
                "write it as 192.0.2.7, 10.0.0.0/8 or [2001:db8::/32]",
            ),
            _ if name == "*" => Ok(Self::Any),
            _ if name == "localhost" => Ok(Self::Range(IpAddr::from(Ipv4Addr::LOCALHOST).into())),
            _ if is_host_name(&name) => Ok(Self::Name(name)),
            _ => match name.strip_prefix("*.").filter(|domain| is_host_name(domain)) {
                Some(domain) => Ok(Self::Below(domain.into())),
                None => bad(
                    format!("{text:?} is no host name"),
                    "write a name in ASCII (xn-- for others), or *.DOMAIN for all below a domain",
                ),
            },
        }
    }
}

fn port(text: &str) -> Result<u16, BadValue> {
    match text.parse() {
        Ok(port @ 1..) => Ok(port),
        _ => bad(format!("{text:?} is no port"), "write a number from 1 to 65535"),
    }
}

impl FromStr for Exit {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let text = text.trim();
        if let Some((scheme, rest)) = text.split_once("://") {
            let host = rest.split(['/', '?']).next().and_then(|it| it.rsplit('@').next());
            let (host, usual) = (host.unwrap_or_default(), if scheme == "http" { 80 } else { 443 });
            let port = if host.contains(':') { String::new() } else { format!(":{usual}") };
            return bad("an exit is a host and a port, and no URL", format!("write {host}{port}"));
        }
        let Some((host, ports)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return bad(
                format!("{text:?} has no port"),
                format!("write {text}:443, or {text}:* for all"),
            );
        };
        if host.contains(':') && !host.starts_with('[') {
            return bad("an IPv6 address needs brackets", "write it as [2001:db8::1]:443");
        }
        let ports = match ports.split_once('-') {
            _ if ports == "*" => 1..=u16::MAX,
            // Nothing listens there, so this allows lookups alone.
            _ if ports == "0" => 0..=0,
            Some((first, last)) => port(first)?..=port(last)?,
            None => port(ports)?..=port(ports)?,
        };
        if ports.is_empty() {
            return bad("the range of ports is empty", "write the lower one first");
        }
        Ok(Self { host: host.parse()?, ports })
    }
}

/// `[ADDRESS:]HOST_PORT:GUEST_PORT`: a TCP port of the guest's that the host can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub host: SocketAddr,
    pub guest_port: u16,
}

impl Published {
    /// A guest's listener becomes the host's, so each end can be named once.
    pub fn check_against(&self, earlier: &[Self]) -> Result<(), BadValue> {
        match earlier.iter().find(|it| it.guest_port == self.guest_port || it.host == self.host) {
            Some(other) => {
                bad(format!("{self} shares a port with {other}"), "publish each port once")
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.guest_port)
    }
}

impl FromStr for Published {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let text = text.trim();
        let Some((host, guest)) = text.strip_suffix("/tcp").unwrap_or(text).rsplit_once(':') else {
            return bad(
                format!("{text:?} is one port"),
                format!("write the host's and the guest's, as {text}:{text}"),
            );
        };
        let (address, host_port) = host.rsplit_once(':').unwrap_or(("localhost", host));
        let address = match address.parse() {
            Ok(Host::Range(one)) if one.prefix_len() == one.max_prefix_len() => one.addr(),
            _ => {
                return bad(
                    format!("{address:?} is no address"),
                    "write one of the host's, or 0.0.0.0 or [::] for all",
                );
            }
        };
        Ok(Self { host: (address, port(host_port)?).into(), guest_port: port(guest)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exits_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Exit>().map(|it| (it.host, it.ports));
        let range = |text: &str| Host::Range(text.parse().unwrap());
        assert_eq!(read(" PyPI.org.:443"), Ok((Host::Name("pypi.org".into()), 443..=443)));
        assert_eq!(read("*.a.test:*"), Ok((Host::Below("a.test".into()), 1..=65535)));
        assert_eq!(read("10.1.2.3/8:80-90"), Ok((range("10.0.0.0/8"), 80..=90)));
        assert_eq!(read("[::ffff:10.0.0.1]:1"), Ok((range("10.0.0.1/32"), 1..=1)));
        assert_eq!(read("localhost:5"), Ok((range("127.0.0.1/32"), 5..=5)));
        assert_eq!(read("https://u:p@a.test/simple").unwrap_err().fix, "write a.test:443");
        for wrong in
            ["", ":80", "a.test", "a:0-9", "a:9-8", "::1:80", "[::1]", "10.0.0:80", "a*.b:1", "é:1"]
        {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_domain_holds_only_the_names_below_it() {
        let names = ["x.a.test", "x.y.a.test", "a.test", "xa.test", "a.test.x"];
        let domain = Host::Below("a.test".into());
        assert_eq!(names.map(|name| domain.has_name(name)), [true, true, false, false, false]);
    }

    #[test]
    fn a_port_is_published_on_loopback_unless_an_address_is_given() {
        let read = |text: &str| text.parse::<Published>().ok().map(|it| it.to_string());
        assert_eq!(read("8080:80/tcp").unwrap(), "127.0.0.1:8080:80");
        assert_eq!(read("[::]:1:2").unwrap(), "[::]:1:2");
        assert_eq!(
            ["80", "a.test:1:2", "1:2/udp", "10.0.0.0/8:1:2"].map(read),
            [const { None }; 4]
        );
    }
}
