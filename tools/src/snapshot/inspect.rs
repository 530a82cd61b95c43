//! `sedge snapshot --inspect`.

use std::fmt::Write;
use std::path::Path;

use sedge_manifest::path::quote;

use super::file::{self, Section, Snapshot};
use super::launch::Launch;
use crate::output::{self, Outcome, printable};

/// The manifest without what is unset, and without where each thing was written.
fn tidy(value: &mut serde_json::Value) {
    use serde_json::Value;
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(tidy);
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
    let snapshot = Snapshot::open(path, verify)?;
    let Launch { mut manifest, directory, .. } = snapshot.launch()?;
    tidy(&mut manifest);
    let (pages, checked) = (
        snapshot.extent(Section::Pages).len >> 10,
        if verify { "verified" } else { "not verified" },
    );
    let mut text =
        format!("format version {}, state version {}\n", file::VERSION, snapshot.state_version);
    let _ = writeln!(text, "pages: {pages} KiB, {checked}");
    let _ = writeln!(text, "started in: {}", quote(directory.unwrap_or_default()));
    let contents = String::from_utf8_lossy(&snapshot.read(Section::Contents)?).into_owned();
    for (title, body) in
        [("manifest", format!("{manifest:#}")), ("contents, as the instance lists them", contents)]
    {
        let _ = writeln!(text, "\n{title}:");
        text.extend(body.lines().map(|line| format!("  {}\n", printable(line))));
    }
    output::write(None, text.as_bytes())
}
