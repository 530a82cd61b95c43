//! `features`: what this runtime recognizes, from the tables that it goes by.

use serde_json::{Value, json};

use crate::{hooks, namespaces, process, rootfs, seccomp, spec};

pub fn features() -> Value {
    let off = json!({ "enabled": false });
    json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": spec::VERSION,
        "hooks": hooks::by_name(&Default::default()).map(|it| it.0),
        "mountOptions": rootfs::option_names(),
        "linux": {
            "namespaces": namespaces::KINDS.map(|it| it.0),
            "capabilities": Vec::from_iter(process::capability_names()),
            "cgroup": { "v1": true, "v2": true, "systemd": true, "systemdUser": true, "rdma": true },
            "seccomp": {
                "enabled": true,
                "actions": seccomp::ACTIONS.map(|it| it.0),
                "operators": seccomp::OPERATORS.map(|it| it.0),
                "archs": [seccomp::ARCHITECTURE],
                "knownFlags": seccomp::FLAGS,
                "supportedFlags": seccomp::FLAGS,
            },
            "apparmor": off,
            "selinux": off,
            "intelRdt": off,
            "mountExtensions": { "idmap": off },
        },
        "potentiallyUnsafeConfigAnnotations": ["sedge."],
    })
}
