//! Writes the manifest.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;

use sedge_manifest::Manifest;
use sedge_manifest::path::quote;

use super::layout::{self, Grant};
use super::network::Network;
use super::usage::Usage;
use super::variables;
use crate::output::{Outcome, tell};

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

/// `run` is the manifest under which the command `words` was watched.
pub(super) fn manifest(
    run: &Manifest,
    words: &[OsString],
    usage: &Usage,
    network: &Network,
) -> Outcome<String> {
    let mut text =
        format!("{INTRODUCTION}\nlibos.entrypoint = {}\n", string(path(&run.entrypoint.value)?));
    let plain = words
        .iter()
        .map(|word| word.to_str().filter(|word| !variables::holds_secret(word)).map(string));
    match plain.collect::<Option<Vec<_>>>() {
        Some(words) => {
            let _ = writeln!(
                text,
                "# To give other arguments, replace this with loader.insecure__use_cmdline_argv = true."
            );
            let _ = writeln!(text, "loader.argv = [{}]", words.join(", "));
        }
        None => {
            tell(
                "sedge: note: an argument may be a secret or is not UTF-8, so the manifest holds none; give them to `sedge run`",
            );
            text.push_str(
                "# Give the arguments to `sedge run`.\nloader.insecure__use_cmdline_argv = true\n",
            );
        }
    }
    let _ = writeln!(text, "loader.uid = {}\nloader.gid = {}", run.uid, run.gid);

    text.push_str("\n# Variables that the program's files mention. A passthrough one has the caller's value.\n");
    for (name, value) in variables::needed(usage, words) {
        let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let value = value.map_or("{ passthrough = true }".into(), string);
        let _ =
            writeln!(text, "loader.env.{} = {value}", if is_bare { name } else { string(name) });
    }
    let _ = write!(text, "\n{}", network.lines());

    let mut mounts = layout::mounts(usage);
    let root = match mounts.remove(Path::new("/")) {
        Some(Grant::Writable) => {
            "# It wrote in / itself, so it gets all of the host's files.\nfs.root = { uri = \"file:/\" }"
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
    for (place, grant) in &mounts {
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
