//! The other sandboxes that this machine has.

use std::path::PathBuf;

use sedge_tests::workload::Runner;

fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file())
}

/// Each installed peer, set to show the host's files and network and to stay in its directory.
pub fn installed() -> Vec<(&'static str, Runner)> {
    let wrappers = [
        ("runsc", "--root runsc --platform=systrap --rootless --network=host do"),
        ("proot", "-r / -w ."),
        ("bwrap", "--bind / / --dev /dev --proc /proc --unshare-pid --die-with-parent"),
    ];
    let mut peers = Vec::new();
    for (name, args) in wrappers {
        let Some(program) = find(name) else { continue };
        let mut prefix = vec![program.to_string_lossy().into_owned()];
        prefix.extend(args.split(' ').map(str::to_owned));
        peers.push((name, Runner::Behind(prefix)));
    }
    peers.extend(find("gramine-direct").map(|_| ("gramine", Runner::Gramine)));
    peers
}

/// With the mounts of `bench.manifest`, and no network.
pub fn bubblewrap_like_the_manifest() -> Runner {
    let system =
        ["/bin", "/etc", "/lib", "/lib64", "/usr"].map(|it| format!("--ro-bind {it} {it}"));
    let rest = "--bind . /app --chdir /app --tmpfs /tmp --dev /dev --proc /proc";
    let line =
        format!("/usr/bin/bwrap --unshare-all --die-with-parent {} {rest}", system.join(" "));
    Runner::Behind(line.split(' ').map(str::to_owned).collect())
}
