//! The `sgx` table: the file policy, which applies, and the enclave's settings, which do not.

use std::path::Path;

use super::fs::MAX_MOUNTS;
use super::reader::{Node, Table};
use crate::path::{clean, quote};
use crate::{FilePolicy, Fs, Mount, MountKind, TrustedFile};

/// The entries of a list that older manifests wrote as a table with one made-up key per entry.
fn entries<'a>(node: &Node<'a>) -> Vec<Node<'a>> {
    if node.is_table() {
        node.entries().into_iter().map(|(_, entry)| entry).collect()
    } else {
        node.array()
    }
}

/// The entries of a current list, with a note if it is written the older way.
fn list(node: Option<Node<'_>>) -> Vec<Node<'_>> {
    let Some(node) = node else { return Vec::new() };
    if node.is_table() {
        node.outdated(format!("write {} = [ \"file:...\", ... ]", node.key()));
    }
    entries(&node)
}

pub(super) fn file_policy(sgx: &Table<'_>) -> Option<FilePolicy> {
    let allowed = list(sgx.get("allowed_files"));
    let allowed = allowed.iter().filter_map(|node| node.uri(&["file:", "dev:"]));
    let modes = [("strict", false), ("allow_all_but_log", true)];
    let policy = FilePolicy {
        allowed: allowed.map(|(_, path)| clean(&path)).collect(),
        trusted: list(sgx.get("trusted_files")).iter().filter_map(trusted_file).collect(),
        allow_all_but_log: sgx.choice("file_check_policy", &modes).unwrap_or(false),
    };
    (!policy.allowed.is_empty() || !policy.trusted.is_empty()).then_some(policy)
}

fn trusted_file(node: &Node<'_>) -> Option<TrustedFile> {
    let (path, sha256) = if node.is_table() {
        let table = node.table();
        let sha256 = table.get("sha256").and_then(|hash| hash.hex());
        (table.require("uri", "name the file, as in uri = \"file:/path\"")?.file_uri()?, sha256)
    } else {
        (node.file_uri()?, None)
    };
    let directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    if directory && sha256.is_some() {
        return node.reject("a directory has no hash", "remove sha256, or the final slash");
    }
    Some(TrustedFile { path: node.located(clean(&path)), directory, sha256 })
}

/// Turns the forerunners of encrypted mounts into those.
pub(super) fn read_protected_files(sgx: &Table<'_>, fs: &mut Fs) {
    let keys = ["insecure__protected_files_key", "protected_files_key"];
    for node in keys.into_iter().filter_map(|name| sgx.get_old(name)) {
        node.outdated("write fs.insecure__keys.default");
        if let Some(key) = node.hex() {
            fs.keys.entry("default".into()).or_insert(key);
        }
    }
    let mut mounts = Vec::new();
    for (name, key_name) in [
        ("protected_files", "default"),
        ("protected_mrenclave_files", "_sgx_mrenclave"),
        ("protected_mrsigner_files", "_sgx_mrsigner"),
    ] {
        for node in sgx.get_old(name).as_ref().map(entries).unwrap_or_default() {
            if fs.mounts.len() + mounts.len() >= MAX_MOUNTS {
                let message = format!("there are more than {MAX_MOUNTS} mounts");
                return node.error(message, "list directories in place of single files");
            }
            let Some(source) = node.file_uri() else { continue };
            let path = fs.guest_path_of(&clean(&source));
            let path = path.unwrap_or_else(|| clean(&Path::new("/").join(&source)));
            node.outdated(format!(
                "mount it: {{ type = \"encrypted\", path = {}, uri = {}, key_name = {} }}",
                quote(&path),
                quote(format!("file:{}", source.display())),
                quote(key_name),
            ));
            let kind = MountKind::Encrypted { source, key_name: key_name.into() };
            let location = node.location();
            mounts.push(Mount { path, kind, read_only: false, immutable: false, location });
        }
    }
    for mount in mounts {
        if mount.path.parent().is_none() { fs.root = mount } else { fs.mounts.push(mount) }
    }
}

/// Checks the types of the keys that only matter in an enclave.
pub(super) fn check_ignored(sgx: &Table<'_>) {
    let one_of = |table: &Table<'_>, name, values: &[&str]| {
        if let Some(node) = table.get(name) {
            node.choice(&values.iter().map(|&value| (value, ())).collect::<Vec<_>>());
        }
    };
    let count = |table: &Table<'_>, name| table.get(name).and_then(|n| n.integer(0..=i64::MAX));
    for name in [
        "debug",
        "edmm_enable",
        "enable_stats",
        "preheat_enclave",
        "use_exinfo",
        "insecure__allow_memfaults_without_exinfo",
        "vtune_profile",
    ] {
        sgx.flag(name);
    }
    for name in ["max_threads", "insecure__rpc_thread_num", "isvprodid", "isvsvn"] {
        count(sgx, name);
    }
    sgx.get("enclave_size").and_then(|node| node.string());
    match sgx.get("remote_attestation") {
        Some(node) if !node.is_string() || node.value.as_str() == Some("epid") => {
            node.outdated("write \"none\" or \"dcap\"; it has no effect");
        }
        Some(node) => drop(node.choice(&[("none", ()), ("dcap", ())])),
        None => {}
    }
    let seal_key = sgx.table("seal_key");
    for name in ["flags_mask", "xfrm_mask", "misc_mask"] {
        seal_key.get(name).and_then(|node| node.string());
    }
    let profile = sgx.table("profile");
    profile.flag("with_stack");
    count(&profile, "frequency");
    one_of(&profile, "enable", &["none", "main", "all"]);
    one_of(&profile, "mode", &["aex", "ocall_inner", "ocall_outer"]);
    let features = sgx.table("cpu_features");
    for name in ["avx", "avx512", "amx"] {
        one_of(&features, name, &["unspecified", "disabled", "required"]);
    }
    for name in ["mpx", "pkru"] {
        one_of(&features, name, &["disabled", "required"]);
    }
    for (old, new) in [
        ("thread_num", "max_threads"),
        ("rpc_thread_num", "insecure__rpc_thread_num"),
        ("require_avx", "cpu_features.avx"),
        ("require_avx512", "cpu_features.avx512"),
        ("require_amx", "cpu_features.amx"),
        ("require_mpx", "cpu_features.mpx"),
        ("require_pkru", "cpu_features.pkru"),
        ("require_exinfo", "use_exinfo"),
        ("support_exinfo", "use_exinfo"),
        ("enable_avx", "cpu_features.avx"),
        ("enable_avx512", "cpu_features.avx512"),
        ("print_stats", "enable_stats"),
    ] {
        if let Some(node) = sgx.get_old(old) {
            node.outdated(format!("write sgx.{new}, or remove it: it has no effect"));
        }
    }
    for (old, fix) in [
        ("allowed_ioctls", "write sys.allowed_ioctls: this has no effect"),
        ("ioctl_structs", "write sys.ioctl_structs: this has no effect"),
        (
            "trusted_checksum",
            "give each hash in sgx.trusted_files, as { uri, sha256 }: this has no effect",
        ),
    ] {
        sgx.get_old(old).inspect(|node| node.ignore(fix));
    }
    sgx.ignore_old(&[
        "allow_file_creation",
        "enclave_pal_file",
        "nonpie_binary",
        "ra_accept_configuration_needed",
        "ra_accept_group_out_of_date",
        "ra_client_key",
        "ra_client_linkable",
        "ra_client_spid",
        "sigfile",
        "static_address",
        "trusted_children",
        "trusted_mrenclave",
        "zero_heap_on_demand",
    ]);
}
