//! The guest's host name, and the files by which it looks names up: the `/etc/resolv.conf` of
//! `sys.enable_extra_runtime_domain_names_conf` or of a gateway, and an image's `/etc/hosts` and `/etc/resolv.conf`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;

use sedge_libos::config::MountSpec;
use sedge_manifest::{Manifest, Net};

use crate::error::{Result, cannot};
use crate::host::path_bytes;
use crate::instance::InstanceDirectory;

const PATH: &str = "/etc/resolv.conf";
const HOSTS: &str = "/etc/hosts";
const OPTIONS: [&str; 4] = ["edns0", "inet6", "rotate", "use-vc"];

pub fn hostname(manifest: &Manifest) -> Vec<u8> {
    match &manifest.sedge.hostname {
        Some(name) => name.clone().into_bytes(),
        None if manifest.sys.host_domain_names => {
            rustix::system::uname().nodename().to_bytes().to_vec()
        }
        None => b"localhost".to_vec(),
    }
}

/// A missing file is empty.
fn read_from_host(path: &str) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| cannot("read the host's", path.as_ref(), error)),
    }
}

/// An image knows nothing of the network that it runs in. These files are the instance's own, so
/// the guest may change them, and they are not among its changes. Another mount goes before them.
pub fn mounts_in_image(
    manifest: &Manifest,
    directory: &InstanceDirectory,
    index: usize,
) -> Result<Vec<MountSpec>> {
    let (mut specs, has_network) = (Vec::new(), manifest.sedge.net != Net::None);
    let is_images = |path: &str| {
        manifest.fs.root.is_image() && manifest.fs.mount_of(path.as_ref()) == &manifest.fs.root
    };
    let mut add = |path: &str, content: Vec<u8>| {
        let file = directory.make_tmpfs(index + specs.len())?.join("file");
        let written = File::create(&file).and_then(|mut file| {
            file.write_all(&content)
                .and_then(|()| file.set_permissions(Permissions::from_mode(0o644)))
        });
        specs.push(MountSpec::tmpfs(path, path_bytes(&file)));
        written.map_err(|error| cannot("write", &file, error))
    };
    if is_images(HOSTS) {
        let mut hosts =
            b"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n".to_vec();
        let name = hostname(manifest);
        if name != b"localhost" && name.iter().all(u8::is_ascii_graphic) {
            hosts.extend([b"127.0.1.1\t", &name[..], b"\n"].concat());
        }
        if has_network {
            hosts.extend(read_from_host(HOSTS)?);
        }
        add(HOSTS, hosts)?;
    }
    if has_network && !manifest.sys.host_domain_names && is_images(PATH) {
        add(PATH, read_from_host(PATH)?)?;
    }
    Ok(specs)
}

/// `index` is the place that the mount will have.
pub fn mount(
    manifest: &Manifest,
    directory: &InstanceDirectory,
    index: usize,
) -> Result<Option<MountSpec>> {
    let filtered = || Result::<_>::Ok(filter(&String::from_utf8_lossy(&read_from_host(PATH)?)));
    manifest.sys.host_domain_names.then(|| fixed(&filtered()?, directory, index)).transpose()
}

/// It covers any other.
pub fn mount_for_gateway(
    manifest: &Manifest,
    directory: &InstanceDirectory,
    index: usize,
) -> Result<Option<MountSpec>> {
    manifest
        .sedge
        .has_gateway()
        .then(|| fixed("nameserver 127.0.0.1\n", directory, index))
        .transpose()
}

fn fixed(content: &str, directory: &InstanceDirectory, index: usize) -> Result<MountSpec> {
    let file = directory.make_tmpfs(index)?.join("resolv.conf");
    let written = fs::write(&file, content)
        .and_then(|()| fs::set_permissions(&file, Permissions::from_mode(0o644)));
    written.map_err(|error| cannot("write", &file, error))?;
    Ok(MountSpec { read_only: true, immutable: true, ..MountSpec::tmpfs(PATH, path_bytes(&file)) })
}

/// Keeps the name servers, the last search list, and the options that Gramine keeps.
fn filter(host: &str) -> String {
    let (mut lines, mut search, mut options) = (Vec::new(), None, Vec::new());
    for line in host.lines() {
        let words: Vec<_> =
            line.split(['#', ';']).take(1).flat_map(str::split_whitespace).collect();
        match words[..] {
            ["nameserver", address, ..] if is_address(address) => {
                lines.push(format!("nameserver {address}\n"))
            }
            ["search" | "domain", _, ..] => {
                search = Some(format!("search {}\n", words[1..].join(" ")))
            }
            ["options", ..] => options.extend(words),
            _ => {}
        }
    }
    let kept = OPTIONS.iter().filter(|option| options.contains(option));
    lines
        .into_iter()
        .chain(search)
        .chain(kept.map(|option| format!("options {option}\n")))
        .collect()
}

/// A link-local address may name its interface after `%`.
fn is_address(text: &str) -> bool {
    text.split('%').next().is_some_and(|address| address.parse::<IpAddr>().is_ok())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_servers_search_and_known_options_are_kept() {
        let host = "# note\noptions ndots:5 rotate\r\nsearch old\nnameserver 192.0.2.1 ; first\n\
                    sortlist 192.0.2.0\nnameserver bad\nnameserver fe80::1%lo\nsearch\ta.test b.test\noptions edns0";
        assert_eq!(
            super::filter(host),
            "nameserver 192.0.2.1\nnameserver fe80::1%lo\nsearch a.test b.test\noptions edns0\noptions rotate\n"
        );
    }
}
