//! TOML syntax, with fixes for the usual slips.

use toml::de::DeTable;

use super::reader::Reader;
use crate::Diagnostic;

/// The document, or `None` once the first error of each bad line has been reported.
pub(super) fn parse<'a>(reader: &Reader<'a>) -> Option<DeTable<'a>> {
    const MAX_REPORTED: usize = 20;
    let text = reader.text();
    // The recovering parser copies the text into each error, so a large file gets only its first.
    let errors = match DeTable::parse(text) {
        Ok(document) => return Some(document.into_inner()),
        Err(first) if text.len() > 16 << 10 => vec![first],
        Err(_) => DeTable::parse_recoverable(text).1,
    };
    let mut lines = Vec::new();
    for error in errors {
        let offset = error.span().map(|span| text.floor_char_boundary(span.start));
        let location = reader.locate(offset);
        if lines.contains(&location.line) || lines.len() == MAX_REPORTED {
            continue;
        }
        lines.push(location.line);
        let line = offset.map_or("", |offset| line_at(text, offset));
        let key = line.split_once('=').map_or("", |(key, _)| key.trim());
        let is_key = key.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
        let message = format!("not valid TOML: {}", error.message());
        let fix = fix(line, error.message());
        reader.report(Diagnostic::error(&location, if is_key { key } else { "" }, message, fix));
    }
    None
}

fn line_at(text: &str, offset: usize) -> &str {
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    text[start..].lines().next().unwrap_or("")
}

fn fix(line: &str, message: &str) -> String {
    let invisible =
        |c: &char| !c.is_ascii() && c.is_whitespace() || "\u{200b}\u{feff}".contains(*c);
    if message.contains("recurs") {
        "nest arrays, tables and dotted keys less than 80 deep".into()
    } else if message.contains("duplicate") {
        "give each key once; entries of a list such as fs.mounts go in one array".into()
    } else if line.contains("{{") || line.contains("{%") {
        "this is a template: render it first, or end its name in .template".into()
    } else if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones (\")".into()
    } else if let Some(c) = line.chars().find(invisible) {
        format!("replace the invisible character U+{:04X} with a plain space", c as u32)
    } else if message.contains("escape") {
        "write a backslash as \\\\, or put the string in single quotes".into()
    } else if line.trim().is_empty() {
        "check that each [, { and \" before this line is closed".into()
    } else {
        format!("check the quotes, commas and brackets in and before: {}", line.trim())
    }
}
