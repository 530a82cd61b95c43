//! The `/etc/resolv.conf` of `sys.enable_extra_runtime_domain_names_conf`.

use std::net::IpAddr;
use std::{fs, io};

use sedge_libos::config::MountSpec;
use sedge_manifest::Manifest;

use crate::error::{Result, cannot};
use crate::host::path_bytes;
use crate::instance::InstanceDirectory;

const PATH: &str = "/etc/resolv.conf";
const OPTIONS: [&str; 4] = ["edns0", "inet6", "rotate", "use-vc"];

/// `index` is the place that the mount will have.
pub fn mount(
    manifest: &Manifest,
    directory: &InstanceDirectory,
    index: usize,
) -> Result<Option<MountSpec>> {
    if !manifest.sys.host_domain_names {
        return Ok(None);
    }
    let host = match fs::read(PATH) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        host => host.map_err(|error| cannot("read the host's", PATH.as_ref(), error))?,
    };
    let file = directory.make_tmpfs(index)?.join("resolv.conf");
    fs::write(&file, filter(&String::from_utf8_lossy(&host)))
        .map_err(|error| cannot("write", &file, error))?;
    Ok(Some(MountSpec {
        read_only: true,
        immutable: true,
        ..MountSpec::tmpfs(PATH, path_bytes(&file))
    }))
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
