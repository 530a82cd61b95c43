//! Where an image comes from, spelled as for skopeo. See containers-transports(5).

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::digest::Digest;
use crate::error::{Error, Result};

/// The registry of a name that has none.
pub const DOCKER_HUB: &str = "docker.io";

/// Those of skopeo's transports that would otherwise be taken for a name on Docker Hub.
const OTHER_TRANSPORTS: [&str; 6] =
    ["containers-storage", "dir", "docker-daemon", "ostree", "sif", "tarball"];

/// An image's place. Its paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    /// `oci:DIR[:TAG]`.
    Layout(PathBuf, Option<String>),
    /// `oci-archive:FILE[:TAG]`.
    OciArchive(PathBuf, Option<String>),
    /// `docker-archive:FILE[:REF]`, where `REF` is a name or `@N`.
    DockerArchive(PathBuf, Option<String>),
    /// `docker://NAME`, or only `NAME`.
    Registry(Name),
}

/// A name in a registry, with Docker's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// A host, perhaps with a port.
    pub registry: String,
    /// As in `library/python`.
    pub repository: String,
    /// Which of the repository's images.
    pub version: Version,
}

/// What picks an image in a repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    /// It can move.
    Tag(String),
    /// Of a manifest or an index.
    Digest(Digest),
}

impl Version {
    /// As a registry's URLs have it.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Tag(tag) => tag,
            Self::Digest(digest) => digest.as_str(),
        }
    }
}

fn is_tag(tag: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=128).contains(&tag.len()) && !tag.starts_with(['.', '-']) && tag.bytes().all(is_allowed)
}

fn is_component(text: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_separator = |it: &str| matches!(it, "." | "_" | "__") || it.bytes().all(|it| it == b'-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_separator)
}

fn is_registry(text: &str) -> bool {
    let host = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) if !port.starts_with('+') && port.parse::<u16>().is_ok() => host,
        Some(_) => return false,
        None => text,
    };
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(Version::Digest(digest.parse()?))),
            None => (text, None),
        };
        let (rest, tag) =
            rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, "latest"));
        let names_host = |first: &str| {
            first == "localhost"
                || first.contains(|it: char| ".:".contains(it) || it.is_uppercase())
        };
        let (registry, path) = rest
            .split_once('/')
            .filter(|(first, _)| names_host(first))
            .unwrap_or((DOCKER_HUB, rest));
        if !is_registry(registry) {
            return Err(format!("{registry:?} is not a host with an optional port"));
        } else if path.len() > 255 || !path.split('/').all(is_component) {
            return Err(
                "a repository's name has up to 255 lower-case letters and digits, with . _ - \
                 and / between them"
                    .into(),
            );
        } else if !is_tag(tag) {
            return Err(
                "a tag has 1 to 128 letters, digits and _ . -, and no . or - in front".into()
            );
        }
        let registry = match registry.to_ascii_lowercase() {
            host if host == "index.docker.io" => DOCKER_HUB.into(),
            host => host,
        };
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let version = digest.unwrap_or_else(|| Version::Tag(tag.into()));
        Ok(Self { registry, repository: format!("{library}{path}"), version })
    }
}

fn parse(text: &str) -> Result<Reference, String> {
    let (transport, rest) = text.split_once(':').unwrap_or_default();
    let make = match transport {
        "oci" => Reference::Layout,
        "oci-archive" => Reference::OciArchive,
        "docker-archive" => Reference::DockerArchive,
        _ if OTHER_TRANSPORTS.contains(&transport) => {
            return Err(format!(
                "Sedge cannot read {transport}:; `skopeo copy` can write it to oci:DIR:TAG"
            ));
        }
        _ if text.starts_with(['/', '.']) => {
            return Err("before a path, write oci:, oci-archive: or docker-archive:. An unpacked \
                 tree goes with --root"
                .into());
        }
        _ if rest.starts_with("//") && transport != "docker" => {
            return Err(format!("a name has no {transport}:// in front"));
        }
        _ => {
            return text.strip_prefix("docker://").unwrap_or(text).parse().map(Reference::Registry);
        }
    };
    let (path, tag) = rest.split_once(':').unwrap_or((rest, ""));
    if path.is_empty() {
        return Err(format!("a path must follow {transport}:"));
    }
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    Ok(make(path.components().collect(), Some(tag.to_owned()).filter(|tag| !tag.is_empty())))
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).map_err(|why| Error::Image(format!("{text:?} names no image: {why}")))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registry, repository, version } = self;
        let sign = if matches!(version, Version::Tag(_)) { ':' } else { '@' };
        write!(to, "{registry}/{repository}{sign}{}", version.as_str())
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (transport, path, tag) = match self {
            Self::Layout(path, tag) => ("oci", path, tag),
            Self::OciArchive(path, tag) => ("oci-archive", path, tag),
            Self::DockerArchive(path, tag) => ("docker-archive", path, tag),
            Self::Registry(name) => return name.fmt(to),
        };
        write!(to, "{transport}:{}", path.display())?;
        tag.iter().try_for_each(|tag| write!(to, ":{tag}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_get_their_defaults() {
        let digest = Digest::of(b"");
        for (text, whole) in [
            ("python", "docker.io/library/python:latest"),
            ("docker:dind", "docker.io/library/docker:dind"),
            ("docker://index.docker.io/python:3.12", "docker.io/library/python:3.12"),
            ("a/b__c--d.e", "docker.io/a/b__c--d.e:latest"),
            ("localhost/a", "localhost/a:latest"),
            ("Host:5000/a/b:V_1", "host:5000/a/b:V_1"),
            ("[::1]:5000/a", "[::1]:5000/a:latest"),
            (&format!("a.b/c:1@{digest}"), &format!("a.b/c@{digest}")),
            ("oci:/a/./b/:", "oci:/a/b"),
            ("oci-archive:/a:b:c", "oci-archive:/a:b:c"),
            ("docker-archive:/a:@1", "docker-archive:/a:@1"),
        ] {
            assert_eq!(parse(text).unwrap().to_string(), whole);
            assert_eq!(parse(text), parse(whole));
        }
    }

    #[test]
    fn what_could_change_a_url_is_refused() {
        let names = ["", "A", "a/../b", "a//b", "a?b", "a:b#c", "a:", "a@sha256:0", "a_.b", "a-"];
        let hosts = ["u@h.i/a", "h:99999/a", "h.:1/a", "[h]:1/a", "https://h/a", "docker://"];
        for text in names.into_iter().chain(hosts).chain(["oci:", "./tree", "dir:a"]) {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
