//! The errors that come from a limit or a rule of the manifest.

use std::collections::HashMap;
use std::path::Path;

use sedge_manifest::path::quote;

use super::fixes::Setup;
use super::processes::brief;
use crate::trace::Call;

const DNS: u16 = 53;
const MOST_CONNECTIONS: usize = 1024;
const NETWORK: &str = "add --net host";

/// What a limit or a rule refused, and what lifts it.
pub(super) fn refusal(
    setup: &Setup,
    call: &Call,
    error: &str,
    path: Option<&Path>,
) -> Option<(String, String)> {
    if let Some(endpoint) = call.endpoint() {
        return port_refusal(setup, call.name == "bind", endpoint, error);
    }
    let (what, in_manifest, under_exec) = match (&*call.name, error) {
        (_, "EACCES" | "EPERM" | "EAFNOSUPPORT") if call.makes_ip_socket() => (
            "the guest was refused an IP socket",
            "allow its ports in sedge.net, and set udp = true there for UDP",
            if setup.lacks_network() {
                NETWORK
            } else {
                "use TCP or UDP: the host keeps other sockets for root"
            },
        ),
        (
            "fork" | "vfork" | "clone" | "clone3",
            "EAGAIN" | "EPERM" | "ENOMEM" | "EACCES" | "ENOSYS",
        ) if !(call.has("CLONE_THREAD") || call.name == "clone3" && error == "ENOSYS") => (
            "the guest was refused a new process",
            "remove sys.disallow_subprocesses, or raise sedge.limits.processes",
            "raise --processes, or your shell's ulimit -u",
        ),
        (_, "EMFILE") => (
            "the guest ran out of file descriptors",
            "raise sys.fds.limit or sedge.limits.open_files",
            "raise your shell's ulimit -n",
        ),
        ("mmap", "ENOMEM") => (
            "the guest was refused memory",
            "raise the host's limits",
            "raise your shell's ulimit -v and -d",
        ),
        ("write" | "writev" | "pwrite64" | "fallocate" | "ftruncate", "ENOSPC") => (
            "a file system is full",
            "raise the tmpfs mount's size or sedge.limits.tmpfs_size, or free the host's disk",
            "free the host's disk, or give a directory on it with --rw SRC:DST in place of one in memory",
        ),
        (_, "EACCES") => {
            let path = path.filter(|_| !call.name.contains("access"))?;
            let fix = "check its mode on the host, and that sgx.allowed_files or sgx.trusted_files, if used, lists it";
            return Some((
                format!("{} was denied to {}", quote(path), call.name),
                setup.choose(fix, "check its mode and its owner"),
            ));
        }
        _ => return None,
    };
    Some((format!("{what} ({}: {error})", call.name), setup.choose(in_manifest, under_exec)))
}

/// The same for a failure to bind or to connect.
fn port_refusal(
    setup: &Setup,
    is_bind: bool,
    (host, port): (&str, u16),
    error: &str,
) -> Option<(String, String)> {
    let (verb, key) = if is_bind { ("bind", "bind") } else { ("connect to", "connect") };
    let what =
        format!("the guest could not {verb} port {port} of {}: {}", brief(host), brief(error));
    let fix = match error {
            "EADDRINUSE" => "end the program that has the port, or choose another".into(),
            "ENETUNREACH" | "EADDRNOTAVAIL" | "EACCES" | "EPERM" if setup.lacks_network() => {
                NETWORK.into()
            }
            "ECONNREFUSED" if setup.lacks_network() => {
                let host = if host.contains(':') { "localhost" } else { host };
                format!("add --allow {}:{port} (the guest's loopback is its own, without the host's servers)", brief(host))
            }
            "ECONNREFUSED" if setup.is_exec() => "start the server".into(),
            "EACCES" if setup.is_exec() && key == "bind" && port < 1024 => {
                "choose a port from 1024 on: the host keeps the others for root".into()
            }
            _ if setup.is_exec() => return None,
            "EACCES" | "EPERM" | "ENETUNREACH" if key == "connect" && port == DNS => {
                "allow it to look names up: sedge.net = \"host\", or udp = true beside the ports that it connects to".into()
            }
            "EACCES" | "EPERM" | "ENETUNREACH" if key == "bind" && port < 1024 => {
                format!(
                    "add {port} to sedge.net.bind; the host may also keep ports below 1024 for root"
                )
            }
            "EACCES" | "EPERM" | "ENETUNREACH" => {
                format!("allow it: sedge.net = {{ {key} = [{port}] }}")
            }
            "ECONNREFUSED" => {
                format!("start the server; in a private network, the host's needs \"localhost:{port}\" in sedge.allow")
            }
            _ => return None,
        };
    Some((what, fix))
}

/// The connections that are under way, by process and fd. A later call tells how each has ended.
#[derive(Default)]
pub(super) struct Connections(HashMap<(i32, Option<i64>), (String, u16)>);

impl Connections {
    /// What is refused by a call that itself gives no error, and what lifts that.
    pub fn add(&mut self, setup: &Setup, pid: i32, call: &Call) -> Option<(String, String)> {
        let socket = (pid, call.args["fd"].as_i64());
        match (&*call.name, call.endpoint(), call.error.as_deref()) {
            ("connect", Some((host, port)), Some("EINPROGRESS")) => {
                if self.0.len() == MOST_CONNECTIONS {
                    self.0.clear();
                }
                self.0.insert(socket, (host.into(), port));
                None
            }
            ("getsockopt", ..) if call.args["name"] == "SO_ERROR" && call.result == Some(0) => {
                let (host, port) = self.0.remove(&socket)?;
                let error = match call.args["value"][0].as_i64()?.try_into().ok()? {
                    libc::ECONNREFUSED => "ECONNREFUSED",
                    libc::ENETUNREACH => "ENETUNREACH",
                    _ => return None,
                };
                port_refusal(setup, false, (&host, port), error)
            }
            _ => None,
        }
    }
}
