//! `sedge snapshot`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use sedge_manifest::path::quote;
use sedge_runtime::snapshot::{self, SaveOptions, Source, Summary};
use sedge_runtime::{Instance, printable};
use serde_json::Value;

use crate::output::{self, Outcome, tell};

#[derive(clap::Args)]
pub struct Args {
    /// An id or name that `sedge ps` lists
    #[arg(required_unless_present = "inspect", requires = "output")]
    instance: Option<String>,
    /// The file to write, or to replace
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// End the instance once the file is safe
    #[arg(long)]
    stop: bool,
    /// Take it even if its copies would draw the same keys
    #[arg(long)]
    insecure_share_random_state: bool,
    /// Show a snapshot's manifest and contents
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["instance", "output", "stop", "insecure_share_random_state"])]
    inspect: Option<PathBuf>,
    /// With --inspect, read every page and compare the checksum
    #[arg(long, conflicts_with = "instance")]
    verify: bool,
}

pub fn command(args: Args) -> Outcome<()> {
    let (Some(name), Some(path)) = (&args.instance, &args.output) else {
        return inspect(&args.inspect.unwrap_or_default(), args.verify);
    };
    let Args { stop, insecure_share_random_state, .. } = args;
    let options = SaveOptions { stop, insecure_share_random_state };
    if let Some(seeder) = snapshot::save(&Instance::find(name)?, path, options)? {
        let (path, reason) = (quote(path), printable(&seeder));
        tell(format_args!("sedge: note: {path} can be restored once, on this host: {reason}"));
    }
    Ok(())
}

/// Turns lists of bytes into text.
fn spell(value: &mut Value) {
    match (serde_json::from_value::<Vec<u8>>(value.clone()), value) {
        (Ok(bytes), value) if !bytes.is_empty() => *value = String::from_utf8_lossy(&bytes).into(),
        (_, Value::Array(items)) => items.iter_mut().for_each(spell),
        (_, Value::Object(fields)) => fields.values_mut().for_each(spell),
        _ => {}
    }
}

/// The manifest without what is unset, and without where each thing was written.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut() {
                if ["argv", "argv0", "env"].contains(&&name[..]) {
                    spell(field);
                }
                tidy(field);
            }
            fields.retain(|name, field| {
                name != "location"
                    && !field.is_null()
                    && field.as_array().is_none_or(|list| !list.is_empty())
            });
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {}
    }
}

fn inspect(path: &Path, verify: bool) -> Outcome<()> {
    let Summary {
        format_version,
        state_version,
        pages_len,
        mut manifest,
        directory,
        sources,
        shared_seed,
        contents,
    } = snapshot::inspect(path, verify)?;
    tidy(&mut manifest);
    let (pages, checked) = (pages_len >> 10, if verify { "verified" } else { "not verified" });
    let mut text = format!("format version {format_version}, state version {state_version}\n");
    let _ = writeln!(text, "pages: {pages} KiB, {checked}");
    let _ = writeln!(text, "started in: {}", quote(directory.unwrap_or_default()));
    if let Some(seeder) = shared_seed {
        let _ = writeln!(text, "to be restored once: {}", printable(&seeder));
    }
    let _ = writeln!(text, "\nhost paths:");
    for Source { path, is_writable } in &sources {
        let access = if *is_writable { "writable " } else { "read-only" };
        text.extend(path.iter().map(|path| format!("  {access}  {}\n", quote(path))));
    }
    for (title, body) in
        [("manifest", format!("{manifest:#}")), ("contents, as the instance lists them", contents)]
    {
        let _ = writeln!(text, "\n{title}:");
        text.extend(body.lines().map(|line| format!("  {}\n", printable(line))));
    }
    output::write(None, text.as_bytes())
}
