//! `sedge snapshot --inspect`.

use std::fmt::Write;
use std::path::Path;

use sedge_manifest::path::quote;
use serde_json::Value;

use super::file::{self, Section, Snapshot};
use super::launch::{Launch, Source};
use crate::output::{self, Outcome, printable};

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

pub fn command(path: &Path, verify: bool) -> Outcome<()> {
    let snapshot = Snapshot::open(path)?;
    snapshot.check_seal()?;
    if verify {
        snapshot.verify(Section::Pages)?;
    }
    let Launch { mut manifest, directory, sources, shared_seed } = snapshot.launch()?;
    tidy(&mut manifest);
    let (pages, checked) = (
        snapshot.extent(Section::Pages).len >> 10,
        if verify { "verified" } else { "not verified" },
    );
    let mut text =
        format!("format version {}, state version {}\n", file::VERSION, snapshot.state_version);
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
    let contents = String::from_utf8_lossy(&snapshot.read(Section::Contents)?).into_owned();
    for (title, body) in
        [("manifest", format!("{manifest:#}")), ("contents, as the instance lists them", contents)]
    {
        let _ = writeln!(text, "\n{title}:");
        text.extend(body.lines().map(|line| format!("  {}\n", printable(line))));
    }
    output::write(None, text.as_bytes())
}
