//! The errors that come from a limit or a rule of the manifest.

use std::path::Path;

use sedge_manifest::path::quote;

use super::processes::brief;
use crate::trace::Call;

/// What a limit or a rule refused, and what lifts it.
pub(super) fn refusal(call: &Call, error: &str, path: Option<&Path>) -> Option<(String, String)> {
    if let Some((host, port)) = call.endpoint() {
        let (verb, key) =
            if call.name == "bind" { ("bind", "bind") } else { ("connect to", "connect") };
        let what =
            format!("the guest could not {verb} port {port} of {}: {}", brief(host), brief(error));
        let fix = match error {
            "EACCES" | "EPERM" | "ENETUNREACH" if key == "bind" && port < 1024 => {
                format!(
                    "add {port} to sedge.net.bind; the host may also keep ports below 1024 for root"
                )
            }
            "EACCES" | "EPERM" | "ENETUNREACH" => {
                format!("allow it: sedge.net = {{ {key} = [{port}] }}")
            }
            "EADDRINUSE" => "end the program that has the port, or choose another".into(),
            "ECONNREFUSED" => {
                "start the server; with sedge.net = \"none\" the host's is out of reach".into()
            }
            _ => return None,
        };
        return Some((what, fix));
    }
    let (what, fix) = match (&*call.name, error) {
        (_, "EACCES" | "EPERM" | "EAFNOSUPPORT") if call.makes_ip_socket() => (
            "the guest was refused an IP socket",
            "allow its ports in sedge.net, and set udp = true there for UDP",
        ),
        (
            "fork" | "vfork" | "clone" | "clone3",
            "EAGAIN" | "EPERM" | "ENOMEM" | "EACCES" | "ENOSYS",
        ) if !(call.has("CLONE_THREAD") || call.name == "clone3" && error == "ENOSYS") => (
            "the guest was refused a new process",
            "remove sys.disallow_subprocesses, or raise sedge.limits.processes",
        ),
        (_, "EMFILE") => (
            "the guest ran out of file descriptors",
            "raise sys.fds.limit or sedge.limits.open_files",
        ),
        ("mmap", "ENOMEM") => {
            ("the guest was refused memory", "raise sedge.limits.memory, or the host's limits")
        }
        ("write" | "writev" | "pwrite64" | "fallocate" | "ftruncate", "ENOSPC") => (
            "a file system is full",
            "raise the tmpfs mount's size or sedge.limits.tmpfs_size, or free the host's disk",
        ),
        (_, "EACCES") => {
            let path = path.filter(|_| !call.name.contains("access"))?;
            let fix = "check its mode on the host, and that sgx.allowed_files or sgx.trusted_files, if used, lists it";
            return Some((format!("{} was denied to {}", quote(path), call.name), fix.into()));
        }
        _ => return None,
    };
    Some((format!("{what} ({}: {error})", call.name), fix.into()))
}
