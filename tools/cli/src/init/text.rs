//! Writes the manifest.
//!
//! No argument and no variable's value is handed to this module, since any may be a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use sedge_manifest::Manifest;
use sedge_manifest::path::quote;

use super::layout::{self, Grant};
use super::network::Network;
use crate::output::Outcome;

const INTRODUCTION: &str = "\
# Written by `sedge init` from one run. What that run did not use is not here:
# when another needs more, `sedge run --explain` gives the line to add.
";

/// A TOML string. `sedge run` would take Jinja's marks in it for a template.
fn string(text: impl AsRef<Path>) -> String {
    quote(text).replace("{{", "{\\u007B").replace("{%", "{\\u0025").replace("{#", "{\\u0023")
}

fn path(path: &Path) -> Outcome<&str> {
    path.to_str()
        .ok_or_else(|| format!("a manifest cannot name {path:?}, which is not UTF-8").into())
}

/// `run` is the manifest under which the command was watched.
pub(super) fn manifest(
    run: &Manifest,
    has_arguments: bool,
    variables: &BTreeSet<String>,
    mounts: &BTreeMap<PathBuf, Grant>,
    network: &Network,
    devices: &[&str],
) -> Outcome<String> {
    let mut text =
        format!("{INTRODUCTION}\nlibos.entrypoint = {}\n", string(path(&run.entrypoint.value)?));
    if has_arguments {
        text.push_str(
            "# Give the arguments to `sedge run`. To fix them, replace this with loader.argv = [...].\n\
             loader.insecure__use_cmdline_argv = true\n",
        );
    }
    let _ = writeln!(text, "loader.uid = {}\nloader.gid = {}", run.uid, run.gid);

    text.push_str("\n# It gets only these variables, each with the value that the caller has.\n");
    for name in variables {
        let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let key = if is_bare { name.clone() } else { string(name) };
        let _ = writeln!(text, "loader.env.{key} = {{ passthrough = true }}");
    }
    let _ = write!(text, "\n{}", network.lines());
    if !devices.is_empty() {
        let _ = writeln!(
            text,
            "\n# It gets all of the host's devices of these classes.\nsedge.devices = {devices:?}"
        );
    }

    let root = match mounts.get(Path::new("/")) {
        Some(Grant::Scratch) => {
            "# It sees only these mounts. What it makes in / itself ends with it.\nfs.root = { type = \"tmpfs\" }"
        }
        _ => {
            "# It sees only these mounts. They are read-only unless it wrote there.\nfs.root = { type = \"tmpfs\", read_only = true }"
        }
    };
    let _ = writeln!(
        text,
        "\n{root}\nfs.start_dir = {}\nfs.mounts = [",
        string(path(&run.fs.start_dir.value)?)
    );
    for (place, grant) in mounts.iter().filter(|(place, _)| place.parent().is_some()) {
        let uri = string(format!("file:{}", path(place)?));
        let source = match grant {
            Grant::Empty if !layout::is_temporary(Some(place)) => {
                "type = \"tmpfs\", read_only = true".into()
            }
            Grant::Empty | Grant::Scratch => "type = \"tmpfs\"".into(),
            Grant::ReadOnly => format!("uri = {uri}, read_only = true"),
            Grant::Writable => format!("uri = {uri}"),
        };
        let _ = writeln!(text, "  {{ path = {}, {source} }},", string(place));
    }
    Ok(text + "]\n")
}
